"""`Result`: the outputs of the stages of `evaluate`, with their public accessors."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from balancing._arrays import Floats, Integers, sum_trees
from balancing.data.assembly import assemble_column
from balancing.data.evaluation import POOLED_LABEL, EvaluationData
from balancing.data.log import Log
from balancing.errors import InputError
from balancing.estimators.base import Estimator
from balancing.inference.balance import build_group_balance
from balancing.inference.confidence import Confidence
from balancing.inference.diagnostics import Diagnostics
from balancing.inference.estimate import Estimate, compute_estimate, compute_risk_ratio
from balancing.inference.findings import OVERLAP_REMEDY, Finding, is_supported
from balancing.inference.heterogeneity import (
    EqualityTest,
    compute_correlation,
    compute_equality_test,
    subtract_estimates,
)
from balancing.inference.influence import InfluenceTerms
from balancing.inference.score import Score, compute_mean_offset
from balancing.inference.sensitivity import Sensitivity, compute_sensitivity
from balancing.inference.weighting import Weighting
from balancing.nuisance.base import ModelLoss
from balancing.qp.solution import Solution

SEGMENT_COLUMNS = [
    *("rows", "value", "low", "high", "standard_error", "logged_value"),
    *("gain", "gain_low", "gain_high", "effective_size", "supported"),
]
WEIGHT_BIN_EDGES = np.geomspace(1e-3, 1e6, 73)  # in multiples of the uniform weight


class Effect(NamedTuple):
    treatment: Any
    control: Any
    target: str
    scale: str = "difference"

    def find_actions(self, log: Log) -> tuple[int, int, tuple[int, ...]]:
        """Return the indices of the treatment and the control, and `NuisanceSpec.group`."""
        first, second = log.action_space.find_indices(self[:2]).tolist()
        groups = {"treated": (first,), "control": (second,), "overlap": (first, second)}
        return first, second, groups.get(self.target, ())


class Baseline(NamedTuple):
    """The policy that a learned one is judged against."""

    name: str
    result: Result


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A policy's estimated value on one log, by one estimator. `evaluate` returns it.

    Attributes
    ----------
    estimator : Estimator
        The estimator that was used.
    confidence : Confidence
        The `level` of the intervals, and whether they hold at every look.
    segment_results : dict or None
        With `by`, each segment's result, or None where `notes` says why it has none.
    baseline : Baseline or None
        From `learn`: the `name` and the `result` of the policy that the verdict is against.
    leaves : DataFrame or None
        From `learn` with a tree: each leaf's rule, and its effect on the held-out rows.
    data, weightings, sides, score, gain_score, assessment
        The outputs of the stages of `evaluate`. They are not a stable interface.
    """

    estimator: Estimator
    confidence: Confidence
    data: EvaluationData
    weightings: Sequence[Weighting]  # of the policy, or of an effect's treatment and its control
    sides: tuple[Score, Score]  # the policy and the logging policy, or the treatment and control
    score: Score
    gain_score: Score  # `score` itself for an effect
    assessment: Diagnostics
    effect: Effect | None = None  # what `estimate_effect` estimated
    segment_results: dict[Any, Result | None] | None = None
    segment_errors: dict[Any, str] = field(default_factory=dict)
    segment: tuple[Log, Any] | None = None  # of a segment's result: the whole log, and the label
    baseline: Baseline | None = None
    leaves: pd.DataFrame | None = None

    @property
    def level(self) -> float:
        return self.confidence.level

    @cached_property
    def estimate(self) -> Estimate:
        return self.estimate_at(self.confidence)

    def estimate_at(self, confidence: Confidence) -> Estimate:
        """Return the value, its interval at `confidence`, and its standard error."""
        if self.is_risk_ratio:
            return compute_risk_ratio(self.score, self.sides[1], confidence)
        return compute_estimate(self.score, confidence)

    @property
    def is_risk_ratio(self) -> bool:
        return self.effect is not None and self.effect.scale == "ratio"

    @property
    def value(self) -> float:
        """The expected reward per decision under the policy."""
        return self.estimate.value if self.is_risk_ratio else self.score.value

    @property
    def interval(self) -> tuple[float, float]:
        """The confidence interval for the population value; NaN unless `has_interval`."""
        return self.estimate.interval

    @property
    def standard_error(self) -> float:
        return self.estimate.standard_error

    @property
    def has_interval(self) -> bool:
        return self.score.has_interval

    @property
    def logged_value(self) -> float:
        """The mean logged reward, net of any costs: the value of the logging policy."""
        if self.effect is None:
            return self.sides[1].value
        return self.data.reward_mean + compute_mean_offset(self.data, True)

    @cached_property
    def gain(self) -> Estimate:
        """`value` minus `logged_value`, with an interval paired by row."""
        return compute_estimate(self.gain_score, self.confidence)

    def minus(self, other: Result, level: float | None = None) -> Estimate:
        """Subtract another result's value.

        Parameters
        ----------
        other : Result
            A policy's result on the same log, or the result of another of its segments.
        level : float, optional
            The confidence level; by default this result's.

        Returns
        -------
        Estimate
            With an interval paired by row, or for segments, by cluster.
        """
        confidence = self.confidence if level is None else replace(self.confidence, level=level)
        if not self._is_other_segment(other):
            return compute_estimate(self._subtract(other), confidence)
        first, second = self.estimate_at(confidence), other.estimate_at(confidence)
        return subtract_estimates(first, second, compute_correlation(self.score, other.score))

    def _is_other_segment(self, other: Any) -> bool:
        if self.segment is None or getattr(other, "segment", None) is None:
            return False
        (log, label), (other_log, other_label) = self.segment, other.segment
        return log is other_log and label != other_label

    def _subtract(self, other: Result) -> Score:
        if not isinstance(other, Result) or self.effect or other.effect:
            raise InputError(
                "minus subtracts policy values. Pass two results of evaluate(), or two "
                "segments of one result."
            )
        return self.score - other.score

    def with_level(self, level: float) -> Result:
        """Return this result and its segments with their intervals at another confidence level."""
        segments = self.segment_results and {
            label: each and each.with_level(level) for label, each in self.segment_results.items()
        }
        return replace(
            self, confidence=replace(self.confidence, level=level), segment_results=segments
        )

    @cached_property
    def segments(self) -> pd.DataFrame | None:
        """With `by`: the estimate in each segment, or NaN where it is not identified.

        The intervals of the gains, and of effects, hold for all the segments together.
        """
        if self.segment_results is None:
            return None
        confidence = self.confidence.adjust(len(self.segment_results))
        records = [
            {} if each is None else _summarise_segment(each, confidence)
            for each in self.segment_results.values()
        ]
        table = pd.DataFrame(records, self.log.segment_labels, SEGMENT_COLUMNS, float)
        return table.assign(rows=table["rows"].astype("Int64"), supported=table["supported"] == 1)

    @cached_property
    def segment_test(self) -> EqualityTest | None:
        """With `by`: the test that the supported segments have equal gains, or equal effects."""
        results = [
            each for each in (self.segment_results or {}).values() if each and each.supported
        ]
        estimates = [each.estimate if each.effect else each.gain for each in results]
        return compute_equality_test(estimates, [each.gain_score for each in results], self.level)

    def compute_sensitivity(
        self,
        cf_y: float = 0.03,
        cf_d: float = 0.03,
        rho: float = 1.0,
        baseline: Result | None = None,
    ) -> Sensitivity:
        """Bound the gain, or the effect, under a confounder that the log does not record.

        Parameters
        ----------
        cf_y, cf_d : float, default=0.03
            The shares that it explains of the reward's residual variance, and of the mean squared
            weight.
        rho : float, default=1.0
            The correlation of its two effects. 1 is the worst case.
        baseline : Result, optional
            Bound the difference from this result instead.

        Returns
        -------
        Sensitivity
        """
        if not (self.has_interval and (baseline is None or baseline.has_interval)):
            raise InputError("Sensitivity needs an estimator with an interval, such as FCB().")
        score = self.gain_score if baseline is None else self._subtract(baseline)
        return compute_sensitivity(score, self.confidence, (cf_y, cf_d, rho))

    @property
    def findings(self) -> list[Finding]:
        """Those on the overlap of the value, or else of the gain, and those on the weights."""
        overlap = self.score.overlap.findings or self.gain_score.overlap.findings
        if any(each.check == "propensities" for each in self.assessment.validity):
            overlap = []  # wrong propensities also make the sum of π/p fall short
        has_remedy = overlap and self.effect is not None and self.effect.target != "overlap"
        return [*overlap, *[OVERLAP_REMEDY] * bool(has_remedy), *self.assessment.findings]

    @property
    def supported(self) -> bool:
        """Whether no diagnostic invalidates the intervals. `notes` names those that do."""
        return is_supported(self.findings)

    @property
    def notes(self) -> list[str]:
        """A sentence for each condition that limits the estimate."""
        return [finding.note for finding in self.findings] + [
            f"The segment {label!r} has no estimate: {error}"
            for label, error in self.segment_errors.items()
        ]

    @property
    def effective_size(self) -> float:
        """Kish's effective sample size, (Σw)²/Σw², of the weights that were solved for."""
        return self.assessment.effective_size

    @cached_property
    def weights(self) -> Any:
        """One weight per row, in the log's order: an array, or a Dask Series for a lazy log."""
        return assemble_column(self.log, self.score.terms.map(_get_weights), "weight")

    @cached_property
    def weight_histogram(self) -> tuple[Integers, Floats]:
        """The counts of the solved weights by bin, and the bin edges in multiples of 1/rows."""
        count = partial(_count_weights, self.row_count)
        solved = (each for each in self.weightings if not each.is_observed)
        return sum_trees(each.terms.sum(count) for each in solved), WEIGHT_BIN_EDGES

    @cached_property
    def balance(self) -> pd.DataFrame:
        """By context: the absolute standardised mean difference, averaged under the policy.

        For an effect, the difference is the treated mean minus the control mean, and further
        columns have those means and the ratio of the groups' variances.
        """
        if self.effect is not None:
            return build_group_balance(*self.weightings)
        shares, _, before, after = self.assessment.actions
        matrices = {"before": before, "after": after}
        columns = {k: shares[shares > 0] @ np.abs(v[shares > 0]) for k, v in matrices.items()}
        return pd.DataFrame(columns, index=pd.Index(self.data.feature_names, name="context"))

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        """By action. Imbalance is the root mean square of the standardised mean differences."""
        (shares, sizes, *matrices), actions = self.assessment.actions, self.data.action_space
        before, after = (np.sqrt((m**2).sum(axis=1) / max(m.shape[1], 1)) for m in matrices)
        by_label = {
            label: weighting.outcome.certificates[k]
            for label, weighting, k in self._list_programs()
        }
        entries = [by_label.get(label, by_label.get(POOLED_LABEL)) for label in actions.labels]
        columns = {
            "rows": actions.row_counts,
            "policy_share": shares,
            "effective_size": sizes,
            "imbalance_before": before,
            "imbalance_after": after,
            "solver": [entry and entry[0] for entry in entries],
            "gap": [entry[1].gap if entry else np.nan for entry in entries],
            "certified": [entry and entry[1].optimal for entry in entries],
        }
        return pd.DataFrame(columns, pd.Index(actions.labels, name="action", tupleize_cols=False))

    def _list_programs(self) -> Iterator[tuple[Any, Weighting, int]]:
        """Yield each program's label, weighting and index. An effect labels them by target."""
        for side, weighting in enumerate(self.weightings):
            for k in weighting.outcome.certificates:
                yield (
                    self.effect[side] if self.effect else self.data.program_labels[k],
                    weighting,
                    k,
                )

    @property
    def solutions(self) -> dict[Any, Solution]:
        """The `Solution` by action label, for a balancing estimator on a log in memory."""
        return {label: w.solutions[k] for label, w, k in self._list_programs() if k in w.solutions}

    @property
    def prices(self) -> pd.DataFrame:
        """By action and constraint: the shadow price, and whether the constraint binds."""
        records = [
            (action, repr(entry.constraint), entry.price, entry.binds)
            for action, solution in self.solutions.items()
            for entry in solution.prices
        ]
        return pd.DataFrame(records, columns=["action", "constraint", "price", "binds"])

    @property
    def settings(self) -> dict[str, float]:
        """The values that the estimator chose from the data, such as λ.

        If both sides of an effect were solved for, each name ends with its action in brackets.
        """
        sides = [each.settings for each in self.weightings]
        has_suffix = self.effect is not None and all(sides)
        return {
            f"{name} [{self.effect[side]}]" if self.effect and has_suffix else name: float(value)
            for side, settings in enumerate(sides)
            for name, value in settings.items()
        }

    @property
    def s_hat(self) -> float | None:
        """The mean importance ratio π/p, whose expectation is 1; None without propensities."""
        return self.settings.get("s_hat")

    @property
    def losses(self) -> pd.DataFrame:
        """The held-out loss of each nuisance model and learner, and the stacking weights.

        The loss is the mean squared error for the reward, and the log loss for the propensity.
        """
        table = pd.DataFrame(self.weightings[0].predictions.losses, columns=ModelLoss._fields)
        return table.set_index(["model", "learner"])

    @property
    def log(self) -> Log:
        return self.data.log

    @property
    def metric(self) -> Any:
        """The name of the metric that was evaluated."""
        return self.log.metric.name

    @property
    def row_count(self) -> int:
        return self.data.row_count

    @property
    def pass_count(self) -> int:
        """The number of times that the log has been read from storage."""
        return self.log.pass_count

    @property
    def policy_name(self) -> str | None:
        """The `policy` argument, if it was a string."""
        return self.data.policy if isinstance(self.data.policy, str) else None

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write a self-contained HTML report, with SNDR and SNIPS as cross-checks.

        Parameters
        ----------
        path : str or path-like
            The output file. It is written atomically, and must not be an input of the log.
        """
        from balancing.api.reporting import write_metrics_report  # it imports this module

        write_metrics_report([self], path)

    def __repr__(self) -> str:
        from balancing.report.summary import format_metric_results

        return format_metric_results([self])

    def _repr_html_(self) -> str:
        from balancing.report.summary import format_html

        return format_html(self)


def _summarise_segment(result: Result, confidence: Confidence) -> dict[str, Any]:
    gain = compute_estimate(result.gain_score, confidence)
    figures = (
        *(
            result.data.total_weight,
            result.value,
            *(result.estimate_at(confidence) if result.effect else result).interval,
        ),
        *(result.standard_error, result.logged_value, gain.value, *gain.interval),
        *(result.effective_size, result.supported),
    )
    return dict(zip(SEGMENT_COLUMNS, figures, strict=True))


def _get_weights(terms: InfluenceTerms) -> Floats:
    return terms.weights


def _count_weights(row_count: int, terms: InfluenceTerms) -> Integers:
    relative = row_count * terms.weights[terms.weights > 0]
    return np.histogram(relative.clip(*WEIGHT_BIN_EDGES[[0, -1]]), WEIGHT_BIN_EDGES)[0]
