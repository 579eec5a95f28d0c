"""False verdicts of `evaluate_learner`, false in-sample findings, and rarely logged actions.

Usage: python learner_checks.py [REPLICATIONS]
"""

import sys
from functools import partial
from itertools import product

import numpy as np

import balancing as bl
from balancing.data.row_sketch import sketch_rows
from balancing.data.training_overlap import RowComparison


def fit_linear_uplift(log, context_count):
    """Treat where a linear estimate of the effect is positive; with no contexts, all or none."""

    def build_features(contexts):
        return np.column_stack([np.ones(len(contexts)), contexts[:, :context_count]])

    effects = (2 * log.actions - 1) * (log.rewards - log.rewards.mean())
    coefficients = effects @ build_features(log.contexts)
    return lambda contexts: (build_features(contexts) @ coefficients > 0).astype(int)


def measure_false_verdicts(rng, replications):
    for context_count in (0, 10):
        verdicts = []
        for _ in range(replications):
            columns = rng.normal(size=(500, 10)), rng.integers(2, size=500), rng.normal(size=500)
            log = bl.Log(*columns, np.full(500, 0.5))
            learner = partial(fit_linear_uplift, context_count=context_count)
            result = bl.evaluate_learner(log, learner, estimator=bl.SNIPS())
            fixed = bl.evaluate(log, result.data.policy, bl.SNIPS())
            verdicts.append(
                [[r.gain.interval[0] > 0, r.gain.interval[1] < 0] for r in (result, fixed)]
            )
        adjusted, unadjusted = np.mean(verdicts, axis=0)
        print(f"{context_count} contexts: better, worse {adjusted}; unadjusted {unadjusted}")


def measure_false_findings(rng, replications):
    findings = []
    for level_count, sizes in product((2, 4, 10, 30), ((1000, 1000), (3000, 200), (200, 3000))):
        for _ in range(replications // 4):
            sketches = []
            for size in sizes:
                contexts = rng.binomial(level_count - 1, 0.4, (size, 3))
                log = bl.Log(contexts, rng.integers(3, size=size), rng.random(size) < 0.2)
                sketches.append(sketch_rows(log.contexts, log.block))
            findings.append(RowComparison(*sketches).has_training_rows())
    print(f"independent discrete logs found in-sample: {sum(findings)} of {len(findings)}")


def measure_rare_actions(rng):
    for count in (3, 20, 60):
        shares = []
        for _ in range(10):
            contexts, actions = rng.normal(size=(2000, 3)), rng.integers(2, size=2000)
            actions[:count] = 2
            rewards = np.array([5, 6, 4])[actions] + 2 * contexts[:, 0] + rng.normal(size=2000)
            propensities = np.where(actions == 2, count, 1000 - count / 2) / 2000
            policy = bl.NormPOEM().fit(contexts, actions, rewards, propensities)
            shares.append(policy.predict_proba(contexts).mean(axis=0))
        print(f"worst action logged {count} times: value {np.mean(shares, 0) @ [5, 6, 4]:.3f} of 6")


if __name__ == "__main__":
    replications = int(sys.argv[1]) if sys.argv[1:] else 400
    measure_false_verdicts(np.random.default_rng(0), replications)
    measure_false_findings(np.random.default_rng(0), replications)
    measure_rare_actions(np.random.default_rng(0))
