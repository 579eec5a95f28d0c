"""`Result`: the outputs of the stages of `evaluate`, with their public accessors."""

import os
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from balancing._arrays import Floats, Integers
from balancing.data.assembly import assemble_column
from balancing.data.encoded_block import EncodedBlock
from balancing.data.evaluation import EvaluationData
from balancing.data.log import Log
from balancing.errors import InputError
from balancing.estimators.base import Estimator
from balancing.inference.diagnostics import Diagnostics
from balancing.inference.estimate import (
    Difference,
    Estimate,
    compute_difference,
    compute_effect_estimate,
    compute_estimate,
)
from balancing.inference.intervals import adjust_level
from balancing.inference.output import EstimatorOutput, InfluenceTerms
from balancing.inference.sensitivity import Sensitivity, compute_sensitivity
from balancing.nuisance.base import ModelLoss, NuisancePredictions
from balancing.qp.solution import Solution

__all__ = ["Difference", "Effect", "Presenter", "Result"]

SEGMENT_COLUMNS = [
    *("rows", "value", "low", "high", "standard_error", "logged_value"),
    *("gain", "gain_low", "gain_high", "effective_size", "supported"),
]
WEIGHT_BIN_EDGES = np.geomspace(1e-3, 1e6, 73)  # in multiples of the uniform weight


class Effect(NamedTuple):
    treatment: Any
    control: Any
    target: str


