"""What a solver proposes to the certificate."""

from dataclasses import dataclass

from balancing._arrays import Floats
from balancing.qp.canonical import Dual
from balancing.qp.moment_block import MomentBlock


@dataclass(frozen=True, eq=False)
class Candidate:
    """Uncertified weights, with the solver's multipliers if it has any."""

    weights: Floats
    dual: Dual | None = None
    trace: Floats | None = None
    iterates: Floats | None = None
    blocks: list[MomentBlock] | None = None  # the problem's blocks, with their cached products
    iterations: int | None = None  # including those of the solver's earlier candidates
