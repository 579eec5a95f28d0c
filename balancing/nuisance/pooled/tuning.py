"""Every constant of the models that actions share."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PooledModelTuning:
    # The basis. Wider inputs are replaced by their principal components.
    max_context_columns: int = 256
    max_action_components: int = 32
    max_products: int = 480  # of a context and an action feature
    max_clusters: int = 16
    actions_per_cluster: int = 4
    cluster_sharpness: float = 4.0  # over the median squared distance between centres

    # The product regression.
    evidence_iterations: int = 10
    # The Wald statistic from which functions of π are inputs. It assumes a constant variance,
    # and clicks vary several times more on the rows that the policy prefers.
    policy_threshold: float = 40.0
    policy_offset: float = 0.01  # times the uniform probability, inside the logarithm

    # The learners of its residuals.
    max_pair_contexts: int = 32
    max_pair_count: int = 20_000_000  # rows × actions that the default learners may predict
    min_pair_gain: float = 6.0  # in residual variances, of the held-out squared error
    effect_penalties: tuple[float, ...] = (1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1e9)
    max_effect_contexts: int = 16

    # Propensities.
    max_propensity_pairs: int = 4_000_000
    propensity_iterations: int = 40


POOLED_TUNING = PooledModelTuning()
