"""Weights by which a log's rows represent rows without a reward: its own, or another table's.

Both are balancing problems in which being a represented row takes the place of the action.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from balancing._arrays import Floats, to_dense
from balancing.api.stages import run_stages
from balancing.data.blocks import BlockCollection, is_dask
from balancing.data.contexts import get_context_names
from balancing.data.evaluation import prepare_evaluation_data
from balancing.data.locator import RowLocator
from balancing.data.log import Log, Reweighting
from balancing.data.observed import OBSERVED, reject_gaps
from balancing.data.segments import MAX_SEGMENTS, attach_segments
from balancing.data.units import assign_units
from balancing.data.validators import validate_contexts
from balancing.errors import InputError, add_error_context, format_names
from balancing.estimators.fcb import FCB
from balancing.inference.confidence import Confidence
from balancing.inference.findings import THRESHOLDS
from balancing.result import Effect, Result

SUPPORT_CHECKS = ("overlap", "weak actions", "effective sample size")


def weight_observed_rows(log: Log) -> Log:
    """Replace the mask `observed` of a log's first metric by sample weights.

    `evaluate`, `learn` and the other functions do this themselves. Call it before a learner's
    `fit_log`.

    Parameters
    ----------
    log : Log
        A log in memory.

    Returns
    -------
    Log
        The same rows. Those with a missing reward have a weight of 0.
    """
    if not log.has_column("observed") or log.missing is not None:
        return log
    _require_memory(log, "observed")
    block = (log := assign_units(log)).block
    states = block.reward_states
    assert states is not None
    reject_gaps(states, f"The metric {log.metric.name!r}", block.locator)
    if (is_observed := states == OBSERVED).all():
        return log
    if not is_observed.any():
        raise InputError(f"observed is false on every row of {log.metric.name!r}. Check the mask.")
    with add_error_context("For observed"):
        missing = _balance_observation(log, is_observed)
    columns = {name: values for name, values in block.columns.items() if name != "observed"}
    columns |= {"rewards": block.rewards, "reward_variances": block.reward_variances}
    columns["sample_weight"] = missing.weights * columns.get("sample_weight", 1.0)
    block = replace(
        block, columns={k: values for k, values in columns.items() if values is not None}
    )
    view = log.replace_blocks(BlockCollection(block), ["sample_weight"])
    view.missing, view.metric_names = missing, [log.metric.name]
    for name in ("action_space", "total_weight"):
        vars(view).pop(name, None)
    return view


def _balance_observation(log: Log, is_observed: np.ndarray) -> Reweighting:
    """Weight each action's observed rows to all its rows; or all at once, if some are too few."""
    block, codes = log.block, log.block.codes
    counts = np.bincount(codes, is_observed)
    is_separate = len(counts) <= MAX_SEGMENTS and counts.min() >= THRESHOLDS.min_effective_size
    loggers = pd.factorize(block.columns.get("loggers", 0 * codes))[0]
    stage = Log(
        block.contexts,
        is_observed.astype(int),
        block.rewards,
        clusters=block.clusters,
        sample_weight=block.columns.get("sample_weight"),
        counts=block.columns.get("counts"),
        reward_variances=block.reward_variances,
        loggers=loggers if is_separate else loggers * len(counts) + codes,
    )
    stage, estimator = attach_segments(stage, codes if is_separate else None), FCB(solver="newton")
    data = prepare_evaluation_data(stage, "always:1", estimator.encoding_options)
    result = run_stages(data, estimator, Confidence(0.95))
    weights, uncovered_share, problems = np.ones(len(block)), 0.0, []
    for code, part in (result.segment_results or {None: result}).items():
        if is_observed[rows := np.ones(len(block), bool) if code is None else codes == code].all():
            continue
        if part is None:
            raise InputError(result.segment_errors[code])
        share = float(block.row_weights[rows].sum() / block.row_weights.sum())
        weights[rows] = _to_relative_weights(part.weights, block.row_weights[rows])
        uncovered_share += share * part.score.overlap.unidentified_mass
        problems.append(_describe_problem(part))
    count, problem = int(np.sum(~is_observed)), next(filter(None, problems), None)
    return Reweighting(weights, count, uncovered_share, problem)


