"""Rankings of the actions: a leaf takes the first one that is available.

The search treats each candidate ranking as one action. If all actions are always available, there
is one candidate for each supported action, and the search is over the actions themselves.
"""

import numpy as np

from balancing._arrays import Floats, Integers
from balancing.learning.tree.nodes import Leaf, select_available
from balancing.learning.tree.scores import ScoreTable

type Ranking = tuple[int, ...]


def rank_actions(table: ScoreTable) -> Ranking:
    """Sort the actions by their mean advantage where available, with unsupported ones last."""
    mask = np.ones(table.scores.shape, bool) if table.available is None else table.available
    advantages = table.scores - table.scores.mean(axis=1, where=mask, keepdims=True)
    totals = table.weights @ (mask & (mask.sum(axis=1, keepdims=True) > 1))
    means = np.full(len(totals), -np.inf)
    np.divide(table.weights @ (advantages * mask), totals, out=means, where=totals > 0)
    return tuple(np.lexsort([-means, ~table.is_supported]).tolist())


def _promote_actions(ranking: Ranking, *actions: int) -> Ranking:
    return tuple(dict.fromkeys([*actions, *ranking]))


def list_rankings(table: ScoreTable, has_budget: bool) -> list[Ranking]:
    """Return the overall ranking with each supported action first and, with a mask, second."""
    overall, actions = rank_actions(table), np.flatnonzero(table.is_supported).tolist()
    rankings = [_promote_actions(overall, action) for action in actions]
    if table.available is not None:
        rankings += [_promote_actions(overall, overall[0], action) for action in actions]
        if has_budget:
            costs = table.weights @ table.costs
            cheapest = tuple(sorted(overall, key=lambda k: (not table.is_supported[k], costs[k])))
            rankings += [_promote_actions(cheapest, action) for action in actions]
    return list(dict.fromkeys(rankings))


def _select_actions(table: ScoreTable, ranking: Ranking) -> Integers:
    if table.available is None:
        return np.full(len(table.weights), ranking[0])
    return select_available(ranking, table.available)


def evaluate_rankings(table: ScoreTable, rankings: list[Ranking]) -> tuple[Floats, Floats]:
    """Return the weighted score and the weighted cost of each ranking on each row."""
    actions = np.column_stack([_select_actions(table, ranking) for ranking in rankings])
    scores, weights = np.take_along_axis(table.scores, actions, axis=1), table.weights[:, None]
    return weights * scores, weights * np.take_along_axis(table.costs, actions, axis=1)


def build_leaf(table: ScoreTable, ranking: Ranking, has_budget: bool) -> tuple[Leaf, float]:
    """Return the leaf of the rows `table`, and its cost.

    An order by the leaf's own scores replaces `ranking` if it is no worse and, under a budget, no
    more expensive.
    """
    local_ranking = rank_actions(table)
    candidates = [_promote_actions(local_ranking, ranking[0]), ranking]
    if table.available is not None:
        candidates.append(local_ranking)
    scores, costs = (each.sum(axis=0) for each in evaluate_rankings(table, candidates))
    best = int(np.where(has_budget & (costs > costs[1]), -np.inf, scores).argmax())
    positions = np.argsort(candidates[best])[_select_actions(table, candidates[best])]
    leaf = Leaf(candidates[best], min(float(table.weights.sum()), 1.0), int(positions.max()) + 1)
    return leaf, float(costs[best])
