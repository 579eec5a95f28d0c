"""Every pair of features is refused by name, or each meets its invariances beside the other.

A feature joins by one entry in `FEATURES`: how to switch it on, and which rewritten inputs must
give the same figures.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import permutations
from typing import NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression

import balancing as bl
from balancing.constraints import ExactBalance

ROW_COUNT, ITEM_COUNT = 480, 12
TARGETS = ("all", "treated", "control", "overlap")
pytestmark = pytest.mark.usefixtures("short_training")


@dataclass(frozen=True)
class Setup:
    frame: pd.DataFrame
    columns: dict = field(default_factory=dict)  # by argument of `Log`
    options: dict = field(default_factory=dict)  # of `evaluate` and `estimate_effect`
    contexts: tuple = ("x0", "x1", "region")
    items: pd.DataFrame | None = None
    effect: tuple | None = None
    is_lazy: bool = False
    rewards: str | list = "reward"
    filter_region: str | None = None
    subtracts_policies: bool = False
    sign: int = 1

    def with_columns(self, **columns):
        merged = {name: value for name, value in (self.columns | columns).items() if value}
        return replace(self, columns=merged)

    def with_options(self, **options):
        return replace(self, options=self.options | options)

    def with_values(self, **values):
        return replace(self, frame=self.frame.assign(**values))

    def repeat_rows(self, repeats):
        return replace(
            self, frame=self.frame.loc[self.frame.index.repeat(repeats)].reset_index(drop=True)
        )


def simulate_setup(names, seed=0):
    """Draw a confounded log with every optional column. `names` decide its logging policy."""
    rng, has_items = np.random.default_rng(seed), "items" in names
    frame = pd.DataFrame(rng.uniform(-1, 1, (ROW_COUNT, 2)), columns=["x0", "x1"])
    frame["region"], frame["logger"] = (
        rng.choice([*"ew"], ROW_COUNT),
        rng.choice([*"ab"], ROW_COUNT),
    )
    frame["row"], frame["cluster"] = frame.index, frame.index // 3
    frame["weight"], frame["count"] = rng.integers(1, 3, (2, ROW_COUNT))
    frame["variance"] = 0.09 * (frame["count"] > 1)
    is_allowed = (frame["x0"] > -0.7) | ("available" not in names)
    share = expit(0.6 * frame["x1"] + 0.5 * (frame["logger"] == "a") - 0.2) * is_allowed
    frame["action"] = (rng.random(ROW_COUNT) < share).astype(int)
    frame["p"] = share.where(frame["action"] == 1, 1 - share)
    if has_items:  # the first two actions stay frequent
        frame["action"] = frame["action"].mask(frame.index % 2 == 0, frame.index // 2 % 10 + 2)
    for action in range(ITEM_COUNT if has_items else 2):
        frame[f"can_{action}"] = is_allowed | (action != 1)
    frame["seen"], frame["sessions"] = rng.random(ROW_COUNT) < 0.85, rng.integers(1, 3, ROW_COUNT)
    frame["reward"] = rng.normal(frame["x1"] + (frame["action"] == 1) * (1 + frame["x0"]), 0.5)
    setup = Setup(frame, {} if has_items else {"propensities": "p"})
    for name in names:
        setup = FEATURES[name].activate(setup)
    return setup


def choose_action(contexts):
    return (contexts["x0"] > 0).astype(int).to_numpy()


@cache
def build_estimator(name, action_count):
    """Only "default" fits models. Exact balance makes "exact" independent of λ and of the units."""
    if name != "sndr":
        constraints = [ExactBalance()] if action_count == 2 else []
        arguments = {} if name == "default" else {"reward_model": None, "constraints": constraints}
        return bl.FCB(solver="newton", **arguments)
    inputs = pd.DataFrame(np.random.default_rng(1).normal(size=(24, 2)), columns=["x0", "x1"])
    rewards = LinearRegression().fit(inputs, np.outer(inputs["x1"], np.arange(action_count) % 2))
    actions = DummyClassifier().fit(inputs, np.arange(24) % action_count)
    return bl.SNDR(
        FrozenEstimator(rewards), "logged" if action_count == 2 else FrozenEstimator(actions)
    )


def build_log(setup):
    frame = dd.from_pandas(setup.frame, npartitions=2) if setup.is_lazy else setup.frame
    columns = {argument: frame[names] for argument, names in setup.columns.items()}
    if "reward_variances" in columns and isinstance(setup.rewards, list):
        columns["reward_variances"] = dict.fromkeys(setup.rewards, columns["reward_variances"])
        columns["reward_variances"] = pd.DataFrame(columns["reward_variances"])
    contexts = frame[list(setup.contexts)]
    log = bl.Log(
        contexts, frame["action"], frame[setup.rewards], action_features=setup.items, **columns
    )
    if setup.filter_region:
        log = log.take((frame["region"] == setup.filter_region).to_numpy())
    return log


def compute_figures(setup, estimator_name):
    """Return the value, the standard error, the interval's half-length and the gain."""
    log = build_log(setup)
    options = setup.options | {"estimator": build_estimator(estimator_name, len(log.labels))}

    if "metric" in options and estimator_name == "sndr":  # frozen predictions are of one metric
        options["estimator"] = bl.SNIPS(options["estimator"].propensity_model)

    def select(result):
        return result.segment_results["e"] if options.get("by") else result

    if setup.subtracts_policies:
        first, second = (select(bl.evaluate(log, f"always:{k}", **options)) for k in (1, 0))
        estimate = gain = first.minus(second)
    elif setup.effect:
        *actions, target = setup.effect
        target = options.pop("population", target)
        estimate = gain = select(bl.estimate_effect(log, *actions, target, **options))
    else:
        estimate = select(bl.evaluate(log, choose_action, **options))
        gain = estimate.gain
    return {
        "value": setup.sign * estimate.value,
        "gain": setup.sign * gain.value,
        "standard_error": estimate.standard_error,
        "length": np.ptp(estimate.interval),
    }


