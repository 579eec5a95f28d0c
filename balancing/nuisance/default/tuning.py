"""Every constant of the default nuisance models that changes an estimate."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelTuning:
    fold_count: int = 5
    # From this many rows: fewer folds, and terms are selected once instead of in each fold.
    large_row_count: int = 20_000
    large_fold_count: int = 3
    stacking_rows: int = 30_000
    # From this many rows, prediction dominates the time, so learners with a small gain are dropped.
    pruning_row_count: int = 500_000
    min_learner_gain: float = 0.004  # relative to the held-out loss

    # Inputs. Columns that are rarely nonzero, or beyond the limit, enter through ridge scores.
    max_inputs: int = 320
    min_input_density: float = 0.01
    ridge_penalties: tuple[float, ...] = (0.3, 3.0, 30.0, 300.0)
    min_ridge_rows: int = 10  # of an action, for coefficients of its own

    # Term selection. A term enters when its squared t-statistic exceeds its threshold.
    term_thresholds: tuple[float, ...] = (7.0, 12.0, 16.0, 20.0)  # by number of factors
    knot_threshold: float = 3.0  # added for each knot
    min_term_rows: int = 8
    max_terms: int = 120
    max_selection_rounds: int = 8
    min_round_gain: float = 15.0  # in residual variances; a round that explains less is the last
    max_selection_rows: int = 8_000
    action_selection_rows: int = 40_000  # shared by all actions, each within the next range
    action_selection_range: tuple[int, int] = (3_000, 16_000)
    max_screened_columns: int = 80
    screened_products: int = 75
    min_screening_score: float = 3.0
    min_action_rows: int = 60  # for terms of an action's own
    max_term_actions: int = 40
    term_gram_entries: int = 2_000_000  # actions × terms², which limits the balanced terms

    # Propensities.
    max_propensity_actions: int = 12  # that have terms; the others use the network alone
    multinomial_network_weight: float = 0.75
    propensity_rounds: int = 4
    propensity_shrinkage: float = 0.03  # towards the action's share, which bounds π/p
    max_gate_inputs: int = 12
    max_gate_rows: int = 3_000
    gate_scale: float = 10.0  # the prior standard deviation of the gate's coefficients
    gate_iterations: int = 25

    # Corrections by the target policy. Each is scaled by 1 − threshold / its χ² statistic.
    min_policy_r_squared: float = 0.4  # of the reward on π, for models of that policy's own
    correction_threshold: float = 8.0
    correction_ridge: float = 3.0
    correction_entries: int = 200_000  # rows × actions
    correction_iterations: int = 10
    log_policy_floor: float = 0.05  # times the uniform probability

    # The network.
    max_threshold_inputs: int = 8
    linear_range: float = 3.0  # in standard deviations; beyond it, inputs are compressed
    hidden_units: int = 64
    learning_rate: float = 0.01
    weight_decay: float = 0.22
    group_lasso: float = 0.25  # over √rows, on the weights of each input
    action_loss_weight: float = 0.3  # of the log loss, beside the reward's squared error
    max_steps: int = 1_500
    max_reward_steps: int = 900  # with propensities from elsewhere, errors only add variance
    # Beyond the sample's size, the noise falls and the bias does not, so training is longer.
    rows_per_step: int = 400  # of the whole log
    max_large_log_steps: int = 8_000
    validation_rows: int = 8_000
    max_checks_without_improvement: int = 4


MODEL_TUNING = ModelTuning()