class Presenter(Protocol):
    """Formats a `Result`. `api` supplies it, since `report` imports this module."""

    def format_text(self, result: Result) -> str: ...

    def format_html(self, result: Result) -> str: ...

    def write_report(self, result: Result, path: str | os.PathLike[str]) -> None: ...


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A policy's estimated value on one log, by one estimator. `evaluate` returns it.

    Attributes
    ----------
    estimator : Estimator
        The estimator that was used.
    data, predictions, output, assessment, estimate
        The outputs of the five stages of `evaluate`. They are not a stable interface.
    """

    estimator: Estimator
    data: EvaluationData
    predictions: NuisancePredictions
    output: EstimatorOutput
    assessment: Diagnostics
    estimate: Estimate
    presenter: Presenter
    effect: Effect | None = None  # what `estimate_effect` estimated
    segment_results: dict[Any, Result | None] | None = None  # None where not identified

    @property
    def value(self) -> float:
        """The expected reward per decision under the policy."""
        return self.estimate.value

    @property
    def interval(self) -> tuple[float, float]:
        """The confidence interval for the population value; NaN unless `has_interval`."""
        return self.estimate.interval

    @property
    def standard_error(self) -> float:
        return self.estimate.standard_error

    @property
    def level(self) -> float:
        return self.estimate.level

    @property
    def has_interval(self) -> bool:
        return self.output.has_interval

    @property
    def logged_value(self) -> float:
        """The mean logged reward: the value of the logging policy."""
        return self.data.reward_mean

    @property
    def gain(self) -> Difference:
        """`value` minus `logged_value`, with an interval paired by row."""
        return self.estimate.gain

    def minus(self, other: Result, level: float | None = None) -> Difference:
        """Subtract another result's value.

        Parameters
        ----------
        other : Result
            A result on the same log.
        level : float, optional
            The confidence level; by default this result's.

        Returns
        -------
        Difference
            With an interval paired by row.
        """
        if not isinstance(other, Result) or self.effect or other.effect:
            raise InputError("minus subtracts policy values. Pass two results of evaluate().")
        data, outputs = (self.data, other.data), (self.output, other.output)
        return compute_difference(
            data, outputs, (self.assessment, other.assessment), level or self.level
        )

    def with_level(self, level: float) -> Result:
        """Return this result with its intervals at another confidence level."""
        stages = self.output, self.assessment, level
        if self.effect is None:
            return replace(self, estimate=compute_estimate(self.data, *stages))
        return replace(self, estimate=compute_effect_estimate(self.data, self.predictions, *stages))

    @cached_property
    def segments(self) -> pd.DataFrame | None:
        """With `by`: the estimate in each segment, or NaN where it is not identified.

        The intervals of the gains, and of effects, hold for all the segments together.
        """
        if self.segment_results is None:
            return None
        level = adjust_level(self.level, len(self.segment_results))
        records = [
            {} if each is None else _summarise_segment(each, level)
            for each in self.segment_results.values()
        ]
        table = pd.DataFrame(records, self.log.segment_labels, SEGMENT_COLUMNS, float)
        return table.assign(rows=table["rows"].astype("Int64"), supported=table["supported"] == 1)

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
        estimate, weights = self.gain, self.output.terms.map(_get_weights)
        if baseline is not None:
            estimate = self.minus(baseline)
            weights = weights.map(np.subtract, baseline.output.terms.map(_get_weights))
        elif self.effect is None:
            weights = weights.map(partial(_subtract_mean, self.data.total_weight), self.data.blocks)
        return compute_sensitivity(
            self.data, self.predictions, weights, estimate, (cf_y, cf_d, rho)
        )

    @property
    def supported(self) -> bool:
        """Whether no diagnostic invalidates the interval. `notes` names those that do."""
        return self.assessment.supported

    @property
    def notes(self) -> list[str]:
        """A sentence for each condition that limits the estimate."""
        return [note for finding in self.assessment.findings for note in finding.format_notes()]

    @property
    def effective_size(self) -> float:
        """Kish's effective sample size, (Σw)²/Σw²."""
        return self.assessment.effective_size

    @cached_property
    def weights(self) -> Any:
        """One weight per row, in the log's order: an array, or a Dask Series for a lazy log."""
        return assemble_column(self.log, self.output.terms.map(_get_weights), "weight")

    @cached_property
    def weight_histogram(self) -> tuple[Integers, Floats]:
        """The counts of positive weights by bin, and the bin edges in multiples of 1/rows."""
        return self.output.terms.sum(partial(_count_weights, self.row_count)), WEIGHT_BIN_EDGES

    @cached_property
    def balance(self) -> pd.DataFrame:
        """By context: the absolute standardised mean difference, averaged under the policy."""
        shares, assessment = self.data.target_shares, self.assessment
        matrices = {"before": assessment.imbalance_before, "after": assessment.imbalance_after}
        columns = {k: shares[shares > 0] @ np.abs(v[shares > 0]) for k, v in matrices.items()}
        return pd.DataFrame(columns, index=pd.Index(self.data.feature_names, name="context"))

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        """By action. Imbalance is the root mean square of the standardised mean differences."""
        assessment, actions = self.assessment, self.data.action_space
        before, after = (
            np.sqrt((matrix**2).sum(axis=1) / max(matrix.shape[1], 1))
            for matrix in (assessment.imbalance_before, assessment.imbalance_after)
        )
        is_pooled = self.data.shared_actions is not None
        entries = [self.output.certificates.get(0 if is_pooled else k) for k in range(len(actions))]
        columns = {
            "rows": actions.row_counts,
            "policy_share": self.data.target_shares,
            "effective_size": assessment.action_effective_sizes,
            "imbalance_before": before,
            "imbalance_after": after,
            "solver": [entry and entry[0] for entry in entries],
            "gap": [entry[1].gap if entry else np.nan for entry in entries],
            "certified": [entry and entry[1].optimal for entry in entries],
        }
        return pd.DataFrame(columns, pd.Index(actions.labels, name="action", tupleize_cols=False))

    @property
    def solutions(self) -> dict[Any, Solution]:
        """The `Solution` by action label, for a balancing estimator on a log in memory."""
        return {
            self.data.program_labels[k]: solution for k, solution in self.output.solutions.items()
        }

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
        """The values that the estimator chose from the data, such as λ."""
        return {name: float(value) for name, value in self.output.settings.items()}

    @property
    def s_hat(self) -> float | None:
        """The mean importance ratio π/p, whose expectation is 1; None without propensities."""
        return self.settings.get("s_hat")

    @property
    def losses(self) -> pd.DataFrame:
        """The held-out loss of each nuisance model and learner, and the stacking weights.

        The loss is the mean squared error for the reward, and the log loss for the propensity.
        """
        table = pd.DataFrame(self.predictions.losses, columns=ModelLoss._fields)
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
        self.presenter.write_report(self, path)

    def __repr__(self) -> str:
        return self.presenter.format_text(self)

    def _repr_html_(self) -> str:
        return self.presenter.format_html(self)


def _summarise_segment(result: Result, level: float) -> dict[str, Any]:
    gain = result.with_level(level).gain
    figures = (
        *(result.data.total_weight, result.value, *(gain if result.effect else result).interval),
        *(result.standard_error, result.logged_value, gain.value, *gain.interval),
        *(result.effective_size, result.supported),
    )
    return dict(zip(SEGMENT_COLUMNS, figures, strict=True))


def _subtract_mean(total_weight: float, weights: Floats, block: EncodedBlock) -> Floats:
    return weights - block.row_weights / total_weight


def _get_weights(terms: InfluenceTerms) -> Floats:
    return terms.weights


def _count_weights(row_count: int, terms: InfluenceTerms) -> Integers:
    relative = row_count * terms.weights[terms.weights > 0]
    return np.histogram(relative.clip(*WEIGHT_BIN_EDGES[[0, -1]]), WEIGHT_BIN_EDGES)[0]
