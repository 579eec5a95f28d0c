"""The default propensity model: a mean of the network and logistic regressions on terms."""

from dataclasses import dataclass

import numpy as np

from balancing._arrays import Floats
from balancing.data.encoded_block import EncodedBlock
from balancing.nuisance.default.batch import Batch
from balancing.nuisance.default.inputs import InputMap
from balancing.nuisance.default.network import Network
from balancing.nuisance.default.terms.logistic import TermLogistic


@dataclass(frozen=True, eq=False)
class PropensityBlend:
    input_map: InputMap
    network: Network
    term_models: list[TermLogistic]

    def predict_matrix(self, block: EncodedBlock) -> Floats:
        return self.input_map.predict_matrix(self._predict_batch, block)

    def _predict_batch(self, batch: Batch) -> Floats:
        from_network = self.network.predict_propensities(batch)
        if not self.term_models:
            return from_network
        from_terms = from_network.astype(float)
        for model in self.term_models:
            from_terms[:, model.action] = model.predict(batch)
        if batch.action_count == 2:  # only the first action has a model
            from_terms[:, 1] = 1 - from_terms[:, 0]
        if batch.available is not None:
            from_terms[batch.available.sum(axis=1) == 1] = 1
            from_terms *= batch.available
        from_terms /= np.einsum("ik->i", from_terms).clip(1e-100)[:, None]
        return (from_network + from_terms) / 2
