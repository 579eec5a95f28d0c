"""The evaluation of a learned policy on held-out rows: against a baseline, and leaf by leaf."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from balancing._arrays import Floats
from balancing.api.comparison import evaluate_policies
from balancing.api.stages import analyse_view
from balancing.data.costs import build_cost_matrix
from balancing.data.encoded_block import EncodedBlock
from balancing.data.log import Log
from balancing.data.policy import resolve_policy
from balancing.errors import InputError
from balancing.estimators.baselines import SNDR
from balancing.inference.confidence import Confidence
from balancing.learning.base import PolicyLearner
from balancing.learning.holdout import LogSplit
from balancing.learning.tree.estimator import PolicyTree
from balancing.learning.tree.nodes import iterate_leaves
from balancing.nuisance.base import Predictions
from balancing.nuisance.population import Population
from balancing.result import Baseline, Effect, Result

LEARNED_NAME = "the learned policy"
RANDOM_NAME = "random targeting at the same cost"
LEAF_COLUMNS = ["rule", "treatment", "control", "effect", "low", "high", "supported"]


def resolve_baseline(
    log: Log, split: LogSplit, policy: PolicyLearner, baseline: Any
) -> dict[str, Any]:
    """Return the baseline by its name, as a policy on the held-out rows; nothing for the logger."""
    if baseline is None:
        baseline = "logging" if getattr(policy, "budget", None) is None else "random"
    name = baseline if isinstance(baseline, str) else "the baseline"
    if name == "logging":
        return {}
    if name == "random":
        return {RANDOM_NAME: build_random_policy(split.held_out, policy)}
    if callable(baseline) or hasattr(baseline, "predict"):  # so that training rows are recognised
        return {name: baseline}
    matrix, unlogged, *_ = resolve_policy(log, baseline).block
    table = pd.DataFrame(np.column_stack([matrix, *unlogged.values()]))
    table.columns = pd.Index([*log.labels, *unlogged], dtype=object, tupleize_cols=False)
    table = table[split.is_held_out if split.held_out_counts is None else split.held_out_counts > 0]
    index = split.held_out.block.index
    return {name: table.set_axis(pd.RangeIndex(len(table)) if index is None else index)}


def build_random_policy(log: Log, policy: PolicyLearner) -> Floats:
    """Return the policy's mix of actions, independent of the contexts, at its mean cost."""
    probabilities, weights = resolve_policy(log, policy).block.matrix, log.block.row_weights
    costs, mask = (
        build_cost_matrix(log),
        np.ones(probabilities.shape, bool) if log.available is None else log.available,
    )
    cheapest = np.eye(len(log.labels))[np.where(mask, weights @ costs, np.inf).argmin(axis=1)]
    mixture = weights @ probabilities / weights.sum() * mask * (1 - cheapest)
    change = mixture - cheapest * mixture.sum(axis=1, keepdims=True)
    # Availability and costs by row make the same mix cost another amount.
    required, spent = (
        weights @ np.vecdot(each, costs) for each in (probabilities - cheapest, change)
    )
    factor = np.clip(required / spent, 0, 1 / mixture.sum(axis=1).max()) if spent else 1.0
    return (cheapest + factor * change).clip(0)


def evaluate_held_out(
    log: Log, policy: PolicyLearner, baseline: dict[str, Any], level: float
) -> Result:
    """Evaluate `policy` and any baseline of `resolve_baseline`, with one fit of the models."""
    results = dict(
        evaluate_policies(log, {LEARNED_NAME: policy} | baseline, None, Confidence(level))
    )
    reference = next((Baseline(name, results[name]) for name in baseline), None)
    return replace(results[LEARNED_NAME], baseline=reference)


def estimate_leaf_effects(tree: PolicyTree, result: Result) -> pd.DataFrame:
    """Estimate in each leaf the effect of its action against the cheapest or the most frequent.

    A leaf that takes that control gets the effect of its next action. The intervals hold together.
    """
    log, predictions = result.log, result.weightings[0].predictions
    control = int(np.lexsort([-result.data.target_shares, build_cost_matrix(log).mean(axis=0)])[0])
    indices, rules = tree.find_leaves(log.contexts), tree.format_rules()
    confidence, records = result.confidence.adjust(len(rules)), []
    for index, (leaf, _) in enumerate(iterate_leaves(tree.tree_)):
        ranking = log.action_space.find_indices(tree.classes_[[*leaf.ranking]].tolist())
        pair = [next((k for k in ranking.tolist() if k != control), control), control]
        mask = (indices == index) & (log.available is None or log.available[:, pair].all(axis=1))
        effect = Effect(log.labels[pair[0]], log.labels[control], "population")
        restrict = partial(_restrict_predictions, Population((), None, 1.0 * mask))
        restricted = replace(
            predictions,
            blocks=result.data.blocks.map(restrict, predictions.blocks),
            sample=restrict(result.data.sample, predictions.sample),
        )
        figures = np.nan, np.nan, np.nan, False
        with suppress(InputError):  # the leaf has no held-out row
            arguments = result.data, restricted, effect, result.assessment.validity
            estimate = analyse_view(SNDR(), confidence, *arguments)
            figures = estimate.value, *estimate.interval, estimate.supported
        records.append((rules[index], *effect[:2], *figures))
    return pd.DataFrame(records, columns=LEAF_COLUMNS)


def _restrict_predictions(
    population: Population, block: EncodedBlock, predictions: Predictions
) -> Predictions:
    return Predictions(*predictions[:2], *population.compute_weights(block, None))