VALUES = ("value", "gain")
ERRORS = (*VALUES, "standard_error")
FIGURES = (*ERRORS, "length")


class Invariance(NamedTuple):
    rewrite: Callable
    figures: dict  # by estimator: those that must not change
    values_only_with: tuple = ()  # features beside which the rewritten log has other units
    not_pooled: bool = False  # the pooled program's penalty depends on the number of rows


class Feature(NamedTuple):
    activate: Callable
    invariances: list
    is_fitted: bool = False  # whether its weights depend on the folds of a model


def expand_weights(setup):
    return setup.repeat_rows(setup.frame["weight"]).with_columns(sample_weight=None)


def expand_counts(setup):
    """A row with count 2 becomes two decisions, one standard deviation from its mean."""
    expanded = setup.repeat_rows(setup.frame["count"])
    deviations = np.sqrt(expanded.frame["variance"])
    signs = np.concatenate([[1, -1][:count] for count in setup.frame["count"]])
    expanded = expanded.with_values(reward=expanded.frame["reward"] + signs * deviations)
    return expanded.with_columns(counts=None, reward_variances=None)


def name_duplicates(setup):
    return setup.with_columns(clusters=setup.columns.get("clusters", "row"))


def shuffle_clusters(setup):
    frame = setup.frame.sample(frac=1, random_state=0).reset_index(drop=True)
    return replace(setup, frame=frame).with_values(cluster="id" + frame["cluster"].astype(str))


def list_mask_columns(setup):
    return [name for name in setup.frame if name.startswith("can_")]


def use_logger_as_context(setup):
    return replace(setup, contexts=(*setup.contexts, "logger")).with_columns(loggers=None)


def add_negligible_cost(setup):
    return setup.with_options(costs=setup.options.get("costs", {}) | {0: 1e-13})


def subtract_costs(setup):
    setup = cap_rewards(setup)  # the cap applies before the costs
    signed_cost = (0.3 if setup.options.get("minimize") else -0.3) * (setup.frame["action"] == 1)
    return setup.with_values(reward=setup.frame["reward"] + signed_cost).with_options(costs=None)


def negate_rewards(setup):
    setup = cap_rewards(setup)
    negated = setup.with_values(reward=-setup.frame["reward"]).with_options(minimize=False)
    return replace(negated, sign=-1)


def negate_costs(setup):
    costs = setup.options.get("costs", {})
    costs = {
        k: -(setup.frame[cost] if isinstance(cost, str) else cost) for k, cost in costs.items()
    }
    return setup.with_options(minimize=False, costs=costs or None)


def cap_rewards(setup):
    if "cap" not in setup.options:
        return setup
    rewards, weights = setup.frame["reward"], setup.frame.get(setup.columns.get("sample_weight"))
    limit = np.quantile(rewards, 0.97, weights=weights, method="inverted_cdf")
    return setup.with_values(reward=rewards.clip(upper=limit)).with_options(cap=None)


def filter_segment(setup):
    setup = cap_rewards(setup)  # the quantile is that of all segments
    return replace(setup, filter_region="e", is_lazy=False).with_options(by=None)


def subtract_row_costs(setup):
    sign, frame = 1 if setup.options.get("minimize") else -1, (setup := cap_rewards(setup)).frame
    rewards = frame["reward"] + sign * frame["x1"] * (frame["action"] == 1)
    return setup.with_values(reward=rewards).with_options(costs=None)


