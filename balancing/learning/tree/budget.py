"""The search under a limit on the total cost.

For any multiplier λ ≥ 0, the best tree for scores − λ·costs bounds the scores of every feasible
tree with the same root. A few multipliers give a feasible tree and a bound for each root. The roots
are then solved exactly in descending order of their bounds, until no other root can do better.
"""

from typing import NamedTuple

import numpy as np

from balancing._arrays import Floats, Integers
from balancing.learning.tree.search import (
    Branch,
    Plan,
    SearchSpace,
    compute_root_values,
    find_tree,
)

MAX_MULTIPLIER_COUNT = 12
MAX_ROOT_COUNT = 500


class BudgetProblem(NamedTuple):
    scores: Floats  # (n, K), multiplied by the row weights
    costs: Floats  # likewise
    limit: float  # on the sum of the costs. At least one column of `costs` meets it


class Candidate(NamedTuple):
    plan: Plan
    value: float  # the sum of the scores, less the split penalties
    cost: float


class _Frontier(NamedTuple):
    """The undominated trees of depth at most 1, in ascending order of cost and of value."""

    values: Floats
    costs: Floats
    plans: Integers  # (trees, 3): the split or -1, the left action and the right action

    def get_plan(self, index: int) -> Plan:
        split, left, right = self.plans[index].tolist()
        return left if split < 0 else Branch(split, left, right)


def find_budgeted_tree(
    space: SearchSpace, problem: BudgetProblem, depth: int
) -> tuple[Plan, float]:
    """Return a feasible tree, and a bound on how far a feasible tree of depth ≤ 2 can exceed it."""
    frontier = _compute_frontier(space, problem, 0.0, np.inf if depth == 1 else -np.inf)
    index = int(np.searchsorted(frontier.costs, problem.limit, side="right")) - 1
    best = _evaluate_plan(space, problem, frontier.get_plan(max(index, 0)))
    if depth == 1:
        return best.plan, 0.0
    best, relaxations = _search_multipliers(space, problem, 2, best)
    multipliers, all_bounds = list(relaxations), np.array(list(relaxations.values()))
    bounds = all_bounds.min(axis=0)
    roots = np.argsort(-bounds, kind="stable").tolist()
    for root in roots[:MAX_ROOT_COUNT]:
        if bounds[root] <= best.value:
            break
        multiplier = multipliers[all_bounds[:, root].argmin()]
        best = _solve_root(space, problem, root, multiplier, bounds[root] - best.value, best)
    if depth > 2:
        best = _search_multipliers(space, problem, depth, best)[0]
    return best.plan, float((bounds[roots[MAX_ROOT_COUNT:]] - best.value).max(initial=0.0))


def _count_splits(plan: Plan) -> int:
    return 0 if isinstance(plan, int) else 1 + _count_splits(plan.left) + _count_splits(plan.right)


def _evaluate_plan(space: SearchSpace, problem: BudgetProblem, plan: Plan) -> Candidate:
    value = space.sum_plan(plan, problem.scores) - space.split_penalty * _count_splits(plan)
    return Candidate(plan, value, space.sum_plan(plan, problem.costs))


def _search_multipliers(
    space: SearchSpace, problem: BudgetProblem, depth: int, best: Candidate
) -> tuple[Candidate, dict[float, Floats]]:
    """Return the best feasible tree found, and the bound of each root by multiplier.

    Each multiplier is the slope between the last feasible tree and the last infeasible one.
    """
    feasible, infeasible, multiplier = best, None, 0.0
    bounds: dict[float, Floats] = {}
    while multiplier not in bounds and len(bounds) < MAX_MULTIPLIER_COUNT:
        relaxed = problem.scores - multiplier * problem.costs
        root_values = compute_root_values(space, relaxed)
        bounds[multiplier] = root_values + multiplier * problem.limit
        candidate = _evaluate_plan(space, problem, find_tree(space, relaxed, depth, root_values))
        if candidate.cost > problem.limit:
            infeasible = candidate
        else:
            feasible, best = candidate, max(best, candidate, key=lambda each: each.value)
        if infeasible is None or infeasible.cost <= feasible.cost:
            break
        multiplier = max(
            0.0, (infeasible.value - feasible.value) / (infeasible.cost - feasible.cost)
        )
    return best, bounds


def _solve_root(
    space: SearchSpace,
    problem: BudgetProblem,
    root: int,
    multiplier: float,
    slack: float,
    best: Candidate,
) -> Candidate:
    """Return the optimal feasible tree of depth 2 with `root`, or `best` if that is no worse."""
    left, right = (
        _compute_frontier(child, problem, multiplier, slack) for child in space.partition_rows(root)
    )
    partners = np.searchsorted(right.costs, problem.limit - left.costs, side="right") - 1
    values = np.where(partners >= 0, left.values + right.values[partners], -np.inf)
    index = int(values.argmax())
    if (value := values[index] - space.split_penalty) <= best.value:
        return best
    plan = Branch(root, left.get_plan(index), right.get_plan(partners[index]))
    return Candidate(plan, value, left.costs[index] + right.costs[partners[index]])


def _compute_frontier(
    space: SearchSpace, problem: BudgetProblem, multiplier: float, slack: float
) -> _Frontier:
    """Enumerate all leaves, and the splits whose relaxed sum is within `slack` of the best."""
    splits, left_scores, right_scores = space.sum_children(problem.scores)
    _, left_costs, right_costs = space.sum_children(problem.costs)
    left, right = left_scores - multiplier * left_costs, right_scores - multiplier * right_costs
    optimistic = left + right.max(axis=1, keepdims=True)
    cutoff = optimistic.max() - slack if len(splits) else 0.0
    indices, first = np.nonzero(optimistic >= cutoff)
    pairs, second = np.nonzero(left[indices, first, None] + right[indices] >= cutoff)
    indices, first = indices[pairs], first[pairs]
    split_values = left_scores[indices, first] + right_scores[indices, second] - space.split_penalty
    split_costs = left_costs[indices, first] + right_costs[indices, second]
    values = np.append(problem.scores[space.rows].sum(axis=0), split_values)
    costs = np.append(problem.costs[space.rows].sum(axis=0), split_costs)
    leaves = [(-1, action, action) for action in range(problem.scores.shape[1])]
    plans = np.vstack([leaves, np.column_stack([splits[indices], first, second])])
    order = np.argsort(costs, kind="stable")
    records = np.maximum.accumulate(values[order])
    order = order[np.append(True, records[1:] > records[:-1])]
    return _Frontier(values[order], costs[order], plans[order])