def attach_population(log: Log, population: Any, argument: str) -> Log:
    """Return a view of `log` with weights that match the contexts of the table `population`."""
    if population is None:
        return log
    _require_memory(log, f"A table as {argument}")
    if log.segment_labels is not None:
        raise InputError(
            f"by cannot be combined with a table as {argument}. Pass each segment's rows of the "
            "log and of the table separately."
        )
    if is_dask(population):
        raise InputError(f"{argument} is a Dask collection. Pass a sample of it in memory.")
    with add_error_context(f"In {argument}"):
        contexts = _stack_contexts(log, validate_contexts(population, RowLocator()))
        row_weights, is_table = log.block.row_weights, np.arange(contexts.shape[0]) >= log.row_count
        padded = np.append(row_weights / row_weights.mean(), np.ones(is_table.sum()))
        stage = Log(
            contexts,
            1 * is_table,
            0.0 * is_table,
            sample_weight=padded if log.is_weighted else None,
        )
        estimator = FCB(reward_model=None, solver="newton", propensity_model="estimated")
        data = prepare_evaluation_data(stage, "uniform", estimator.encoding_options, (1,))
        result = run_stages(data, estimator, Confidence(0.95), Effect(1, 0, "treated"))
    weights = _to_relative_weights(-result.weights[~is_table], row_weights)
    uncovered_share, view = result.score.overlap.unidentified_mass, log.replace_blocks(log.blocks)
    view.population = Reweighting(
        weights, int(is_table.sum()), uncovered_share, _describe_problem(result)
    )
    view.statistics = log.statistics
    return view


def _stack_contexts(log: Log, table: Any) -> Any:
    """Return the log's contexts and then the table's, aligned by name if both have names."""
    names, contexts = log.context_names, log.contexts
    if not table.shape[0]:
        raise InputError("There are no rows. Pass a row for each member of the population.")
    if isinstance(table, pd.DataFrame) and isinstance(contexts, pd.DataFrame):
        table = table.set_axis(get_context_names(table), axis=1)
        if absent := [name for name in names if name not in table]:
            raise InputError(f"The contexts {format_names(absent)} are absent. Pass all the log's.")
        table = table[names]
    if table.shape[1] != len(names):
        raise InputError(
            f"There are {table.shape[1]} columns. Pass the log's {len(names)} contexts."
        )
    if sparse.issparse(contexts):
        return sparse.vstack([contexts, sparse.csr_array(table)], format="csr")
    frames = (pd.DataFrame(to_dense(each)).set_axis(names, axis=1) for each in (contexts, table))
    return pd.concat(frames, ignore_index=True)


def _require_memory(log: Log, subject: str) -> None:
    if log.lazy:
        raise InputError(f"{subject} needs a log in memory. Pass lazy=False (--in-memory).")


def _to_relative_weights(weights: Floats, row_weights: Floats) -> Floats:
    return weights.clip(0) * row_weights.sum() / np.where(row_weights > 0, row_weights, 1.0)


def _describe_problem(result: Result) -> str | None:
    failed = {each.check for each in result.findings if each.is_disqualifying}
    if failed.isdisjoint(SUPPORT_CHECKS):
        return None
    if "overlap" in failed:
        share = result.score.overlap.unidentified_mass
        return f"at least {share:.1%} of the rows are in contexts without a reward (no overlap)"
    imbalance = result.balance["after"].abs()
    return (
        f"the weights have an effective sample size of {result.effective_size:.1f}, and leave a "
        f"standardised mean difference of {imbalance.max():.2f} in {imbalance.idxmax()!r}"
    )
