import numpy as np
import pytest
from scipy import sparse
from sklearn.preprocessing import PolynomialFeatures

import balancing as bl
from tests.logs import make_linear_case
from tests.problems import compute_l1_distance, solve_reference

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")


@pytest.mark.parametrize("focused", [True, False])
def test_weights_match_clarabel_on_published_objective(case, focused):
    expected = np.zeros(600)
    for action in range(3):
        mask, probability = case.actions == action, case.policy[:, action]
        moments = case.contexts * probability[:, None] if focused else case.contexts
        expected[mask] = probability[mask] * solve_reference(
            bl.Problem(moments[mask], moments.mean(axis=0), 0.5)
        )
    result = bl.evaluate(case.to_log(), case.policy, bl.FCB.paper(0.5) if focused else bl.CB(0.5))
    assert compute_l1_distance(result.weights, expected) < 1e-6
    assert result.value == pytest.approx(expected @ case.rewards, abs=1e-6)


def test_problems_match_equation_9(case):
    log = case.to_log(actions=np.array(["a", "b", "c"])[case.actions])
    problem, probability = bl.FCB.paper(2.0).problems(log, case.policy)["b"], case.policy[:, 1:2]
    assert problem.moments == pytest.approx((probability * case.contexts)[case.actions == 1])
    assert problem.target == pytest.approx((probability * case.contexts).mean(axis=0))
    assert problem.lam == 2


@pytest.mark.parametrize("moments", ["squares", "products", PolynomialFeatures(2)])
def test_higher_moments_remove_a_quadratic_bias(moments):
    case = make_linear_case(3000, width=2, noise=0)
    rewards = 3 * case.contexts[:, 0] ** 2
    actions = np.where(np.random.default_rng(0).random(3000) < 0.6, rewards > 1, case.actions)

    def compute_error(moment_set):
        estimator = bl.FCB(lam=0.01, moments=moment_set, reward_model=None)
        return abs(
            case.estimate_value(estimator, actions=actions, rewards=rewards) - rewards.mean()
        )

    assert compute_error(moments) < 1e-3
    assert compute_error("linear") > 0.03


def test_evaluate_uses_gradient_fallback_when_configured():
    case = make_linear_case(40_000, width=12)
    exact = bl.evaluate(case.to_log(), case.policy, bl.FCB.paper(100))
    fallback = bl.evaluate(
        case.to_log(), case.policy, bl.FCB.paper(100, solver=bl.Auto(large="gradient"))
    )
    assert set(exact.diagnostics["solver"]) == {"newton"}
    assert set(fallback.diagnostics["solver"]) == {"gradient"}
    assert fallback.value == pytest.approx(exact.value, abs=1e-6)


def test_evaluate_selects_gradient_solver_for_high_dimensional_contexts(case):
    sparse_contexts = sparse.random_array((600, 12_000), density=0.002, rng=0)
    result = bl.evaluate(case.to_log(contexts=sparse_contexts), case.policy, bl.FCB.paper())
    assert set(result.diagnostics["solver"]) == {"gradient"}
    assert result.diagnostics["certified"].all()
    assert result.value == pytest.approx(
        case.estimate_value(bl.FCB.paper(solver="newton"), contexts=sparse_contexts)
    )


def test_explicit_gradient_solver_warns_and_returns_uncertified_weights(case):
    log = case.to_log(actions=np.array(["a0", "a1", "a2"])[case.actions])
    with pytest.warns(bl.ConvergenceWarning):
        result = bl.evaluate(log, case.policy, bl.FCB.paper(solver=bl.Gradient(max_iterations=2)))
    assert not result.diagnostics.loc["a0", "certified"]
    assert any("a0" in note for note in result.notes)


def test_solver_error_on_raw_moments_recommends_standardisation(case):
    contexts = 1e30 * (case.contexts + 9 * (case.actions == 0)[:, None])
    with pytest.raises(bl.SolverError, match=r"(?is)action 0.*standardi[sz]"):
        case.estimate_value(bl.FCB.paper(lam=1e-3), contexts=contexts)
