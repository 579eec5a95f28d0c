"""Every constant of the default nuisance models that changes an estimate."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelTuning:
    fold_count: int = 5
    stacking_rows: int = 30_000
    min_learner_gain: float = 0.004  # relative to the held-out loss; it saves prediction time
    min_action_rows: int = 60  # for terms and ridge coefficients of an action's own
    max_modelled_actions: int = 40  # that have terms, a ridge intercept or their π as an input
    min_policy_r_squared: float = 0.4  # of the reward on π, for models of that policy's own

    # Inputs. Columns that are rarely nonzero, or beyond the limit, enter through ridge scores.
    max_inputs: int = 320
    min_input_density: float = 0.01
    ridge_penalties: tuple[float, ...] = (2.0, 20.0, 200.0, 2e3, 2e4)

    # Term selection. A term enters when its squared t-statistic exceeds its threshold.
    term_thresholds: tuple[float, ...] = (7.0, 12.0, 16.0, 20.0)  # by number of factors
    knot_threshold: float = 3.0  # added for each knot
    min_term_rows: int = 8
    max_terms: int = 120
    max_selection_rounds: int = 8
    min_round_gain: float = 15.0  # in residual variances; a round that explains less is the last
    max_selection_rows: int = 8_000
    screened_count: int = 80  # the columns that are screened, and the products that are proposed
    min_screening_score: float = 3.0

    # Propensities.
    max_propensity_actions: int = 12  # that have terms; the others use the network alone
    max_gate_inputs: int = 12
    max_gate_rows: int = 3_000
    gate_scale: float = 10.0  # the prior standard deviation of the gate's coefficients
    gate_iterations: int = 25

    # The network.
    max_threshold_inputs: int = 8
    linear_range: float = 3.0  # in standard deviations; beyond it, inputs are compressed
    hidden_units: int = 64
    unit_components: int = 16  # of the last hidden layer, as moments
    learning_rate: float = 0.01
    weight_decay: float = 0.22
    group_lasso: float = 0.25  # over √rows, on the weights of each input
    action_loss_weight: float = 0.3  # of the log loss, beside the reward's squared error
    batch_size: int = 128
    step_factor: float = 90.0  # times the fourth root of the log's rows
    max_checks_without_improvement: int = 4


MODEL_TUNING = ModelTuning()
