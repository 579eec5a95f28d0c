import re
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import balancing as bl
from balancing import constraints as c
from tests.logs import ORACLE
from tests.problems import (
    compute_l1_distance,
    make_exterior_problem,
    make_tilted_problem,
    solve_reference,
)

ROW_COUNT = 200


def compute_negative_entropy(w):
    return -cp.sum(cp.entr(ROW_COUNT * w)) / ROW_COUNT


def limit_first_rows(w):
    return [cp.sum(w[:50]) <= 0.15]


# The package's constraints, their cvxpy equivalents, and other arguments of `solve_reference`.
VARIANTS = {
    "upper bound": ([c.MaxWeight(0.009)], lambda w, r: [w <= 0.009], {}),
    "relative upper bound": (
        [c.MaxWeight(1.5, relative=True)],
        lambda w, r: [w <= 1.5 / ROW_COUNT],
        {},
    ),
    "lower bound": ([c.MinWeight(0.003)], lambda w, r: [w >= 0.003], {}),
    "ball": (
        [c.NormBall(0.0053)],
        lambda w, r: [cp.norm(ROW_COUNT * w) <= ROW_COUNT * 0.0053**0.5],
        {},
    ),
    "size": (
        [c.MinEffectiveSize(185)],
        lambda w, r: [cp.norm(ROW_COUNT * w - 1) <= (ROW_COUNT**2 / 185 - ROW_COUNT) ** 0.5],
        {},
    ),
    "exact": ([c.ExactBalance()], lambda w, r: [r == 0], {}),
    "exact on two": ([c.ExactBalance([0, 3])], lambda w, r: [r[[0, 3]] == 0], {}),
    "within": ([c.BalanceWithin(0.004)], lambda w, r: [cp.abs(r) <= 0.004], {}),
    "custom": ([c.Custom(limit_first_rows)], lambda w, r: limit_first_rows(w), {}),
    "custom cone": (
        [c.Custom(lambda w: [cp.norm(w[:80]) <= 0.03])],
        lambda w, r: [cp.norm(ROW_COUNT * w[:80]) <= ROW_COUNT * 0.03],
        {},
    ),
    "custom nonsmooth": (
        [c.Custom(lambda w: [cp.sum_largest(w, 10) <= 0.08])],
        lambda w, r: [cp.sum_largest(ROW_COUNT * w, 10) <= ROW_COUNT * 0.08],
        {},
    ),
    "l1": ([c.L1Imbalance()], lambda w, r: [], {"loss": cp.norm1}),
    "l-infinity": ([c.LInfImbalance()], lambda w, r: [], {"loss": cp.norm_inf}),
    "entropy": ([c.Entropy()], lambda w, r: [], {"penalty": compute_negative_entropy}),
    "signed": ([c.Signed()], None, {}),
    "box and exact": (
        [c.MaxWeight(0.03), c.MinWeight(0.0005), c.ExactBalance(1)],
        lambda w, r: [w <= 0.03, w >= 0.0005, r[1] == 0],
        {},
    ),
    "entropy with an upper bound": (
        [c.Entropy(), c.MaxWeight(0.0055)],
        lambda w, r: [w <= 0.0055],
        {"penalty": compute_negative_entropy},
    ),
    "l1, size and custom": (
        [c.L1Imbalance(), c.MinEffectiveSize(0.8, relative=True), c.Custom(limit_first_rows)],
        lambda w, r: [cp.norm(ROW_COUNT * w) <= ROW_COUNT / 160**0.5, *limit_first_rows(w)],
        {"loss": cp.norm1},
    ),
}


@pytest.mark.parametrize("tilt", [0.4, 1.5], ids=["good overlap", "poor overlap"])
@pytest.mark.parametrize("name", VARIANTS)
def test_each_variant_matches_an_independent_program(name, tilt):
    constraints, build_constraints, options = VARIANTS[name]
    problem = make_tilted_problem(tilt=tilt, lam=10, constraints=constraints)
    reference = solve_reference(
        problem,
        lambda w, r: [w >= 0, *build_constraints(w, r)] if build_constraints else [],
        **options,
    )
    for solver in ("auto", bl.Auto(ordinary_entries=0)):
        solution = bl.solve(problem, solver)
        assert solution.certificate.optimal
        assert compute_l1_distance(solution.weights, reference) < 1e-6
    assert bl.certify(problem, reference).optimal
    assert not bl.certify(problem, 0.98 * reference + 0.02 * np.roll(reference, 1)).optimal


