"""The default estimator: the paper's program with model-based moments and base weights.

For each action, the variables are the final weights as shares of the action's target probability.
The penalty shrinks them towards base weights π/p. They balance the standardised contexts, π, the
predicted reward, and the terms and hidden units that the reward model learned.
docs/method.md gives the reasons.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from balancing._arrays import Floats
from balancing.data.evaluation import EncodingOptions, EvaluationData
from balancing.data.log import Log
from balancing.estimators import tuning
from balancing.estimators.balancer import Balancer
from balancing.estimators.design import ActionDesign, Design, build_design
from balancing.estimators.fcb_design import fit_design_builder
from balancing.estimators.layout import (
    PREDICTION,
    RESIDUAL,
)
from balancing.estimators.moments import MomentMap
from balancing.estimators.paper import PaperFCB
from balancing.estimators.pooled import build_pooled_design
from balancing.estimators.regression import fit_outcome_regression
from balancing.estimators.spec import BalancingSpec, ProblemArrays
from balancing.estimators.tuning import TUNING
from balancing.nuisance.base import NuisancePredictions, NuisanceSpec
from balancing.nuisance.fitting import is_model_name
from balancing.qp.constraints import Constraint
from balancing.qp.solvers.auto import SolverChoice


@dataclass(frozen=True, eq=False)
class FCB(Balancer):
    """Focused Context Balancing, invariant to units, with settings chosen from the data.

    Parameters
    ----------
    lam : float, optional
        The penalty on the weights' distance from the base weights. None chooses it.
    moments : str or scikit-learn transformer, default="linear"
        The functions of the contexts to balance: "linear", "squares", "products" or "kernel".
    reward_model : "auto", scikit-learn estimator, array of shape (n, K) or None, default="auto"
        As for `DR`. With None the weights do not depend on the rewards.
    constraints : sequence of Constraint, default=()
        Applied to each action's weights, as shares of that action's total. Where actions are
        pooled in one program through `action_features`, they apply to the weights of all rows.
    solver : str or Solver, default="auto"
        As for `solve`.
    propensity_model : str, scikit-learn classifier, array of shape (n,) or None, default="auto"
        As for `DR`; None ignores propensities. With `reward_model=None`, "auto" uses logged
        propensities only.
    folds : int, default=3
        Cross-fitting folds for scikit-learn estimators.
    random_state : int, default=0
        Seeds the folds and the models.
    """

    lam: float | None = None
    moments: Any = "linear"
    reward_model: Any = "auto"
    constraints: Sequence[Constraint] = ()
    solver: SolverChoice = "auto"
    propensity_model: Any = "auto"
    folds: int = 3
    random_state: int = 0

    @staticmethod
    def paper(
        lam: float = 1.0,
        constraints: Sequence[Constraint] = (),
        solver: SolverChoice = "auto",
        moments: Any = "linear",
    ) -> PaperFCB:
        """Create the estimator of Eq. 8 and 9 as published. It depends on the contexts' units.

        Parameters
        ----------
        lam : float, default=1.0
            The penalty on the squared weights.
        constraints, solver, moments
            As for `FCB`.
        """
        return PaperFCB(lam, constraints, solver, moments)

    @property
    def encoding_options(self) -> EncodingOptions:
        is_pooled = self.reward_model is None or is_model_name(self.reward_model, "auto")
        return EncodingOptions(uses_rewards=self.reward_model is not None, pools_actions=is_pooled)

    def specify_models(self, log: Log) -> NuisanceSpec:
        propensity_model = self.propensity_model
        if self.reward_model is None and is_model_name(propensity_model, "auto"):
            propensity_model = "logged" if log.has_propensities else None
        return NuisanceSpec(
            self.reward_model, propensity_model, self.folds, self.random_state, True
        )

    def build_design(
        self, data: EvaluationData, predictions: NuisancePredictions, moment_map: MomentMap
    ) -> Design:
        if data.pooled_actions is not None:
            return build_pooled_design(data, predictions, moment_map)
        builder = fit_design_builder(data, predictions, moment_map)
        layout, scales = builder.build_layout(data), moment_map.scales
        design = build_design(data.blocks, predictions.blocks, layout, scales, builder)
        is_known = predictions.has_known_propensities
        return replace(design, settings=builder.base.settings, has_known_propensities=is_known)

    def build_spec(self, data: EvaluationData, design: Design, lam: float | None) -> BalancingSpec:
        layout, sums, shares = design.layout, design.sums, design.target_shares
        default_lam, row_counts = tuning.choose_lam(design), np.maximum(sums.decision_counts, 1)
        lam = default_lam if lam is None else lam
        # At the default λ, these scales give each moment its own ridge penalty.
        scales = np.sqrt(default_lam / tuning.build_ridge(design, default_lam))
        factors = np.tile(scales, (len(shares), 1))
        names, means = layout.moment_names, design.target_means
        ridge = max(lam, 1e-3) / scales**2
        if self.reward_model is not None and data.pooled_actions is not None:
            # A selective policy's target is near the edge of the rows' hull, where few rows have
            # weight. Their mean residual is held at the regression's, which uses all rows.
            factors = np.column_stack([factors, factors[:, layout.get_column(PREDICTION)]])
            penalties = ridge.copy()
            penalties[: len(layout.common_names)] *= TUNING.pooled_ridge_factor
            intercepts = fit_outcome_regression(design, penalties).coefficients[:, -1]
            means, names = np.column_stack([means, intercepts]), [*names, RESIDUAL]
        mean_base_weights = design.base_weight_sums / row_counts
        # The Gram matrices omit moments that are not regressors, and include within-row variances.
        is_complete = len(layout.regressor_columns) == layout.moment_count
        has_grams = is_complete and not data.log.lazy and not data.log.is_weighted
        build_gram = partial(_build_problem_gram, factors, mean_base_weights, sums.grams)
        return BalancingSpec(
            lam=lam,
            targets={k: means[k] * factors[k] for k in np.flatnonzero(shares).tolist()},
            build_arrays=partial(_build_problem_arrays, factors, mean_base_weights, shares),
            names=names,
            min_penalties=mean_base_weights / np.maximum(sums.max_base_weights.values, 1e-300),
            regression_ridge=ridge,
            auxiliary_count=len(names) - layout.context_count,
            build_gram=build_gram if has_grams else None,
        )


def _build_problem_gram(
    factors: Floats, mean_base_weights: Floats, grams: Floats, action: int
) -> Floats:
    columns, scales = np.append(np.arange(factors.shape[1]), -1), np.append(factors[action], 1.0)
    return grams[action][columns][:, columns] * np.outer(scales, scales / mean_base_weights[action])


def _build_problem_arrays(
    factors: Floats, mean_base_weights: Floats, shares: Floats, action: int, group: ActionDesign
) -> ProblemArrays:
    scales = factors[action]
    moments = group.matrix[:, : len(scales)]  # the residual is a moment only of the pooled program
    if sparse.issparse(moments):
        moments = moments @ sparse.diags_array(scales)
    elif (scales != 1).any():
        moments = moments * scales
    return ProblemArrays(moments, mean_base_weights[action] / group.base_weights, shares[action])
