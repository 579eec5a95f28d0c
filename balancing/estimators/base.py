"""The interface of an estimator: stage 3 of `evaluate`."""

from abc import ABC, abstractmethod
from typing import ClassVar

from balancing.data.evaluation import EncodingOptions, EvaluationData
from balancing.data.log import Log
from balancing.inference.weighting import Weighting
from balancing.nuisance.base import NuisancePredictions, NuisanceSpec
from balancing.nuisance.fitting import validate_nuisance_spec


class Estimator(ABC):
    """Holds settings only. A subclass names its nuisance models and computes its weights."""

    standardised: ClassVar[bool] = True  # whether it reads standardised contexts

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def encoding_options(self) -> EncodingOptions:
        return EncodingOptions(self.standardised)

    def specify_models(self, log: Log) -> NuisanceSpec:
        """Return the nuisance models that `compute_weights` requires."""
        return NuisanceSpec()

    def validate_settings(self, log: Log) -> None:
        """Raise `InputError` for settings that cannot work on `log`, without reading its rows."""
        validate_nuisance_spec(log, self.specify_models(log))

    @abstractmethod
    def compute_weights(self, data: EvaluationData, predictions: NuisancePredictions) -> Weighting:
        """Return each row's weight and influence value, for the target of `data`."""