@pytest.mark.parametrize("objective", ["quadratic", "entropy"])
def test_exact_balance_matches_empirical_calibration(objective):
    contexts = pd.read_csv(ORACLE / "log.csv").filter(like="x").to_numpy()
    expected = pd.read_csv(ORACLE / "calibration.csv")
    constraints = [c.ExactBalance()] + [c.Entropy()] * (objective == "entropy")
    problem = bl.Problem(contexts[expected["row"]], contexts.mean(axis=0), 1.0, None, constraints)
    assert np.abs(bl.solve(problem).weights - expected[objective]).max() < 1e-8


@pytest.mark.parametrize("others", [[], [c.L1Imbalance()], [c.Entropy()]], ids=str)
@pytest.mark.parametrize(
    ("factory", "value"),
    [
        (c.MaxWeight, 0.0053),
        (lambda value: c.MaxWeight(value, relative=True), 1.06),
        (c.MinWeight, 0.0047),
        (c.NormBall, 0.00501),
        (c.MinEffectiveSize, 199.5),
        (lambda value: c.MinEffectiveSize(value, relative=True), 0.997),
        (c.BalanceWithin, 0.003),
        (lambda value: c.Custom(lambda w: [cp.sum(w[:50]) <= value]), 0.15),
    ],
)
def test_shadow_prices_match_finite_differences(factory, value, others):
    def solve_at(value):
        lam = {(): 100, (c.Entropy(),): 3, (c.L1Imbalance(),): 1000}[tuple(others)]
        return bl.solve(make_tilted_problem(tilt=1, lam=lam, constraints=[factory(value), *others]))

    (price,), step = solve_at(value).prices, 1e-5 * value
    slope = abs(solve_at(value + step).objective - solve_at(value - step).objective) / (2 * step)
    assert price.binds
    assert price.price == pytest.approx(slope, rel=2e-3)


def test_an_inactive_constraint_has_zero_price():
    inactive = [c.MaxWeight(0.5), c.MaxWeight(0.006), c.NormBall(0.5), c.BalanceWithin(9)]
    prices = bl.solve(
        make_tilted_problem(constraints=[*inactive, c.Custom(lambda w: [w[0] <= 0.5])])
    ).prices
    assert [(p.binds, p.price > 0) for p in prices] == [(k == 1, k == 1) for k in range(5)]


@pytest.mark.parametrize(
    ("constraints", "expected_name"),
    [
        ([c.MaxWeight(0.999 / ROW_COUNT)], "MaxWeight"),
        ([c.MinWeight(1.2, relative=True)], "MinWeight"),
        ([c.MinEffectiveSize(201)], "MinEffectiveSize"),
        ([c.MaxWeight(0.9), c.ExactBalance()], "ExactBalance"),
        ([c.Entropy(), c.BalanceWithin(0.01, [0, 1, 2])], "BalanceWithin"),
        ([c.ExactBalance(0), c.MaxWeight(0.01)], "MaxWeight"),
        ([c.ExactBalance(0), c.MinEffectiveSize(150)], "MinEffectiveSize"),
    ],
    ids=str,
)
def test_infeasible_error_reports_the_nearest_feasible_value(constraints, expected_name):
    with pytest.raises(bl.InfeasibleError, match=f"^{expected_name}") as raised:
        bl.solve(make_exterior_problem(1.0, constraints=constraints))
    nearest = eval(
        re.search(r"nearest feasible constraint is (\w+\(.*?\))\.", str(raised.value))[1], vars(c)
    )
    assert bl.solve(
        make_exterior_problem(1.0, constraints=[*constraints[:-1], nearest])
    ).certificate.optimal
    tighter = replace(nearest, value=0.99 * nearest.value + 0.01 * constraints[-1].value)
    with pytest.raises(bl.InfeasibleError):
        bl.solve(make_exterior_problem(1.0, constraints=[*constraints[:-1], tighter]))


@pytest.mark.parametrize("scale", [1, 1e4])
def test_infeasible_error_names_the_conflicting_constraints(scale):
    moments = scale * np.random.default_rng(0).normal(size=(300, 1))
    constraints = c.ExactBalance(), c.MaxWeight(1.5, relative=True)
    with pytest.raises(bl.InfeasibleError, match=r"^MaxWeight.*conflicts with ExactBalance"):
        bl.solve(bl.Problem(moments, [0.8 * scale], 10, None, constraints))


def test_an_infeasible_custom_constraint_is_named():
    with pytest.raises(bl.InfeasibleError, match="Custom"):
        bl.solve(make_tilted_problem(constraints=[c.Custom(lambda w: [w[0] >= 2])]))


