import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit, log_softmax

import balancing as bl
from balancing.nuisance.default import network
from balancing.nuisance.default.terms.basis import Basis, Shape
from balancing.nuisance.default.terms.regression import subsample_indices
from balancing.nuisance.default.terms.selection import select_terms
from balancing.nuisance.default.terms.stepwise import run_stepwise
from balancing.nuisance.default.tuning import MODEL_TUNING
from tests.logs import make_linear_case


def select(contexts, target, **options):
    columns = np.ascontiguousarray(contexts.T, np.float32)
    basis = Basis.from_columns(columns)
    return basis, select_terms(basis, columns, target, **options).terms


@pytest.mark.parametrize("seed", range(5))
def test_stepwise_ends_at_a_least_squares_fit_that_no_step_improves(seed):
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(200, 12)) + 0.5 * rng.normal(size=(200, 1))
    design -= design.mean(axis=0)
    design /= np.linalg.norm(design, axis=0)
    target = design[:, :4] @ [20, -15, 6, 1] + rng.normal(size=200)
    matrix = np.c_[design, target - target.mean()]
    mask, coefficients = run_stepwise(matrix.T @ matrix, 200, np.full(12, 7.0), [9, 10], 12)
    expected, (squares,), *_ = np.linalg.lstsq(design[:, mask], matrix[:, -1])
    assert coefficients == pytest.approx(expected, rel=1e-3)
    for index in range(12):
        other = np.linalg.lstsq(design[:, mask ^ (np.arange(12) == index)], matrix[:, -1])[1][0]
        statistic = abs(other - squares) / (squares / (199 - mask.sum()))
        assert statistic > 6.4 if mask[index] else statistic < 7.1


def test_selection_recovers_a_product_and_a_threshold():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 15))
    basis, terms = select(x, x[:, 3] * x[:, 7] + 2 * (x[:, 5] > 0.37) + rng.normal(size=3000))
    assert sorted([factor.column for factor in term] for term in terms) == [[3, 7], [5]]
    (step,) = next(term for term in terms if len(term) == 1)
    assert step.shape in (Shape.STEP_ABOVE, Shape.STEP_BELOW)
    assert basis.knots[5][step.knot_index] == pytest.approx(0.37, abs=0.03)


def test_robust_selection_ignores_rare_clicks_and_outliers():
    rng = np.random.default_rng(0)
    targets = [1.0 * (rng.random(2000) < 0.005) for _ in range(5)]
    targets += [rng.standard_cauchy(2000) for _ in range(5)]
    selections = (
        select(rng.normal(size=(2000, 10)), each, clusters=np.arange(2000)) for each in targets
    )
    assert sum(len(terms) for _, terms in selections) <= 3


def test_selection_counts_a_cluster_once():
    rng, clusters = np.random.default_rng(0), np.arange(300).repeat(9)
    columns = rng.normal(size=(4, 300)).astype(np.float32)
    target, columns = (columns[2] + rng.normal(size=300))[clusters], columns[:, clusters]
    terms = select_terms(Basis.from_columns(columns), columns, target, clusters=clusters).terms
    assert terms == [((2, Shape.LINEAR, 0),)]


def test_selection_skips_what_the_covariate_explains():
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(5, 2000)).astype(np.float32)
    shared = np.sin(2 * columns[0]) * columns[1]
    target = 0.7 * shared + columns[4] + 0.3 * rng.normal(size=2000)
    basis = Basis.from_columns(columns)
    with_covariate = select_terms(basis, columns, target, covariate=shared)
    assert with_covariate.terms == [((4, Shape.LINEAR, 0),)]
    assert with_covariate.criterion < select_terms(basis, columns, target).criterion


@pytest.mark.parametrize("row_count", [50, 9_999, 30_000])
def test_a_further_row_replaces_at_most_one_of_a_subsample(row_count):
    before, after = (set(subsample_indices(n, 9_999)) for n in (row_count, row_count + 1))
    assert len(before) == min(row_count, 9_999)
    assert after - before <= {row_count}


