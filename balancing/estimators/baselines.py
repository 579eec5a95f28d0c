"""The baseline estimators. Each is  mean(Σₖπ·q) + Σ weight·(reward − q)  for some weights."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from balancing._arrays import Floats
from balancing._validation import validate_number
from balancing.data.encoded_block import EncodedBlock
from balancing.data.evaluation import EncodingOptions, EvaluationData
from balancing.data.log import Log
from balancing.errors import InputError
from balancing.estimators.base import Estimator
from balancing.inference.influence import InfluenceTerms, compute_target_influence
from balancing.inference.weighting import Weighting, compute_action_means
from balancing.nuisance.base import NuisancePredictions, NuisanceSpec, Predictions
from balancing.nuisance.fitting import is_model_name

MAX_RATIO = 1e60  # the interval needs its fourth power, which must not overflow
MIN_REPORTED_CLIPPING = 0.01  # relative to the ratio


class _RowScores(NamedTuple):
    block: EncodedBlock
    direct: Floats  # h·Σₖπ·q
    ratios: Floats  # π/p
    residuals: Floats  # reward − q
    has_model: bool


def _compute_row_scores(block: EncodedBlock, predictions: Predictions) -> _RowScores:
    direct = ratios = np.zeros_like(residuals := block.rewards)
    if predictions.propensities is not None:
        ratios = predictions.compute_ratios(block, 1 / MAX_RATIO)
    if predictions.rewards is not None:
        direct = np.einsum("ik,ik->i", block.full_policy, predictions.rewards)
        residuals = block.rewards - block.select_logged(predictions.rewards)
    direct = direct if block.population is None else direct * block.population
    return _RowScores(block, direct, ratios, residuals, predictions.rewards is not None)


@dataclass(frozen=True, eq=False)
class _Baseline(Estimator):
    _: KW_ONLY
    folds: int = 3
    random_state: int = 0
    self_normalised: ClassVar[bool] = False

    @property
    def encoding_options(self) -> EncodingOptions:
        is_default = is_model_name(getattr(self, "reward_model", None), "auto")
        return EncodingOptions(pools_actions=is_default)

    def specify_models(self, log: Log) -> NuisanceSpec:
        reward_model = getattr(self, "reward_model", None)
        propensity_model = getattr(self, "propensity_model", None)
        return NuisanceSpec(reward_model, propensity_model, self.folds, self.random_state)

    def regularise_ratios(self, ratios: Floats, total_weight: float) -> Floats:
        """Return the importance ratios after any clipping or shrinkage."""
        return ratios

    def validate_settings(self, log: Log) -> None:
        super().validate_settings(log)
        for name, value in vars(self).items():
            if name.endswith("_model") and value is None:
                raise InputError(f'{self.name} needs a {name}. Pass one, or "auto".')
            if name in ("clip", "threshold", "shrinkage"):
                validate_number(
                    name, value, minimum=0, exclusive=True, allow_none=True, allow_infinity=True
                )

    def compute_weights(self, data: EvaluationData, predictions: NuisancePredictions) -> Weighting:
        scores, total = data.blocks.map(_compute_row_scores, predictions.blocks), data.total_weight
        sums = scores.sum(partial(self._sum_scores, total))
        ratio_sum, regularised_sum, clipped_count, correction, direct_sum, residual_sums = sums
        offset = float(data.target_shares @ compute_action_means(data, residual_sums))
        denominators, mean_residual = (total, total), 0.0
        if self.self_normalised and ratio_sum:
            denominators, mean_residual = (ratio_sum, regularised_sum), correction / ratio_sum
        mean = direct_sum / total + correction / denominators[0]
        terms = scores.map(partial(self._compute_terms, total, denominators, mean_residual, mean))
        spec = self.specify_models(data.log)
        source, settings = spec.propensity_model, {}
        if source is not None:
            settings["s_hat"] = ratio_sum / total
        if clipped_count:
            settings["clipped_share"] = clipped_count / total
        return Weighting(
            data,
            predictions,
            terms,
            settings=settings,
            model_value=None if spec.reward_model is None else direct_sum / total + offset,
            # Without context-dependent propensities, nothing bounds the bias.
            has_interval=source is not None and not is_model_name(source, "rough"),
        )

    def _sum_scores(self, total_weight: float, scores: _RowScores) -> tuple[Any, ...]:
        regularised = self.regularise_ratios(scores.ratios, total_weight)
        is_clipped = regularised < (1 - MIN_REPORTED_CLIPPING) * scores.ratios
        corrections = scores.ratios * scores.residuals
        columns = scores.ratios, regularised, is_clipped, corrections, scores.direct
        block = scores.block
        residual_sums = block.sum_by_action(block.apply_weights(scores.residuals))
        return *(block.row_weights @ column for column in columns), residual_sums

    def _compute_terms(
        self,
        total_weight: float,
        denominators: tuple[float, float],
        mean_residual: float,
        mean: float,
        scores: _RowScores,
    ) -> InfluenceTerms:
        # Regularising the ratios adds bias, so the interval is that of the unregularised estimate.
        block, slopes = scores.block, total_weight * scores.ratios / denominators[0]
        raw_weights = block.row_weights * slopes / total_weight
        weights = self.regularise_ratios(scores.ratios, total_weight) / denominators[1]
        weights *= block.row_weights
        direct = block.row_weights @ scores.direct / total_weight
        fits = scores.direct + mean_residual * (1 if block.population is None else block.population)
        target_influence = compute_target_influence(block, fits, mean, scores.has_model)
        return InfluenceTerms(
            weights,
            float(direct + weights @ scores.residuals),
            float(direct + raw_weights @ scores.residuals),
            target_influence + slopes * (scores.residuals - mean_residual),
            slopes,
        )


@dataclass(frozen=True, eq=False)
class DM(_Baseline):
    """The direct method (Eq. 2): the reward model alone. It has no interval.

    Parameters
    ----------
    reward_model, folds, random_state
        As for `DR`.
    """

    reward_model: Any = "auto"


@dataclass(frozen=True, eq=False)
class IPS(_Baseline):
    """Inverse propensity scoring (Eq. 3).

    Parameters
    ----------
    propensity_model, folds, random_state
        As for `DR`.
    clip : float, optional
        The maximum importance ratio π/p. Clipping adds bias, so `interval` and `standard_error`
        are those of the unclipped estimate, and the interval is extended to contain `value`.
    """

    propensity_model: Any = "auto"
    clip: float | None = None

    def regularise_ratios(self, ratios: Floats, total_weight: float) -> Floats:
        return ratios if self.clip is None else np.minimum(ratios, self.clip)


class SNIPS(IPS):
    """Self-normalised inverse propensity scoring. The parameters are those of `IPS`."""

    self_normalised = True


@dataclass(frozen=True, eq=False)
class DR(_Baseline):
    """The doubly robust estimator: the direct method plus IPS on its residuals.

    Parameters
    ----------
    reward_model : "auto", scikit-learn estimator or array of shape (n, K), default="auto"
        "auto" is the model of `FCB()`. An estimator is fitted for each action and fold. An array
        holds held-out predictions.
    propensity_model : str, scikit-learn classifier or array of shape (n,), default="auto"
        "logged", "estimated", "rough" (each action's share of the log), or "auto": logged if the
        log has propensities, else estimated.
    folds : int, default=3
        Cross-fitting folds for scikit-learn estimators. 1 disables cross-fitting.
    random_state : int, default=0
        Seeds the folds and the models.
    """

    reward_model: Any = "auto"
    propensity_model: Any = "auto"


class SNDR(DR):
    """Doubly robust with a self-normalised correction. The parameters are those of `DR`."""

    self_normalised = True


@dataclass(frozen=True, eq=False)
class SwitchDR(DR):
    """Doubly robust without a correction on rows that have a large importance ratio.

    Parameters
    ----------
    reward_model, propensity_model, folds, random_state
        As for `DR`.
    threshold : float, optional
        The largest ratio that is used; by default √n. The interval is that of `DR`, extended to
        contain `value`.
    """

    threshold: float | None = None

    def regularise_ratios(self, ratios: Floats, total_weight: float) -> Floats:
        return ratios * (ratios <= (self.threshold or np.sqrt(total_weight)))


@dataclass(frozen=True, eq=False)
class ShrinkageDR(DR):
    """Doubly robust with each importance ratio w shrunk to s·w/(w² + s).

    Parameters
    ----------
    reward_model, propensity_model, folds, random_state
        As for `DR`.
    shrinkage : float, optional
        s; by default n. The interval is that of `DR`, extended to contain `value`.
    """

    shrinkage: float | None = None

    def regularise_ratios(self, ratios: Floats, total_weight: float) -> Floats:
        return ratios / (1 + ratios**2 / (self.shrinkage or total_weight))
