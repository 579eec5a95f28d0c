"""Root PEHE of `EffectModel` on held-out rows, beside a T-learner and EconML's causal forest.

IHDP holds out 10% of each replication, and ACIC 2016 20% of each instance. ACIC's errors are in
standard deviations of the outcome. The peers get LightGBM models with early stopping or 100 trees.
"""

import time

import numpy as np
import pandas as pd
import scenarios
from causal import load_acic, load_ihdp
from effect_trials import select_instance
from peer_process import open_peer
from reference_estimates import fit_booster
from timing import print_header, print_row

import balancing as bl

FOREST_PROGRAM = """
import numpy as np
from econml.dml import CausalForestDML
from lightgbm import LGBMClassifier, LGBMRegressor

def run(*arguments):
    contexts, actions, rewards, new_contexts = map(np.array, arguments)
    options = {"n_jobs": 1, "verbose": -1}
    models = LGBMRegressor(**options), LGBMClassifier(num_leaves=8, **options)
    models = dict(zip(("model_y", "model_t"), models))
    forest = CausalForestDML(**models, discrete_treatment=True, n_jobs=1, random_state=0)
    return forest.fit(rewards, actions, X=contexts).effect(new_contexts).tolist()
"""
FAMILIES = {  # the loader, the columns of the action and the reward, and the held-out share
    "ihdp": (load_ihdp, "treatment", "y_factual", 0.1),
    "acic2016": (load_acic, "z", "y", 0.2),
}


def measure_errors(family, call_forest, seed):
    load, action_name, reward_name, share = FAMILIES[family]
    (covariates, instances), rng = load(), np.random.default_rng(seed)
    rows = select_instance(instances, seed).astype(float)
    is_test, is_validation = rng.random((2, len(rows))) < [[share], [0.2]]
    actions, rewards = rows[action_name].to_numpy(int), rows[reward_name].to_numpy()
    features, start = pd.get_dummies(covariates).to_numpy(float), time.perf_counter()
    model = bl.EffectModel(1, 0).fit(covariates[~is_test], actions[~is_test], rewards[~is_test])
    estimates, seconds = (
        {"EffectModel": model.predict(covariates[is_test])},
        time.perf_counter() - start,
    )
    control, treated = (
        fit_booster(features, rewards, ~is_test & (actions == k), is_validation).predict(
            features[is_test]
        )
        for k in (0, 1)
    )
    estimates["LightGBM T-learner"] = treated - control
    arrays = features[~is_test], actions[~is_test], rewards[~is_test], features[is_test]
    estimates["CausalForestDML"] = call_forest(*(each.tolist() for each in arrays))
    truth, scale = (rows["mu1"] - rows["mu0"])[is_test], rewards.std() if family != "ihdp" else 1
    errors = {
        name: np.mean((truth - values) ** 2) ** 0.5 / scale for name, values in estimates.items()
    }
    return errors | {"Seconds": seconds}


def main():
    parser = scenarios.build_parser(__doc__, default_runs=65)
    parser.add_argument("--peer", required=True, help="the Python of an environment with econml")
    options = parser.parse_args()
    with open_peer(options.peer, FOREST_PROGRAM) as call_forest:
        for family in options.families or FAMILIES:
            seeds = range(options.seed, options.seed + options.runs)
            table = pd.DataFrame(measure_errors(family, call_forest, seed) for seed in seeds)
            print_header(family, *table.columns)
            for name in ("mean", "sem", "median"):
                print_row(name, *(f"{value:.3f}" for value in table.agg(name)))


if __name__ == "__main__":
    main()