def test_network_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    shapes = (3, 4), (1, 4), (4, 4), (1, 4), (4, 5), (1, 5)
    layers = [rng.normal(size=(2, *shape)) for shape in shapes]
    inputs, rewards = rng.normal(size=(2, 6, 3)), rng.normal(size=(2, 6))
    actions = rng.integers(2, size=(2, 6))

    def compute_loss(layers):
        outputs, one_hot = network.run_forward(layers, inputs).outputs, np.eye(2)[actions]
        errors = outputs[..., 0] + (outputs[..., 1:3] * one_hot).sum(axis=-1) - rewards
        log_loss = -(log_softmax(outputs[..., 3:], axis=-1) * one_hot).sum()
        return (errors**2).sum() / 2 + MODEL_TUNING.action_loss_weight * log_loss

    directions = [rng.normal(size=layer.shape) for layer in layers]
    above, below = (
        compute_loss([w + step * d for w, d in zip(layers, directions, strict=True)])
        for step in (1e-6, -1e-6)
    )
    gradient = network.compute_gradient(layers, inputs, actions, rewards, 2)
    actual = sum(np.vdot(g, d) for g, d in zip(gradient, directions, strict=True))
    assert actual == pytest.approx((above - below) / 2e-6, rel=1e-5)


@pytest.mark.parametrize("clusters", [None, np.arange(1200) % 2], ids=["rows", "two_clusters"])
def test_held_out_loss_on_noise_is_that_of_a_constant(clusters):
    rng = np.random.default_rng(0)
    arrays = rng.normal(size=(1200, 20)), rng.integers(3, size=1200), rng.normal(size=1200)
    losses = bl.evaluate(bl.Log(*arrays, clusters=clusters), "uniform").losses["loss"]
    assert losses["reward"].min() > 0.99 * losses["reward", "constant"]
    assert losses["propensity", "final"] > 0.99 * losses["propensity", "constant"]


def test_ridge_regression_on_wide_sparse_noise_is_a_constant():
    rng = np.random.default_rng(0)
    words = sparse.csr_array(1.0 * (rng.random((500, 1000)) < 0.02))
    log = bl.Log(words, rng.integers(2, size=500), rng.normal(size=500))
    losses = bl.evaluate(log, "uniform", bl.DM()).losses["loss"]
    assert losses["reward", "ridge"] < 1.02 * losses["reward", "constant"]


def test_held_out_losses_approach_the_noise():
    case = make_linear_case(3000, noise=0.5)
    losses = bl.evaluate(case.to_log(), case.policy).losses["loss"]
    assert losses["reward", "final"] == pytest.approx(0.25, rel=0.08)
    expected = -np.log(case.propensities).mean()
    assert losses["propensity", "final"] == pytest.approx(expected, abs=0.01)


def simulate_nonlinear_confounding(row_count):
    rng = np.random.default_rng(1)
    contexts = rng.normal(size=(row_count, 4))
    means = contexts[:, 0] * contexts[:, 1] + np.cos(1.5 * contexts[:, 2])
    actions = (rng.random(row_count) < expit(means)).astype(int)
    return contexts, actions, means + 0.5 * rng.normal(size=row_count), means.mean()


def test_column_order_changes_nothing_and_the_seed_little():
    contexts, actions, rewards, truth = simulate_nonlinear_confounding(2000)
    log = bl.Log(contexts, actions, rewards)
    result = bl.evaluate(log, "always:1")
    assert result.value == pytest.approx(truth, abs=0.05)
    reordered = bl.evaluate(bl.Log(contexts[:, ::-1], actions, rewards), "always:1")
    assert reordered.value == pytest.approx(result.value, abs=1e-6)
    reseeded = bl.evaluate(log, "always:1", bl.FCB(random_state=1))
    assert 0 < abs(reseeded.value - result.value) < result.standard_error / 4


def test_kernel_moments_remove_nonlinear_confounding_without_a_reward_model():
    contexts, actions, rewards, truth = simulate_nonlinear_confounding(2000)
    linear, kernel = (
        bl.evaluate(bl.Log(contexts, actions, rewards), "always:1", bl.FCB(None, moments, None))
        for moments in ("linear", "kernel")
    )
    assert linear.value - truth > 0.3
    assert kernel.value == pytest.approx(truth, abs=0.06)
