"""The functions that the default learners found, scaled as moments for the balancing program.

A moment's scale is the prior standard deviation of the residuals' coefficient on it. The residuals
hold the learners' errors, so the scale is proportional to the learner's part in the prediction.
"""

from dataclasses import dataclass

import numpy as np

from balancing._arrays import Floats
from balancing.data.encoded_block import EncodedBlock
from balancing.nuisance.default.batch import TrainingSet
from balancing.nuisance.default.inputs import InputMap
from balancing.nuisance.default.network import Network
from balancing.nuisance.default.terms.regression import (
    TermFeatures,
    TermRegression,
    subsample_indices,
)
from balancing.nuisance.default.tuning import MODEL_TUNING as TUNING

MAX_GRAM_ENTRIES = 2_000_000  # actions × terms²


@dataclass(frozen=True, eq=False)
class StackMoments:
    """Each action's selected terms, and the principal components of a network's hidden layer."""

    input_map: InputMap
    terms: dict[int, tuple[TermFeatures, Floats, Floats]]  # with their means and factors
    network: Network
    unit_means: Floats
    unit_rotation: Floats  # (hidden units, components)

    @property
    def unit_count(self) -> int:
        return self.unit_rotation.shape[1]

    @property
    def term_count(self) -> int:
        return max((len(features.terms) for features, _, _ in self.terms.values()), default=0)

    def compute_units(self, block: EncodedBlock) -> Floats:
        values = np.empty((len(block), self.unit_count))
        for indices, batch in self.input_map.iterate_batches(block) if self.unit_count else ():
            units = self.network.compute_units(batch.compressed, batch.columns)
            values[indices] = (units - self.unit_means) @ self.unit_rotation
        return values

    def build_inputs(self, block: EncodedBlock) -> Floats:
        return self.input_map.build_columns(block)

    def compute_terms(self, inputs: Floats, action: int) -> Floats:
        if action not in self.terms:
            return np.empty((0, inputs.shape[1]))
        features, means, factors = self.terms[action]
        values = features.transform(inputs)
        values -= means
        values *= factors
        return values


def build_stack_moments(
    input_map: InputMap,
    training: TrainingSet,
    models: dict[int, TermRegression],
    term_scale: float,
    network: Network,
    network_scale: float,
) -> StackMoments:
    """Each term has the standard deviation `term_scale`; all units together, `network_scale`."""
    rows = subsample_indices(len(training.actions), TUNING.max_selection_rows)
    columns, terms = training.columns.take(rows, 1), {}
    limit = min(TUNING.max_terms, int(np.sqrt(MAX_GRAM_ENTRIES / training.action_count)))
    for action, model in models.items() if term_scale else ():
        values = model.features.transform(columns)
        means, scales = values.mean(axis=1, keepdims=True), values.std(axis=1, keepdims=True)
        importance = np.abs(model.coefficients).mean(axis=0) * scales[:, 0]
        mask = (np.argsort(np.argsort(-importance, kind="stable")) < limit) & (importance > 0)
        features = model.features.select(mask), means[mask], term_scale / scales[mask]
        terms[int(input_map.action_order[action])] = features
    values = network.compute_units(training.compressed[rows], columns)
    values -= (unit_means := values.mean(axis=0))
    factors = 1 / (values.std(axis=0) + 1e-6)
    axes = np.linalg.eigh(np.cov(values * factors, rowvar=False, bias=True)).eigenvectors[:, ::-1]
    rotation = axes[:, : TUNING.unit_components if network_scale else 0] * factors[:, None]
    rotation *= network_scale / np.sqrt(TUNING.hidden_units)
    return StackMoments(input_map, terms, network, unit_means, rotation.astype(np.float32))
