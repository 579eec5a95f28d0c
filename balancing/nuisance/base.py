"""The protocols of the nuisance models, and their predictions."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from balancing._arrays import Floats, Integers
from balancing.data.blocks import BlockCollection
from balancing.data.encoded_block import EncodedBlock

MIN_RELATIVE_PROPENSITY = 0.01  # times the action's share: the floor of an estimated propensity


class RewardModel(Protocol):
    def predict_rewards(self, block: EncodedBlock) -> Floats:
        """Return the (n, K) expected rewards, from a fit that excludes each row's fold."""


class PropensityModel(Protocol):
    def predict_propensities(self, block: EncodedBlock) -> Floats:
        """Return the logging policy's probability of each row's logged action."""


class LearnedMoments(Protocol):
    """Functions that a reward model learned: hidden units, and each action's terms."""

    @property
    def unit_count(self) -> int: ...

    @property
    def term_count(self) -> int:
        """The largest number for one action."""

    def compute_units(self, block: EncodedBlock) -> Floats:
        """Return an (n, units) matrix."""

    def build_inputs(self, block: EncodedBlock) -> Floats:
        """Return the (inputs, n) matrix that `compute_terms` reads."""

    def compute_terms(self, inputs: Floats, action: int) -> Floats:
        """Return the action's (terms, n) matrix, which may have no rows."""


class NuisanceSpec(NamedTuple):
    """The models that an estimator requires, as the user's arguments. None: no such model."""

    reward_model: Any = None
    propensity_model: Any = None
    folds: int = 3
    random_state: int = 0
    policy_as_feature: bool = False  # whether a user's reward model gets π after encoded features
    # The population, if it is not the log: one action's rows, or the overlap of two actions.
    group: tuple[int, ...] = ()


class Predictions(NamedTuple):
    """The nuisance models on one block."""

    rewards: Floats | None  # a column for each of `EncodedBlock.full_policy`
    propensities: Floats | None  # (n,)
    # On a population other than the log: each row's weight h in it, and E[h | context]. Both are
    # up to a factor until a target is bound.
    population: Floats | None = None
    memberships: Floats | None = None

    def apply_memberships(self, values: Floats) -> Floats:
        """Turn each row's probabilities under a policy into densities of the target."""
        return values if self.memberships is None else (values.T * self.memberships).T

    def compute_ratios(self, block: EncodedBlock, min_propensity: float = 1e-100) -> Floats:
        """Return the importance ratios: the target's density over the logging policy's."""
        assert self.propensities is not None
        densities = self.apply_memberships(block.select_logged(block.policy))
        return densities / np.maximum(self.propensities, min_propensity)


class ModelLoss(NamedTuple):
    model: str  # "reward" (mean squared error) or "propensity" (log loss)
    learner: str
    loss: float
    weight: float = float("nan")  # in the stack


class PropensitySample(NamedTuple):
    """The input of the overlap check where logged propensities do not settle it."""

    indices: Integers  # into `EvaluationData.sample`
    actions: Integers  # that were modelled
    propensities: Floats  # (n, actions)


@dataclass(frozen=True, eq=False)
class NuisancePredictions:
    """What stage 2 returns. A lazy log computes `blocks` on each pass and stores none."""

    blocks: BlockCollection[Predictions]
    sample: Predictions  # on `EvaluationData.sample`
    has_known_propensities: bool  # logged or passed as an array, not modelled
    learned_moments: LearnedMoments | None
    propensity_sample: PropensitySample | None
    losses: list[ModelLoss]
    propensity_model: PropensityModel | None  # unless the propensities are known
    # Whether the memberships are estimated although the propensities are known. A row has only its
    # own action's propensity, which with a third action does not give the group's.
    has_separate_memberships: bool = False
    group: tuple[int, ...] = ()  # that of the `NuisanceSpec`
