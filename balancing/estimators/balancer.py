"""The steps that FCB, the paper's FCB and CB share: design, programs, weights, influence."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from balancing._arrays import Floats
from balancing.data.evaluation import EvaluationData, prepare_evaluation_data
from balancing.data.log import Log
from balancing.errors import InputError
from balancing.estimators.base import Estimator
from balancing.estimators.design import ClippingCorrection, Design, DesignBlock
from balancing.estimators.in_memory import build_problem, solve_in_memory
from balancing.estimators.layout import PREDICTION
from balancing.estimators.moments import MomentMap, fit_moment_map, validate_moments
from balancing.estimators.regression import OutcomeRegression, fit_outcome_regression
from balancing.estimators.spec import BalancingSpec, WeightSolution
from balancing.estimators.streaming import solve_streamed, validate_streamed_width
from balancing.inference.influence import InfluenceMoments, InfluenceTerms, compute_target_influence
from balancing.inference.weighting import SolverOutcome, Weighting, compute_action_means
from balancing.nuisance.base import NuisancePredictions
from balancing.nuisance.fitting import fit_nuisance_models
from balancing.qp.canonical import Dual
from balancing.qp.constraints import Constraint, validate_constraints
from balancing.qp.distributed import validate_streamable
from balancing.qp.problem import Problem, validate_lam
from balancing.qp.solvers.auto import SolverChoice, resolve_solver


class Balancer(Estimator):
    """An estimator whose weights solve one quadratic program for each action."""

    lam: Any
    moments: Any
    constraints: Sequence[Constraint]
    solver: SolverChoice
    random_state: int

    @abstractmethod
    def build_design(
        self, data: EvaluationData, predictions: NuisancePredictions, moment_map: MomentMap
    ) -> Design:
        """Return the moments and the base weights."""

    @abstractmethod
    def build_spec(self, data: EvaluationData, design: Design, lam: float | None) -> BalancingSpec:
        """Return the targets and the penalty at `lam`; None selects the default λ."""

    def validate_settings(self, log: Log) -> None:
        super().validate_settings(log)
        validate_moments(self.moments)
        resolve_solver(self.solver)
        constraints = validate_constraints(self.constraints)
        for constraint in constraints if log.has_column("counts") else ():
            if constraint.bounds_rows:
                raise InputError(
                    f"{constraint!r} bounds the weights of rows, which has no meaning with counts. "
                    "Constrain the balance or raise lam instead, or expand the log."
                )
        if log.lazy:
            validate_streamable(constraints, self.solver)
        if self.lam is not None:
            validate_lam(self.lam)

    def compute_weights(self, data: EvaluationData, predictions: NuisancePredictions) -> Weighting:
        return self.prepare_path(data, predictions)(self.lam)

    def prepare_path(
        self, data: EvaluationData, predictions: NuisancePredictions
    ) -> Callable[[float | None], Weighting]:
        """Return a function of λ. Its calls use one design, and each starts from the last."""
        design = self._prepare_design(data, predictions)
        warm_starts: dict[int, Dual | None] = {}

        def solve_at(lam: float | None) -> Weighting:
            spec = self.build_spec(data, design, lam)
            solution = self._solve_programs(data, predictions, design, spec, warm_starts)
            warm_starts.update(solution.duals)
            return _build_weighting(data, predictions, design, spec, solution)

        return solve_at

    def problems(self, log: Log, policy: Any) -> dict[Any, Problem]:
        """Build each action's program, as `evaluate` would solve it.

        Parameters
        ----------
        log : Log
            A log in memory.
        policy
            As for `evaluate`.

        Returns
        -------
        dict
            A `Problem` by action label.
        """
        if log.lazy:
            raise InputError("Problems hold their rows, so they need a log in memory.")
        self.validate_settings(log)
        data = prepare_evaluation_data(log, policy, self.encoding_options)
        design = self._prepare_design(data, fit_nuisance_models(data, self.specify_models(log)))
        spec, block = self.build_spec(data, design, self.lam), design.blocks.block
        return {
            data.program_labels[k]: build_problem(spec, self.constraints, block, k)[0]
            for k in spec.targets
        }

    def _prepare_design(self, data: EvaluationData, predictions: NuisancePredictions) -> Design:
        moment_map = fit_moment_map(data, self.moments, self.random_state)
        if data.log.lazy:
            learned = predictions.learned_moments
            width = len(moment_map.names) + (
                0 if learned is None else learned.term_count + learned.unit_count
            )
            validate_streamed_width(width, len(data.program_labels))
        return self.build_design(data, predictions, moment_map)

    def _solve_programs(
        self,
        data: EvaluationData,
        predictions: NuisancePredictions,
        design: Design,
        spec: BalancingSpec,
        warm_starts: Mapping[int, Dual | None],
    ) -> WeightSolution:
        constraints, labels = validate_constraints(self.constraints), data.program_labels
        if data.log.lazy:
            sample = design.build_block(data.sample, predictions.sample)
            return solve_streamed(spec, constraints, design, sample, labels, warm_starts)
        block = design.blocks.block
        return solve_in_memory(spec, constraints, self.solver, block, labels, warm_starts)


class _BalancerSums(NamedTuple):
    weighted_regressor_sums: Floats
    residual_moments: InfluenceMoments
    certificate_sums: dict[int, Any]


def _build_weighting(
    data: EvaluationData,
    predictions: NuisancePredictions,
    design: Design,
    spec: BalancingSpec,
    solution: WeightSolution,
) -> Weighting:
    regression, shares = fit_outcome_regression(design, spec.regression_ridge), design.target_shares
    settings, model_value = {"lam": spec.lam} | design.settings, None
    if design.sums.ratio_sum is not None:
        settings["s_hat"] = design.sums.ratio_sum / data.total_weight
    mean_fit = float(shares @ regression.coefficients[:, -1])
    if PREDICTION in design.layout.action_names:
        mean = float(shares @ design.target_means[:, design.layout.get_column(PREDICTION)])
        mean_residual = shares @ compute_action_means(data, design.sums.residual_sums)
        model_value = data.reward_mean + data.reward_scale * float(mean + mean_residual)
        mean_fit += mean
    target_total = float(design.sums.target_weight_sums.sum())
    scale = _Scale(data.total_weight, target_total, data.reward_mean, data.reward_scale, mean_fit)
    correction = ClippingCorrection.from_design(design)

    return Weighting(
        data,
        predictions,
        design.blocks.map(partial(_compute_terms, regression, solution, correction, scale)),
        settings,
        solution.solutions,
        partial(_assess_programs, data, design, regression, solution),
        uses_student_quantile=True,
        model_value=model_value,
    )


def _assess_programs(
    data: EvaluationData,
    design: Design,
    regression: OutcomeRegression,
    solution: WeightSolution,
    sums: _BalancerSums,
) -> SolverOutcome:
    # Summing residuals by cluster scales the coefficients' variance by the design effect.
    variance = sums.residual_moments.estimate_variance().variance * data.reward_scale**2
    variance *= data.total_weight**2 / float(design.sums.decision_counts.sum())
    imbalance = regression.compute_imbalance_variance(
        sums.weighted_regressor_sums, design.target_shares
    )
    certificates = solution.certify(sums.certificate_sums)
    return SolverOutcome(certificates, variance * imbalance if imbalance else 0.0)


class _Scale(NamedTuple):
    total_weight: float
    target_total: float  # the sum of the target weights
    reward_mean: float
    reward_scale: float
    mean_fit: float  # of the outcome regression under the target, standardised


def _compute_terms(
    regression: OutcomeRegression,
    solution: WeightSolution,
    correction: ClippingCorrection,
    scale: _Scale,
    design: DesignBlock,
) -> InfluenceTerms:
    block = design.block
    weights, corrections, residuals, slopes, shared = np.zeros((5, len(block)))
    regressor_sums, certificate_sums = np.zeros(regression.coefficients.shape), {}
    for k, (action_weights, sums) in solution.compute_block_weights(design).items():
        indices, certificate_sums[k] = design.by_action[k].indices, sums
        weights[indices] = action_weights
        corrections[indices] = correction.compute_weights(design, k)
        if correction.regressor_sums is not None:  # balancing has already made this part of it
            shared[indices] = regression.project_weights(design, k, correction.regressor_sums[k])
        residuals[indices], slopes[indices] = regression.compute_residuals(design, k)
        regressor_sums[k] = regression.sum_regressors(design, k, action_weights)
    # The interval is that of the estimate without clipping, which is doubly robust.
    fits = regression.predict_policy_values(design) / scale.target_total
    debiased = scale.reward_scale * float(fits.sum() + corrections @ residuals)
    ratios = scale.total_weight * block.remove_weights(weights + corrections - shared)
    target_influence = compute_target_influence(
        block,
        scale.total_weight * block.remove_weights(fits),
        scale.mean_fit,
        design.predictions is not None,
    )
    residual_terms = InfluenceTerms(weights, 0.0, 0.0, residuals, slopes / scale.reward_scale)
    residual_moments = InfluenceMoments.from_terms(block, residual_terms, 1.0)
    return InfluenceTerms(
        weights,
        float(weights @ block.rewards),
        scale.reward_mean * float(block.row_weights.sum()) / scale.total_weight + debiased,
        scale.reward_scale * (target_influence + ratios * residuals),
        ratios * slopes,
        _BalancerSums(regressor_sums, residual_moments, certificate_sums),
    )
