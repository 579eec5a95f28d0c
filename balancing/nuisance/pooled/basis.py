"""Functions of the contexts and of the actions, whose products the shared models are linear in."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.decomposition import PCA

from balancing._arrays import Floats, Integers, to_dense
from balancing.data.encoded_block import EncodedBlock
from balancing.data.evaluation import EvaluationData
from balancing.nuisance.default.tuning import MODEL_TUNING
from balancing.nuisance.pooled.tuning import POOLED_TUNING as TUNING


@dataclass(frozen=True, eq=False)
class PooledBasis:
    """Centred columns. The leading ones have the largest variance, if some must be omitted."""

    context_columns: Integers  # into `EncodedBlock.features`
    context_means: Floats
    context_rotation: Floats
    action_components: Floats  # (actions, components) of the action features
    component_names: list[str]
    memberships: Floats  # (actions, clusters): a soft clustering, whose rows sum to 1
    share_columns: Floats  # (actions, 2): standardised roots of the target and logged shares
    is_logged: np.ndarray  # by action

    def transform_contexts(self, block: EncodedBlock) -> Floats:
        contexts = to_dense(block.features[:, self.context_columns])
        return (contexts - self.context_means) @ self.context_rotation

    def count_product_contexts(self, max_products: int) -> int:
        """Return how many leading contexts can be multiplied by every action component."""
        limit = max_products // max(self.action_components.shape[1], 1)
        return min(self.context_rotation.shape[1], limit)

    def smooth_policy(self, policy: Floats, *, logged_only: bool) -> Floats:
        """Spread each action's probability over the actions of its clusters."""
        members = self.memberships * self.is_logged[:, None] if logged_only else self.memberships
        return policy @ self.memberships @ (members / members.sum(axis=0).clip(1e-300)).T


def fit_pooled_basis(data: EvaluationData) -> PooledBasis:
    """Build the basis from `data.sample` and the action features, without the rewards."""
    actions = data.pooled_actions
    assert actions is not None
    columns = np.sort(np.argsort(-data.feature_scales, kind="stable")[: TUNING.max_context_columns])
    contexts = to_dense(data.sample.features[: MODEL_TUNING.stacking_rows, columns])
    components, names = actions.features - actions.features.mean(axis=0), actions.feature_names
    if len(names) > TUNING.max_action_components:
        components = PCA(svd_solver="full").fit_transform(components)
        components = components[:, : TUNING.max_action_components]
        names = [f"component {index}" for index in range(1, components.shape[1] + 1)]
    means = contexts.mean(axis=0)
    rotation: Floats = np.eye(len(columns))
    if len(columns) > min(TUNING.max_effect_contexts, TUNING.max_products / max(len(names), 1)):
        rotation = PCA(svd_solver="full").fit(contexts).components_.T
    roots = np.sqrt(np.column_stack([actions.target_shares, actions.logged_shares]))
    return PooledBasis(
        columns,
        means,
        rotation,
        components,
        names,
        _cluster_actions(components),
        (roots - roots.mean(axis=0)) / np.maximum(roots.std(axis=0), 1e-6),
        actions.logged_shares > 0,
    )


def _cluster_actions(points: Floats) -> Floats:
    """Run k-means from farthest-point centres, which need no seed, and soften the assignment."""
    count = int(np.clip(len(points) // TUNING.actions_per_cluster, 2, TUNING.max_clusters))
    centres = points.mean(axis=0, keepdims=True)
    for _ in range(count - 1):
        centres = np.vstack([centres, points[cdist(points, centres).min(axis=1).argmax()]])
    for _ in range(10):
        assigned = cdist(points, centres).argmin(axis=1)
        centres = np.array([points[assigned == k].mean(axis=0) for k in np.unique(assigned)])
    if len(centres) == 1:
        return np.ones((len(points), 1))
    spacing = np.median(np.sort(cdist(centres, centres, "sqeuclidean"), axis=1)[:, 1])
    distances = cdist(points, centres, "sqeuclidean") / max(spacing, 1e-12)
    return softmax(-TUNING.cluster_sharpness * distances, axis=1)
