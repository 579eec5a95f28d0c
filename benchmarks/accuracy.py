"""RMSE and coverage of `FCB()` in simulation, beside cross-fitted SNDR with LightGBM.

The peer has early-stopped models of each action's reward and of the propensities, and the same
inputs, π included. RMSE is against the value on the sampled contexts. Coverage is of the population
value, among results marked supported. Width is the median half-width over 1.96 times the RMSE.
"""

from functools import cache, partial

import lightgbm
import numpy as np
import pandas as pd
import reward_shapes
import scenarios
from scipy.special import expit
from timing import print_header, print_row

import balancing as bl
from balancing.experiments.trials import Trial

PEER_FOLD_COUNT = 3
PEER_PARAMETERS = {
    "num_leaves": 8,
    "min_data_in_leaf": 10,
    "max_bin": 63,
    "num_threads": 1,
    "verbose": -1,
}
MIN_PEER_PROPENSITY = 0.01


def fit_booster(inputs, targets, is_training, is_validation, **parameters):
    training, validation = (
        lightgbm.Dataset(inputs[mask], targets[mask])
        for mask in (is_training & ~is_validation, is_training & is_validation)
    )
    stop = lightgbm.early_stopping(20, verbose=False)
    return lightgbm.train(
        PEER_PARAMETERS | parameters, training, 500, [validation], callbacks=[stop]
    )


def fit_peer_models(inputs, actions, rewards, action_count):
    """Return the cross-fitted rewards and propensities of every action."""
    rng, row_count = np.random.default_rng(0), len(rewards)
    folds, is_validation = (
        rng.integers(PEER_FOLD_COUNT, size=row_count),
        rng.random(row_count) < 0.2,
    )
    predictions, propensities = np.full((2, row_count, action_count), rewards.mean())
    for is_test in folds == np.arange(PEER_FOLD_COUNT)[:, None]:
        for action in range(action_count):
            mask = ~is_test & (actions == action)
            if (mask & is_validation).any() and (mask & ~is_validation).sum() > 1:
                model = fit_booster(inputs, rewards, mask, is_validation)
                predictions[is_test, action] = model.predict(inputs[is_test])
        parameters = {"objective": "multiclass", "num_class": action_count}
        model = fit_booster(inputs, actions, ~is_test, is_validation, **parameters)
        propensities[is_test] = model.predict(inputs[is_test])
    return predictions, propensities


def compute_peer_values(trial):
    """Return SNDR's estimate with estimated propensities, and with logged ones."""
    contexts = pd.get_dummies(pd.DataFrame(trial.contexts)).to_numpy(float)
    inputs, rewards = np.hstack([contexts, trial.policy]), np.asarray(trial.rewards, float)
    predictions, propensities = fit_peer_models(
        inputs, trial.actions, rewards, trial.policy.shape[1]
    )
    logged = np.arange(len(rewards)), trial.actions
    direct, residuals = np.vecdot(trial.policy, predictions).mean(), rewards - predictions[logged]
    sources = propensities[logged].clip(MIN_PEER_PROPENSITY), trial.propensities
    return [direct + np.average(residuals, weights=trial.policy[logged] / p) for p in sources]


def measure_trial(sampled, with_peer):
    """`sampled` is a trial, or a trial and the values that its gain and difference subtract."""
    trial, references = (sampled, {}) if isinstance(sampled, Trial) else sampled
    if len(np.unique(trial.actions)) < trial.policy.shape[1]:  # possible in a small log
        return []
    records, estimator = [], bl.FCB(solver="newton")
    peer_values = compute_peer_values(trial) if with_peer else [np.nan] * 2
    for source, peer_value in zip(("unknown", "logged"), peer_values, strict=True):
        log = trial.log(propensities=source == "logged")
        result = bl.evaluate(log, trial.policy, estimator)
        estimates = {"value": (result, 0.0)}
        if references:
            difference = result.minus(bl.evaluate(log, "uniform", estimator))
            estimates["gain"] = result.gain, references["gain"]
            estimates["difference"] = difference, references["difference"]
        record = {"source": source, "unsupported": not result.supported}
        record["ours"] = (result.value - trial.sample_value) ** 2
        record["peer"] = (peer_value - trial.sample_value) ** 2
        record["population"] = (result.value - trial.population_value) ** 2
        record["half_width"] = np.ptp(result.interval) / 2
        for name, (estimate, reference) in estimates.items() if result.supported else ():
            low, high = estimate.interval
            record[name] = float(low <= trial.population_value - reference <= high)
        records.append(record)
    return records