def add_population(setup):
    table = setup.frame.iloc[::2]
    return setup.with_options(population=table[table["x0"] > -0.5].drop_duplicates("row"))


def reorder_population(setup):
    return setup.with_options(population=setup.options["population"].iloc[:, ::-1])


def change_unobserved_rewards(setup):
    return setup.with_values(reward=setup.frame["reward"].where(setup.frame["seen"]))


def select_ratio(setup):
    return replace(setup, rewards=["reward", "sessions"]).with_options(
        metric=bl.Ratio("reward", "sessions")
    )


def scale_ratio(setup):
    return setup.with_values(reward=4 * setup.frame["reward"], sessions=4 * setup.frame["sessions"])


def swap_groups(setup):
    target = {"treated": "control", "control": "treated"}.get(setup.effect[2], setup.effect[2])
    return replace(setup, effect=(0, 1, target), sign=-1)


def define_target(target, *invariances):
    swap = Invariance(swap_groups, dict.fromkeys(["exact", "sndr", "default"], FIGURES))
    return Feature(lambda setup: replace(setup, effect=(1, 0, target)), [swap, *invariances])


ITEMS = pd.DataFrame(np.random.default_rng(2).normal(size=(ITEM_COUNT, 2)))
WITHOUT_MODELS = dict.fromkeys(["exact", "sndr"], FIGURES)
# The folds of a balancing estimator's held-out residuals depend on the clusters' ids.
WITH_OTHER_FOLDS = {"exact": VALUES, "sndr": ERRORS}
FEATURES = {
    "sample_weight": Feature(
        lambda setup: setup.with_columns(sample_weight="weight"),
        [
            Invariance(expand_weights, {"exact": VALUES, "sndr": VALUES}, not_pooled=True),
            Invariance(lambda s: s.with_values(weight=4 * s.frame["weight"]), WITHOUT_MODELS),
        ],
    ),
    "counts": Feature(
        lambda setup: setup.with_columns(counts="count", reward_variances="variance"),
        [Invariance(expand_counts, {"exact": ERRORS, "sndr": ERRORS}, ("duplicates",))],
    ),
    "clusters": Feature(
        lambda setup: setup.with_columns(clusters="cluster"),
        [Invariance(shuffle_clusters, WITH_OTHER_FOLDS)],
    ),
    "duplicates": Feature(
        lambda setup: setup.repeat_rows(2),
        [Invariance(name_duplicates, WITH_OTHER_FOLDS)],
    ),
    "available": Feature(
        lambda setup: setup.with_columns(available=list_mask_columns(setup)),
        [
            Invariance(
                lambda s: s.with_columns(available=list_mask_columns(s)[::-1]), WITHOUT_MODELS
            ),
            Invariance(lambda s: s.with_columns(available=None), {"sndr": ERRORS}, not_pooled=True),
        ],
    ),
    "loggers": Feature(
        lambda setup: setup.with_columns(loggers="logger"),
        [Invariance(use_logger_as_context, WITHOUT_MODELS)],
    ),
    "items": Feature(
        lambda setup: replace(setup, items=ITEMS),
        [Invariance(lambda s: replace(s, items=3 * ITEMS[::-1] + 1), WITHOUT_MODELS)],
    ),
    "costs": Feature(
        lambda setup: setup.with_options(costs={1: 0.3}),
        [Invariance(subtract_costs, {"exact": VALUES}, not_pooled=True)],
    ),
    "minimize": Feature(
        lambda setup: setup.with_options(minimize=True),
        [
            Invariance(negate_rewards, {"exact": FIGURES}),
            Invariance(negate_costs, WITHOUT_MODELS),
        ],
    ),
    "segments": Feature(
        lambda setup: setup.with_options(by="region"),
        [Invariance(filter_segment, WITH_OTHER_FOLDS)],
    ),
    "all": define_target(
        "all", Invariance(lambda setup: replace(setup, subtracts_policies=True), WITHOUT_MODELS)
    ),
    "treated": define_target("treated"),
    "control": define_target("control"),
    "overlap": define_target("overlap"),
    "population": Feature(
        add_population, [Invariance(reorder_population, {"sndr": FIGURES})], True
    ),
    "observed": Feature(
        lambda setup: setup.with_columns(observed="seen"),
        [Invariance(change_unobserved_rewards, {"sndr": FIGURES})],
        True,
    ),
    "ratio": Feature(select_ratio, [Invariance(scale_ratio, {"exact": FIGURES})]),
    "row_costs": Feature(
        lambda setup: setup.with_options(costs={1: "x1"}),
        [Invariance(subtract_row_costs, {"exact": VALUES}, not_pooled=True)],
    ),
    "sequential": Feature(
        lambda setup: setup.with_options(sequential=True),
        [Invariance(lambda s: s.with_options(sequential=False), {"exact": ERRORS, "sndr": ERRORS})],
    ),
    "cap": Feature(
        lambda setup: setup.with_options(cap=0.97), [Invariance(cap_rewards, WITHOUT_MODELS)]
    ),
    "lazy": Feature(
        lambda setup: replace(setup, is_lazy=True),
        [Invariance(lambda setup: replace(setup, is_lazy=False), WITHOUT_MODELS)],
    ),
}
# These effects need a reward under the action 1 on rows that do not allow it.
REFUSALS = {frozenset({"available", name}): "available excludes 1" for name in ("all", "control")}
REFUSALS[frozenset({"cap", "counts"})] = "cap needs the reward of each decision"
REFUSALS |= {
    frozenset({name, other}): message
    for name, others, message in (
        ("ratio", ["costs", "row_costs"], "costs does not apply to a Ratio"),
        ("ratio", ["cap"], "cap does not apply to a Ratio"),
        ("ratio", ["counts"], "a log with counts lacks"),
        ("lazy", ["population", "observed"], "needs a log in memory"),
        ("population", ["segments"], "by cannot be combined with a table"),
    )
    for other in others
}
ALTERNATIVES = {*TARGETS}, {*TARGETS[1:], "population"}, {"costs", "row_costs"}  # of one argument
PAIRS = [pair for pair in permutations(FEATURES, 2) if not any(map({*pair}.issubset, ALTERNATIVES))]


