import numpy as np
import pytest
from scipy import integrate, stats

import balancing as bl
from balancing.inference.confidence import PRIOR_UNIT_COUNT, Confidence


def simulate_log(seed, row_count, **keywords):
    """An A/A test. A shorter log with the same seed is a prefix of a longer one."""
    contexts, noise, draws = np.random.default_rng(seed).normal(size=(row_count, 3)).T
    return bl.Log(contexts, 1 * (draws > 0), noise, np.full(row_count, 0.5), **keywords)


@pytest.mark.parametrize(("level", "count"), [(0.95, 40), (0.95, 2000), (0.99, 30_000)])
def test_boundary_is_where_the_mixture_reaches_ville_bound(level, count):
    total = Confidence(level, True).compute_critical_value(count) * count**0.5
    prior = stats.norm(scale=PRIOR_UNIT_COUNT**-0.5)
    tilts = total / count + np.linspace(-20, 20, 20_001) / count**0.5
    likelihood_ratios = np.exp(tilts * total - tilts**2 * count / 2)
    mixture = integrate.trapezoid(likelihood_ratios * prior.pdf(tilts), tilts)
    assert mixture == pytest.approx(1 / (1 - level))


def test_repeated_looks_keep_their_error_rate():
    rejections = np.zeros((60, 2))
    for seed, row_count in ((s, 100 * look) for s in range(60) for look in range(1, 15)):
        log = simulate_log(seed, row_count)
        for sequential in (False, True):
            effect = bl.estimate_effect(log, 1, 0, estimator=bl.SNIPS(), sequential=sequential)
            rejections[seed, int(sequential)] += np.prod(effect.interval) > 0
    fixed, sequential = (rejections > 0).mean(axis=0)
    assert sequential <= 0.05 < 0.1 < fixed


@pytest.mark.parametrize(("clusters", "count"), [(None, 2000), (np.arange(2000) // 4, 500)])
def test_every_interval_is_sequential_in_the_independent_units(clusters, count):
    log, segments = simulate_log(0, 2000, clusters=clusters), np.arange(2000) // 1000
    level = 2 * stats.norm.cdf(Confidence(0.9, True).compute_critical_value(count)) - 1
    policies = {"new": "always:1", "old": "always:0"}
    new, old = (
        bl.evaluate(log, policy, bl.SNIPS(), by=segments, sequential=True).with_level(0.9)
        for policy in policies.values()
    )
    fixed = bl.evaluate(log, "always:1", bl.SNIPS(), level, by=segments)
    assert new.interval == pytest.approx(fixed.interval)
    assert new.gain.interval == pytest.approx(fixed.gain.interval)
    assert new.minus(old).interval == pytest.approx(fixed.minus(old).interval)
    row = bl.compare(log, policies, [bl.SNIPS()], 0.9, sequential=True).iloc[0]
    assert (row["difference_low"], row["difference_high"]) == pytest.approx(new.minus(old).interval)
    assert all(each.confidence == Confidence(0.9, True) for each in new.segment_results.values())
    assert "every look" in str(new) or "sequential" in str(new)


def test_sequential_must_be_boolean():
    with pytest.raises(bl.InputError, match="sequential is 'no'"):
        bl.evaluate(simulate_log(0, 100), "uniform", sequential="no")