@cache
def load_open_bandit(campaign):
    frame = pd.read_csv(scenarios.DATA_DIRECTORY / "obd" / "bts" / campaign / f"{campaign}.csv.gz")
    return frame, frame.filter(regex="user_feature|position").astype(str)


def sample_rare_click_trial(campaign, click_rate, random_state):
    """Simulate clicks on real contexts, actions and propensities. The target policy is uniform."""
    frame, contexts = load_open_bandit(campaign)
    actions, propensities = frame["item_id"].to_numpy(), frame["propensity_score"].to_numpy()
    one_hot, coefficient_rng = pd.get_dummies(contexts).to_numpy(float), np.random.default_rng(0)
    item_effects = coefficient_rng.normal(0, 0.5, actions.max() + 1)
    context_effects = one_hot @ coefficient_rng.normal(0, 0.2, (one_hot.shape[1], 1))
    click_probabilities = expit(item_effects + context_effects - 6)
    click_probabilities *= click_rate / click_probabilities.mean()
    uniforms = np.random.default_rng(random_state).random(len(frame))
    clicks = uniforms < click_probabilities[np.arange(len(frame)), actions]
    policy = np.ones_like(click_probabilities) / len(item_effects)
    return Trial(contexts, actions, clicks, propensities, policy, click_rate, click_rate)


def summarise_records(records):
    columns = ["ours", "peer", "population", "unsupported", "value", "gain", "difference"]
    groups = records.groupby("source")
    table = groups.mean().reindex(columns=columns)
    table[["ours", "peer", "population"]] **= 0.5
    return table.assign(width=groups["half_width"].median() / (1.96 * table["population"]))


def print_summary(name, source, row):
    errors = (
        f"{100 * row['ours']:.2f}",
        f"{100 * row['peer']:.2f}",
        f"{row['peer'] / row['ours']:.2f}",
    )
    shares = (f"{row[column]:.1%}" for column in ("value", "gain", "difference", "unsupported"))
    cells = *errors, *shares, f"{row['width']:.2f}"
    print_row(name, source, *("" if "nan" in cell else cell for cell in cells))


def main():
    options = scenarios.parse_arguments(__doc__, default_runs=30)
    synthetic = scenarios.build_synthetic(options.seed) | scenarios.build_threshold_rules(
        options.seed
    )
    rare_clicks = {"Open Bandit, 0.4% clicks": partial(sample_rare_click_trial, "men", 0.004)}
    families = {
        "shared": (reward_shapes.SHARED, True),
        "shapes": (reward_shapes.OWN, True),
        "synthetic": (synthetic, True),
        "clusters": (scenarios.build_synthetic(options.seed, cluster_size=10), False),
        "clicks": (rare_clicks, False),
        "classification": (scenarios.build_classification(options.other), True),
    }
    for family in options.families or families:
        factories, with_peer = families[family]
        coverage = "Coverage of the value", "gain", "difference"
        print_header(
            family, "Propensities", "RMSE × 100", "Peer", "Lead", *coverage, "Unsupported", "Width"
        )
        tables, measure = [], partial(measure_trial, with_peer=with_peer)
        for name, records in scenarios.run_replications(measure, factories, options):
            tables.append(summarise_records(records))
            for source, row in tables[-1].iterrows():
                print_summary(name, source, row)
        for source, table in pd.concat(tables).groupby("source"):
            geometric_means = np.exp(np.log(table[["ours", "peer", "width"]]).mean())
            print_summary("all", source, table.mean().to_dict() | geometric_means.to_dict())


if __name__ == "__main__":
    main()
