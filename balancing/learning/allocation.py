"""The allocation that maximises the total score at each budget: a multiple-choice knapsack.

Its linear relaxation is solved greedily. Each row moves along the upper concave envelope of its
actions' (cost, score) points, and the moves of all rows are made in order of score per cost.
"""

from dataclasses import dataclass

import numpy as np

from balancing._arrays import Floats, Integers


@dataclass(frozen=True, eq=False)
class AllocationPath:
    shape: tuple[int, int]
    control: int
    # By move: a row changes from one action to another while the spending is in a range.
    rows: Integers
    sources: Integers
    destinations: Integers
    starts: Floats
    ends: Floats

    def compute_policy(self, budget: float) -> Floats:
        """Return the (n, K) probabilities that spend at most `budget`."""
        shares = ((budget - self.starts) / np.maximum(self.ends - self.starts, 1e-300)).clip(0, 1)
        shares[budget >= self.ends] = 1
        policy = np.zeros(self.shape)
        policy[:, self.control] = 1
        np.add.at(policy, (self.rows, self.destinations), shares)
        np.subtract.at(policy, (self.rows, self.sources), shares)
        return policy.clip(0)


def build_allocation_path(
    scores: Floats, costs: Floats, control: int, shares: Floats
) -> AllocationPath:
    """`costs` is 0 for `control`, and `shares` is each row's weight in the mean cost."""
    rows, current = np.arange(len(scores)), np.full(len(scores), control)
    limits, moves = np.full(len(scores), np.inf), []
    while rows.size:
        gains = scores[rows] - scores[rows, current, None]
        extra_costs = costs[rows] - costs[rows, current, None]
        is_better = (gains > 0) & (extra_costs >= 0)
        ratios = np.where(is_better, gains, 0) / np.maximum(extra_costs, 1e-150)
        best = ratios.argmax(axis=1)
        indices = np.flatnonzero(ratios.max(axis=1) > 0)
        rows, sources, current = rows[indices], current[indices], best[indices]
        limits = np.minimum(limits[indices], ratios[indices, current])  # despite rounding
        moves.append((rows, sources, current, limits, shares[rows] * extra_costs[indices, current]))
    rows, sources, destinations, priorities, spending = map(
        np.concatenate, zip(*moves, strict=True)
    )
    groups = np.unique(-priorities, return_inverse=True)[1]  # tied moves are made together
    edges = np.append(0, np.bincount(groups, spending).cumsum())
    return AllocationPath(
        scores.shape, control, rows, sources, destinations, edges[groups], edges[groups + 1]
    )
