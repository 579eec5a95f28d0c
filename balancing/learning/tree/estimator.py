"""`PolicyTree` as a scikit-learn estimator."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from balancing._arrays import Floats
from balancing._validation import validate_number
from balancing.data.costs import build_cost_matrix
from balancing.data.labels import to_label_array
from balancing.data.locator import RowLocator
from balancing.data.log import Log
from balancing.data.validators import validate_contexts
from balancing.errors import InputError
from balancing.learning.base import PolicyLearner
from balancing.learning.inputs import align_available
from balancing.learning.tree.fitting import (
    MAX_BINS,
    MAX_DEPTH,
    TreeOptions,
    fit_tree,
    validate_size,
)
from balancing.learning.tree.nodes import (
    LevelTest,
    find_leaf_indices,
    iterate_leaves,
    predict_actions,
)
from balancing.learning.tree.record import TreeCodec, get_field, get_number
from balancing.learning.tree.rules import format_tree_rules
from balancing.learning.tree.scores import ScoreTable, compute_log_scores, convert_scores


class PolicyTree(PolicyLearner):
    """A shallow decision tree that maximises the sum of doubly robust scores.

    Up to depth 2 the tree is optimal among the candidate splits. In a deeper tree, each split is
    the root of the optimal tree of depth 2 on its rows. A fitted tree prints as rules.

    On a small log the scores are shrunk towards the reward model, and without a budget each split
    must gain one standard error. `fit_scores` applies neither adjustment.

    Parameters
    ----------
    max_depth : int, default 2
        From 1 to 6.
    min_samples_leaf : int, optional
        The minimum number of training decisions in a leaf. If None, 2% of them.
    costs : mapping, sequence of length K or table of shape (n, K), optional
        The cost of each action in units of the reward; 0 for a label that a mapping omits. A cost
        by row is an array or a column's name. The tree optimises the reward net of costs. If None,
        the costs of the log's metric.
    budget : float, optional
        The maximum mean cost per decision on the training rows. It requires costs.
    max_bins : int, optional
        A numeric context with more distinct values is split only at this many quantiles. If None,
        32 to 256, decreasing with the number of contexts and actions.
    random_state : int, default 0
        The seed of the reward and propensity models.

    Attributes
    ----------
    classes_ : ndarray of shape (K,)
        The actions.
    tree_ : Leaf or Split
        The root node.
    mean_cost_ : float
        The mean cost per decision on the training rows.
    optimality_gap_ : float
        A bound on how much more mean score a tree of depth at most 2 could have within `budget`.
        It is 0 unless the search under a budget stopped at its limit.
    """

    def __init__(
        self,
        max_depth: int = 2,
        min_samples_leaf: int | None = None,
        costs: Any = None,
        budget: float | None = None,
        *,
        max_bins: int | None = None,
        random_state: int = 0,
    ):
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.costs = costs
        self.budget = budget
        self.max_bins = max_bins
        self.random_state = random_state

    def fit_scores(
        self, contexts: Any, scores: Any, *, sample_weight: Any = None, available: Any = None
    ) -> Self:
        """Fit the tree that maximises the sum of `scores`, less any `costs`.

        Parameters
        ----------
        contexts : array-like, sparse matrix or DataFrame of shape (n, d)
        scores : array-like or DataFrame of shape (n, K)
            The value of each action on each row. The actions are 0 to K - 1, or the columns.
        sample_weight : array-like of shape (n,), optional
            The weight of each row in the sum.
        available : array-like or DataFrame of shape (n, K), optional
            The mask of the actions that may be taken, in the order of `scores` or by name.

        Returns
        -------
        self
        """
        options = self._validate_options(has_log_costs=False)
        contexts = validate_contexts(contexts, RowLocator())
        table, action_space = convert_scores(contexts, scores, self.costs, sample_weight, available)
        validate_size(contexts.shape, len(action_space), self.max_depth)
        self.record_contexts(contexts)
        self.classes_, self.action_space_ = to_label_array(action_space.labels), action_space
        self.requires_availability_ = table.available is not None and not table.available.all()
        self._fit_table(table, options)
        return self

    def _fit_log(self, log: Log) -> None:
        options = self._validate_options(bool(log.metric.costs))
        validate_size(log.contexts.shape, len(log.labels), self.max_depth)
        table = compute_log_scores(log, build_cost_matrix(log, self.costs), self.random_state)
        self._fit_table(table, options)

    def _fit_table(self, table: ScoreTable, options: TreeOptions) -> None:
        self.tree_, self.mean_cost_, self.optimality_gap_ = fit_tree(table, options)

    def _validate_options(self, has_log_costs: bool) -> TreeOptions:
        self.__dict__.pop("tree_", None)  # a failed fit leaves the estimator unfitted
        optional_integer: dict[str, Any] = {"integer": True, "allow_none": True}
        validate_number("max_depth", self.max_depth, minimum=1, maximum=MAX_DEPTH, integer=True)
        validate_number("min_samples_leaf", self.min_samples_leaf, minimum=1, **optional_integer)
        validate_number(
            "max_bins", self.max_bins, minimum=2, maximum=4 * MAX_BINS, **optional_integer
        )
        validate_number("random_state", self.random_state, minimum=0, integer=True)
        validate_number("budget", self.budget, allow_none=True)
        if self.budget is not None and self.costs is None and not has_log_costs:
            raise InputError(
                f"budget is {self.budget!r}, but costs is None. Pass costs, a dict from action to "
                "cost, or omit budget."
            )
        return TreeOptions(self.max_depth, self.min_samples_leaf, self.max_bins, self.budget)

    def predict(self, contexts: Any, available: Any = None) -> np.ndarray:
        """Select the first available action of each row's leaf.

        Parameters
        ----------
        contexts : array-like, sparse matrix or DataFrame of shape (n, d)
            An unseen level, or a missing value where training had none, follows the larger child.
        available : array-like or DataFrame of shape (n, K), optional
            The mask of the actions that may be taken, in the order of `classes_` or by name.

        Returns
        -------
        ndarray of shape (n,)
            Elements of `classes_`.
        """
        indices = self._predict_indices(contexts, available)
        return self.classes_[indices]

    def predict_proba(self, contexts: Any, available: Any = None) -> Floats:
        """Return the actions of `predict` as probabilities.

        Parameters
        ----------
        contexts, available
            As for `predict`.

        Returns
        -------
        ndarray of shape (n, K)
            1 at the selected element of `classes_`, and 0 elsewhere.
        """
        indices = self._predict_indices(contexts, available)
        return (indices[:, None] == np.arange(len(self.classes_))).astype(float)

    def _predict_indices(self, contexts: Any, available: Any) -> np.ndarray:
        contexts = self._prepare_contexts(contexts, available)
        if available is not None:
            available = align_available(available, self.action_space_, contexts)
        return predict_actions(self.tree_, contexts, self.context_names_, available)

    def find_leaves(self, contexts: Any) -> np.ndarray:
        """Return the index of each row's leaf, in the order of `format_rules`."""
        check_is_fitted(self)
        contexts = self._convert_contexts(contexts)
        return find_leaf_indices(self.tree_, contexts, self.context_names_)

    def format_rules(self) -> list[str]:
        """Describe the tree in the names and units of the contexts.

        Returns
        -------
        list of str
            For each leaf, its conditions, its action and its share of the training rows.
        """
        check_is_fitted(self)
        return format_tree_rules(self.tree_, self.context_names_, self.classes_.tolist())

    def get_context_levels(self) -> dict[str, list[Hashable] | None]:
        """Return the known levels of each context that a split tests, or None if it is numeric."""
        levels: dict[str, list[Hashable] | None] = {}
        for split in (split for _, path in iterate_leaves(self.tree_) for split, _ in path):
            name, test = self.context_names_[split.column], split.test
            known = levels.setdefault(name, None) or []
            if isinstance(test, LevelTest):
                merged = dict.fromkeys([*known, *test.levels, *test.other_levels])
                levels[name] = [level for level in merged if level is not None]
        return levels

    def to_record(self) -> dict[str, Any]:
        """Return the fitted tree as JSON values. `restore_record` does not read "rules"."""
        return {
            "rules": self.format_rules(),
            "tree": self._build_codec().encode_node(self.tree_),
            "mean_cost": self.mean_cost_,
            "optimality_gap": self.optimality_gap_,
        }

    def restore_record(self, record: dict[str, Any]) -> None:
        """Set the state that `to_record` returned, or raise `InputError` if it is malformed."""
        self.mean_cost_ = get_number(record, "mean_cost")
        self.optimality_gap_ = get_number(record, "optimality_gap", minimum=0)
        self.tree_ = self._build_codec().decode_node(get_field(record, "tree"), MAX_DEPTH)
        # A leaf with a second action needs the mask, also in a file without that field.
        self.requires_availability_ |= any(
            leaf.used_count > 1 for leaf, _ in iterate_leaves(self.tree_)
        )

    def _build_codec(self) -> TreeCodec:
        return TreeCodec(self.context_names_, self.classes_.tolist())

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        rules = self.format_rules() if self.__sklearn_is_fitted__() else []
        return "\n  ".join([super().__repr__(N_CHAR_MAX), *rules])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "tree_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags
