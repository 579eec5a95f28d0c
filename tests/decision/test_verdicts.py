import numpy as np
import pandas as pd
import pytest

import balancing as bl
from balancing.decision.ranking import decide_policies, decide_results
from balancing.inference.estimate import Estimate, compute_fieller_interval
from balancing.report.sentences import format_headline

ESTIMATOR = bl.SNIPS()
CONSTANT_POLICIES = {name: f"always:{name}" for name in "abc"}


def make_log(means, seed=0, row_count=900, **other_means):
    """Randomise the actions a, b and c, whose mean rewards are `means`."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(3, size=row_count)
    metrics = {"spend": means} | other_means
    rewards = pd.DataFrame({k: rng.normal(np.take(v, codes)) for k, v in metrics.items()})
    contexts, propensities = rng.normal(size=(row_count, 1)), np.full(row_count, 1 / 3)
    return bl.Log(contexts, np.array(list("abc"))[codes], rewards, propensities)


def mix_with_uniform(codes):
    """Return a policy near the logging policy, whose overlap is established without a model."""
    return 0.32 + 0.04 * np.eye(3)[codes]


def count_false_verdicts(estimator, run_count):
    """Count the runs in which any of 20 null candidates differs from the baseline."""
    false_count = 0
    for seed in range(run_count):
        log, rng = make_log([1, 1, 1], seed), np.random.default_rng([1, seed])
        policies = {index: mix_with_uniform(rng.integers(3, size=900)) for index in range(21)}
        false_count += (
            bl.compare(log, policies, estimator)["verdict"].isin(["better", "worse"]).any()
        )
    return false_count


def test_20_null_candidates_rarely_yield_a_verdict():
    assert count_false_verdicts(ESTIMATOR, 100) <= 7


def test_verdict_is_against_the_baseline_and_not_the_logging_policy(tmp_path):
    policies, path = {"new": "always:b", "old": "always:c"}, tmp_path / "report.html"
    table = bl.compare(make_log([0, 4, 5]), policies, ESTIMATOR, report=path)
    assert table["gain_low"][0] > 0
    assert table["verdict"].tolist() == ["worse", "baseline"]
    assert '<header data-verdict="worse">\n<h1>new is worse than old' in path.read_text("utf-8")


def test_differences_are_simultaneous_and_values_are_marginal():
    log = make_log([1, 2, 3], churn=[0, 0, 0])
    row = bl.compare(log, CONSTANT_POLICIES, ESTIMATOR).iloc[0]
    first, baseline = (bl.evaluate(log, f"always:{name}", ESTIMATOR) for name in "ac")
    level = 0.95 ** (1 / 4)
    assert (row.low, row.high) == first.interval
    assert (row.difference_low, row.difference_high) == first.minus(baseline, level).interval
    assert (row.gain_low, row.gain_high) == first.with_level(level).gain.interval


@pytest.mark.parametrize(("minimize", "expected"), [((), "better"), (["spend"], "worse")])
def test_single_policy_is_compared_with_the_logging_policy(minimize, expected):
    table = bl.compare(make_log([3, 1, 1]), {"new": "always:a"}, ESTIMATOR, minimize=minimize)
    assert table["verdict"].tolist() == [expected]


def test_candidate_that_harms_a_guardrail_is_never_recommended(tmp_path):
    log, path = make_log([5, 4, 3], churn=[1, 0, 0]), tmp_path / "report.html"
    options = {"guardrails": ["churn"], "minimize": ["churn"], "report": path}
    table = bl.compare(log, CONSTANT_POLICIES, ESTIMATOR, **options)
    assert table["verdict"].tolist() == [
        *("harms guardrail", "better", "baseline"),
        *("worse", "inconclusive", "baseline"),
    ]
    page = path.read_text("utf-8")
    assert "<h1>b is better than c on spend" in page
    assert f"at worst {table['difference_high'][4]:+.2f}" in page


def test_unsupported_baseline_gives_no_verdict():
    log = make_log([5, 4, 0])
    log = log.take((log.actions != "c") | (np.arange(900) < 8))
    results = {name: [bl.evaluate(log, f"always:{name}", ESTIMATOR)] for name in "ac"}
    decision = decide_policies(results)
    assert not results["c"][0].supported
    assert (decision.verdict, decision.recommended) == ("unsupported", None)
    assert "insufficient support" in format_headline(decision)


def test_estimator_without_an_interval_gives_no_verdict():
    table = bl.compare(make_log([5, 4, 0]), CONSTANT_POLICIES, {"model": bl.DM(), "ips": ESTIMATOR})
    assert table["estimator"][:2].tolist() == ["model", "ips"]
    assert table["verdict"][:2].tolist() == ["no interval", "better"]


@pytest.mark.parametrize("correlation", [0.0, 0.9])
def test_lift_interval_covers_the_true_ratio(correlation):
    covariance = 0.01 * np.array([[1, correlation], [correlation, 1]])
    error, covered_count = 0.1 * np.sqrt(2 - 2 * correlation), 0
    for value, baseline in np.random.default_rng(0).multivariate_normal([2, 1], covariance, 2000):
        centre = value - baseline
        difference = Estimate(centre, (centre - 1.96 * error, centre + 1.96 * error), error)
        low, high = compute_fieller_interval(
            difference, baseline, 0.1, 0.1, 1.959963984540054
        ).interval
        covered_count += low <= 1 <= high
    assert covered_count / 2000 == pytest.approx(0.95, abs=0.015)


def test_logging_policy_has_the_standard_error_of_its_mean():
    log = make_log([3, 1, 1])
    result = bl.evaluate(log, "always:a", ESTIMATOR)
    errors = log.rewards.std(ddof=1) / 30, result.standard_error
    expected = compute_fieller_interval(
        result.gain, result.logged_value, *errors, 1.959963984540054
    )
    assert decide_results([result]).top_candidate.primary.lift.interval == pytest.approx(
        expected.interval
    )


@pytest.mark.parametrize("means", [[1, -0.5, -0.4], [-1, -2, -3]])
def test_lift_is_omitted_for_a_baseline_near_zero_or_negative(means):
    decision = decide_results([bl.evaluate(make_log(means), "always:a", ESTIMATOR)])
    assert decision.verdict == "better"
    assert decision.top_candidate.primary.lift is None


def test_intervals_hold_python_floats():
    log = make_log([1, 2, 3])
    result, other = (bl.evaluate(log, f"always:{name}") for name in "ab")
    intervals = [result, result.gain, result.minus(other), bl.estimate_effect(log, "a", "b")]
    intervals += [result.compute_sensitivity(), decide_results([result]).top_candidate.primary.lift]
    assert {type(x) for each in intervals for x in (each.value, *each.interval)} == {float}


def test_segments_without_a_report_are_rejected():
    with pytest.raises(bl.InputError, match="Pass report too"):
        bl.compare(make_log([1, 2, 3]), CONSTANT_POLICIES, by="x0")
