import pytest

import balancing as bl
from balancing.constraints import MaxWeight, NormBall
from tests.problems import compute_l1_distance, make_tilted_problem, solve_reference


@pytest.mark.parametrize(
    "options", [{}, {"random_penalty": True}, {"constraints": [MaxWeight(0.02)]}]
)
def test_a_path_matches_single_solves_in_the_order_given(options):
    lams = [1, 1e-3, 100, 0.03, 1, 1e4]
    path = bl.solve_path(make_tilted_problem(tilt=1.5, **options), lams)
    for lam, solution in zip(lams, path.solutions, strict=True):
        single = bl.solve(make_tilted_problem(tilt=1.5, lam=lam, **options), "osqp")
        assert solution.certificate.optimal
        assert compute_l1_distance(solution.weights, single.weights) < 1e-6
    table = path.table.sort_values("lam")
    assert table["imbalance"].is_monotonic_increasing


@pytest.mark.parametrize("lam", [0.1, 10, 1000])
def test_the_bound_and_the_penalty_give_the_same_weights(lam):
    problem = make_tilted_problem(tilt=1.5, lam=lam)
    bound = bl.bound_for_lam(problem)
    bounded = bl.solve(make_tilted_problem(tilt=1.5, lam=0, constraints=[NormBall(bound)]))
    assert compute_l1_distance(bounded.weights, solve_reference(problem)) < 1e-6
    assert bounded.prices[0].price == pytest.approx(lam, rel=1e-6)
    assert bl.lam_for_bound(problem, bound) == pytest.approx(lam, rel=1e-6)


def test_an_inactive_bound_converts_to_zero_lam():
    assert bl.lam_for_bound(make_tilted_problem(), 0.5) == 0


@pytest.mark.parametrize("factory", [bl.FCB, bl.FCB.paper])
def test_the_estimate_along_a_path_matches_single_estimates(case, factory):
    table = bl.evaluate_path(case.to_log(), case.policy, [0.1, 1000, 10], factory())
    for row in table.itertuples():
        single = bl.evaluate(case.to_log(), case.policy, factory(row.lam))
        assert (row.value, row.low, row.high) == pytest.approx((single.value, *single.interval))
        assert row.effective_size == pytest.approx(single.effective_size)


def test_invalid_arguments_raise_input_error(case):
    with pytest.raises(bl.InputError, match="lams"):
        bl.solve_path(make_tilted_problem(), [1, -1])
    with pytest.raises(bl.InputError, match="has no λ"):
        bl.evaluate_path(case.to_log(), case.policy, [1], bl.IPS())
    with pytest.raises(bl.InputError, match="penalty"):
        bl.bound_for_lam(make_tilted_problem(random_penalty=True))