@pytest.mark.parametrize("convert_matrix", [np.asarray, sparse.csr_array])
def test_auto_selects_newton_for_large_box_constrained_problems(convert_matrix):
    dense = make_tilted_problem(row_count=20_000, moment_count=10, tilt=1)
    bounds = c.MaxWeight(2, relative=True), c.MinWeight(0.2, relative=True)
    solution = bl.solve(bl.Problem(convert_matrix(dense.moments), dense.target, 1.0, None, bounds))
    assert solution.solver == "newton"
    assert (solution.weights.min(), solution.weights.max()) == (0.2 / 20_000, 2 / 20_000)


def test_an_inactive_ball_at_zero_lam_gives_the_minimum_norm_optimum():
    solution = bl.solve(make_tilted_problem(lam=0, constraints=[c.NormBall(0.5)]))
    assert (
        compute_l1_distance(
            solution.weights, solve_reference(make_tilted_problem(), lambda w, r: [w >= 0, r == 0])
        )
        < 1e-6
    )
    assert solution.certificate.optimal
    assert solution.certificate.distance == np.inf


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (lambda: c.MaxWeight(np.nan), "finite"),
        (lambda: make_tilted_problem(lam=0), "NormBall"),
        (lambda: make_tilted_problem(constraints=[limit_first_rows]), "Custom"),
        (lambda: make_tilted_problem(constraints=[c.Entropy(), c.Signed()]), "mutually exclusive"),
        (
            lambda: make_tilted_problem(
                constraints=[c.ExactBalance("agee")], names=[*"bcdef", "age"]
            ),
            "'age'",
        ),
        (
            lambda: bl.solve(
                make_tilted_problem(constraints=[c.Custom(lambda w: [cp.norm(w) >= 1])])
            ),
            "convex",
        ),
        (
            lambda: bl.solve(make_tilted_problem(constraints=[c.MaxWeight(0.1)]), "gradient"),
            "does not support",
        ),
    ],
)
def test_an_invalid_constraint_raises_input_error(factory, message):
    with pytest.raises(bl.InputError, match=message):
        factory()


@pytest.mark.parametrize("solver", ["newton", "osqp", "clarabel"])
def test_a_zero_value_binds_only_if_the_constraint_is_active(solver):
    constraints = [c.MinWeight(0), c.MinEffectiveSize(0), c.ExactBalance(0)]
    interior = bl.solve(make_tilted_problem(lam=1e3, constraints=constraints), solver)
    assert interior.weights.min() > 1e-3
    assert [price.binds for price in interior.prices] == [False, False, True]
    boundary = bl.solve(make_tilted_problem(tilt=2, constraints=constraints), solver)
    assert [price.binds for price in boundary.prices] == [True, False, True]


def test_a_zero_lower_bound_never_binds_under_entropy():
    constraints = [c.MinWeight(0), c.Entropy()]
    solution = bl.solve(make_tilted_problem(tilt=6, lam=0.1, constraints=constraints))
    assert 0 < solution.weights.min() < 1e-6 / 200
    assert not solution.prices[0].binds


def test_prices_without_dual_variables_are_those_of_the_optimum():
    solution = bl.solve(make_tilted_problem(constraints=[c.MaxWeight(0.009)]))
    assert replace(solution, dual=None).prices[0].price == pytest.approx(solution.prices[0].price)


AUXILIARY_FORMULATIONS = {  # each is equivalent to w ≤ 0.025
    "scalar": lambda w, t: [t[0] <= 0.025, w <= t[0]],
    "vector": lambda w, t: [t == 0.025, w <= t],
    "slack": lambda w, t: [t >= 0, w + t == 0.025, w <= 1],
    "norm": lambda w, t: [cp.norm_inf(t) <= 0.025, t == w],
}


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("name", AUXILIARY_FORMULATIONS)
def test_auxiliary_variables_are_accepted_in_any_order(name, order, solver):
    def build_constraints(w):
        return AUXILIARY_FORMULATIONS[name](w, cp.Variable(w.size))[::order]

    problem = make_tilted_problem(60, 3, 0.8, lam=10, constraints=[c.Custom(build_constraints)])
    solution = bl.solve(problem, solver)
    expected = solve_reference(problem, lambda w, r: [w >= 0, w <= 0.025])
    assert compute_l1_distance(solution.weights, expected) < 1e-5
    assert solution.prices[0].binds is True


def test_an_integer_variable_raises_input_error():
    constraint = c.Custom(lambda w: [w <= cp.Variable(w.size, boolean=True)])
    with pytest.raises(bl.InputError, match="integer"):
        bl.solve(make_tilted_problem(constraints=[constraint]))
