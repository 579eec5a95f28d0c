"""`PolicyTree.fit_scores` against an enumeration of all trees."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest

import balancing as bl


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def list_masks(contexts):
    """Return the rows that each possible split sends left."""
    masks = []
    for _, column in contexts.items():
        if column.dtype.kind == "f":
            below = [column <= value for value in column.dropna().unique()]
            masks += below + [mask | column.isna() for mask in below if column.hasnans]
        else:
            filled = column.fillna("")
            levels = filled.unique()
            subsets = (s for size in range(len(levels)) for s in combinations(levels[1:], size))
            masks += [filled.isin(subset) for subset in subsets]
    return [mask.to_numpy() for mask in masks]


def enumerate_trees(masks, rows, scores, costs, depth, min_leaf):
    """Return the (score, cost) sums of every tree on the mask `rows`."""
    outcomes = [np.column_stack([scores[rows].sum(axis=0), rows.sum() * costs])]
    for mask in masks if depth else ():
        if min((rows & mask).sum(), (rows & ~mask).sum()) >= min_leaf:
            left, right = (
                enumerate_trees(masks, rows & side, scores, costs, depth - 1, min_leaf)
                for side in (mask, ~mask)
            )
            outcomes.append((left[:, None] + right).reshape(-1, 2))
    return np.vstack(outcomes)


def draw_problem(seed):
    rng = np.random.default_rng(seed)
    row_count, action_count = rng.integers(8, 25), rng.integers(2, 4)
    contexts = pd.DataFrame(
        {
            "number": rng.normal(size=row_count).round(1),
            "gaps": rng.choice([0, 1, 2.5, np.nan], row_count),
            "text": rng.choice(["a", "b", "c", None], row_count),
        }
    )
    shape = row_count, action_count
    scores = rng.normal(size=shape) if seed % 2 else rng.integers(3, size=shape).astype(float)
    return contexts, scores, int(rng.choice([1, 1, 3, 5])), rng


@pytest.mark.parametrize(("seed", "depth"), list(product(range(20), [1, 2])))
def test_tree_equals_brute_force_with_and_without_budget(seed, depth):
    contexts, scores, min_leaf, rng = draw_problem(seed)
    rows, costs = np.arange(len(scores)), np.append(0, rng.random(scores.shape[1] - 1))
    outcomes = enumerate_trees(list_masks(contexts), rows >= 0, scores, costs, depth, min_leaf)
    tree = bl.PolicyTree(depth, min_leaf).fit_scores(contexts, scores)
    assert scores[rows, tree.predict(contexts)].sum() == pytest.approx(outcomes[:, 0].max())
    for budget in (0, 0.05, 0.15):
        tree = bl.PolicyTree(depth, min_leaf, costs, budget).fit_scores(contexts, scores + costs)
        actions = tree.predict(contexts)
        expected = outcomes[outcomes[:, 1] <= budget * len(rows), 0].max()
        assert scores[rows, actions].sum() == pytest.approx(expected)
        assert tree.mean_cost_ == pytest.approx(costs[actions].mean())
        assert (tree.mean_cost_ <= budget, tree.optimality_gap_) == (True, 0)


def test_gap_bounds_the_loss_of_a_truncated_search(monkeypatch):
    gaps = []
    for seed in range(1, 12, 2):
        contexts, scores, _, _ = draw_problem(seed)
        tree, means = bl.PolicyTree(costs={1: 0.5}, budget=0.08), []
        for root_count in (1000, 0):
            monkeypatch.setattr("balancing.learning.tree.budget.MAX_ROOT_COUNT", root_count)
            probabilities = tree.fit_scores(contexts, scores).predict_proba(contexts)
            means.append((probabilities * scores).sum(axis=1).mean() - tree.mean_cost_)
        assert means[0] - means[1] <= tree.optimality_gap_ + 1e-9
        gaps.append(means[0] - means[1])
    assert max(gaps) > 0


@pytest.mark.parametrize("budget", [None, 0.1])
def test_deeper_trees_are_no_worse(budget, rng):
    contexts, scores = rng.integers(8, size=(200, 3)), rng.normal(size=(200, 3))
    sums = []
    for depth in (1, 2, 3, 4):
        tree = bl.PolicyTree(depth, 1, [0, 0.2, 0.3], budget).fit_scores(contexts, scores)
        sums.append((tree.predict_proba(contexts) * (scores - [0, 0.2, 0.3])).sum())
        assert tree.mean_cost_ <= (budget or 1)
    assert np.diff(sums).min() >= 0
    assert sums[3] > sums[1]


def test_interaction_without_main_effects_is_found_on_binned_contexts(rng):
    contexts = rng.normal(size=(3000, 12))
    expected = (contexts[:, 3] > 0) ^ (contexts[:, 9] > 0)
    tree = bl.PolicyTree(max_bins=16).fit_scores(contexts, np.eye(2)[expected.astype(int)])
    assert np.mean(tree.predict(contexts) == expected) > 0.96


def test_best_subset_of_many_levels_is_found(rng):
    levels, effects = rng.integers(40, size=2000), rng.normal(size=(40, 3))
    contexts, scores = pd.DataFrame({"shop": [f"shop {i}" for i in levels]}), effects[levels]
    tree = bl.PolicyTree(1, 1).fit_scores(contexts, scores)
    expected = max(scores[:, pair].max(axis=1).sum() for pair in combinations(range(3), 2))
    assert (tree.predict_proba(contexts) * scores).sum() == pytest.approx(expected)


def test_weights_equal_repeated_rows():
    contexts, scores, _, rng = draw_problem(3)
    weights = rng.integers(4, size=len(scores))
    rows = np.arange(len(scores)).repeat(weights)
    weighted = bl.PolicyTree(2, 1).fit_scores(contexts, scores, sample_weight=weights)
    repeated = bl.PolicyTree(2, 1).fit_scores(contexts.iloc[rows], scores[rows])
    assert weighted.format_rules() == repeated.format_rules()


def test_ties_give_the_smallest_tree(rng):
    contexts = rng.normal(size=(100, 3))
    scores = rng.normal(size=(100, 1)) + np.array([0, 0.1, 0.1])
    assert bl.PolicyTree(3).fit_scores(contexts, scores).format_rules() == [
        "always: 1 (100.0% of rows)"
    ]