def assert_invariant(setup, invariance, names):
    # Another feature's rewrite changes the folds, and with them any fitted weights.
    is_fitted = any(FEATURES[name].is_fitted for name in names[1:])
    for estimator, figures in [*invariance.figures.items()][: 1 if is_fitted else None]:
        actual = compute_figures(setup, estimator)
        expected = compute_figures(invariance.rewrite(setup), estimator)
        for figure in VALUES if set(names) & set(invariance.values_only_with) else figures:
            tolerance = 0.5 * expected["standard_error"] if is_fitted else 1e-7
            assert actual[figure] == pytest.approx(expected[figure], abs=tolerance), (
                estimator,
                figure,
            )


@pytest.mark.parametrize("names", PAIRS, ids="+".join)
def test_pair_is_refused_by_name_or_invariant(names):
    setup = simulate_setup(names)
    if message := REFUSALS.get(frozenset(names)):
        with pytest.raises(bl.InputError, match=message):
            compute_figures(setup, "exact")
        return
    for invariance in FEATURES[names[0]].invariances:
        if not (invariance.not_pooled and "items" in names):
            assert_invariant(setup, invariance, names)


@pytest.mark.parametrize("name", [name for name in FEATURES if name not in {*TARGETS, "available"}])
def test_risk_ratio_is_that_of_two_values(name):
    setup = simulate_setup([name])
    log = build_log(setup.with_values(reward=setup.frame["reward"] + 5))
    options = setup.options | {"estimator": build_estimator("exact", len(log.labels))}
    treated, control = (bl.evaluate(log, f"always:{k}", **options).value for k in (1, 0))
    result = bl.estimate_effect(
        log, 1, 0, options.pop("population", "all"), scale="ratio", **options
    )
    assert result.value == pytest.approx(treated / control)
    assert result.interval[0] < result.value < result.interval[1]


@pytest.mark.parametrize("name", [*[*FEATURES][:7], "observed"])
def test_effects_by_row_beside_each_column_of_a_log(name):
    setup = simulate_setup([name])
    if name == "available":  # the effect exists only where both actions do
        with pytest.raises(bl.InputError, match="available excludes 1"):
            bl.evaluate_scores(build_log(setup), {"x0": setup.frame["x0"]}, 1, 0)
    log, truth = bl.weight_observed_rows(build_log(setup)), 1 + setup.frame["x0"]
    effects = bl.EffectModel(1, 0).fit_log(log).held_out_effects_
    assert np.std(effects - truth) < 0.6 * truth.std()
    if name != "available":
        autoc = bl.evaluate_scores(log, {"true": truth}, 1, 0).iloc[0]
        assert autoc["value"] == pytest.approx(0.5, abs=3 * autoc["standard_error"])


@pytest.mark.parametrize("name", [name for name in FEATURES if name != "ratio"])
def test_negligible_cost_changes_nothing(name):
    setup = simulate_setup([name])
    setup = setup.with_values(reward=1.0 * (setup.frame["reward"] > 2), variance=0.0)
    figures = dict.fromkeys(["exact", "sndr", "default"], FIGURES)
    assert_invariant(setup, Invariance(add_negligible_cost, figures), [name])
