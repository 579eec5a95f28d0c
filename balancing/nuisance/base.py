"""The protocols of the nuisance models, and their predictions."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from balancing._arrays import Floats, Integers
from balancing.data.blocks import BlockCollection
from balancing.data.encoded_block import EncodedBlock

MIN_RELATIVE_PROPENSITY = 0.01  # times the action's share: the floor of a user's classifier


def select_eligible_rows(block: EncodedBlock, action: int) -> Any:
    """Return an index of the rows on which `action` is available."""
    return slice(None) if block.available is None else block.available[:, action]


class RewardModel(Protocol):
    def predict_rewards(self, block: EncodedBlock) -> Floats:
        """Return the (n, K) expected rewards, from a fit that excludes each row's fold."""


class PropensityModel(Protocol):
    def predict_propensities(self, block: EncodedBlock) -> Floats:
        """Return the logging policy's probability of each row's logged action."""


class LearnedMoments(Protocol):
    """Functions of the contexts that a reward model selected for each action."""

    @property
    def moment_count(self) -> int:
        """The largest number for one action."""

    def build_inputs(self, block: EncodedBlock) -> Floats:
        """Return the (inputs, n) matrix that `compute_moments` reads."""

    def compute_moments(self, inputs: Floats, action: int) -> Floats:
        """Return the action's (moments, n) matrix, which may have no rows."""


class NuisanceSpec(NamedTuple):
    """The models that an estimator requires, as the user's arguments. None: no such model."""

    reward_model: Any = None
    propensity_model: Any = None
    folds: int = 3
    random_state: int = 0
    policy_as_feature: bool = False  # whether a user's reward model gets π after encoded features


class Predictions(NamedTuple):
    """The nuisance models on one block."""

    rewards: Floats | None  # a column for each of `EncodedBlock.full_policy`
    propensities: Floats | None  # (n,)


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
