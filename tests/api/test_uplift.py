"""`evaluate_scores` against grf's definitions and the jackknife, and `EffectModel`."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import balancing as bl
from balancing.data.evaluation import prepare_logged_actions
from balancing.inference.ranking import RANK_METRICS, Ranking
from balancing.learning.effect.export import export_inputs, export_stack
from balancing.learning.effect.fitting import predict_held_out
from balancing.learning.effect.functions import EffectFunction
from balancing.nuisance.default.models import ContextModels

FROZEN_DIRECTORY = Path(__file__).with_name("policies")


def simulate_frame(row_count, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["x0", "x1"])
    frame["region"] = rng.choice([*"ew"], row_count)
    frame["effect"] = np.exp(0.5 * frame["x0"]) + (frame["region"] == "w") * (frame["x1"] > 0)
    frame["treat"] = (rng.random(row_count) < expit(frame["x1"])).astype(int)
    means = np.sin(frame["x0"] + frame["x1"]) + frame["treat"] * frame["effect"]
    return frame.assign(y=rng.normal(means, 0.5))


def build_log(frame):
    return bl.Log(frame[["x0", "x1", "region"]], frame["treat"], frame["y"])


@pytest.fixture(scope="module")
def model():
    return bl.EffectModel(1, 0).fit_log(build_log(simulate_frame(1500)))


def compute_rank_statistic(scores, effects, metric):
    """Average the effects over ties, and then TOC over the ranks."""
    effects = pd.Series(effects).groupby(scores).transform("mean").to_numpy()[np.argsort(-scores)]
    ranks = np.arange(1, len(scores) + 1)
    curve = effects.cumsum() / ranks - effects.mean()
    return np.mean(curve * (ranks / len(ranks) if metric == "Qini" else 1))


@pytest.mark.parametrize("metric", RANK_METRICS)
@pytest.mark.parametrize("decimals", [0, 8])
def test_statistic_matches_its_definition_and_its_error_the_jackknife(metric, decimals):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=400).round(decimals)
    effects = rng.normal(2 + 2 * scores)
    estimate = Ranking(scores, effects, np.ones(400)).estimate(metric)
    assert estimate.value == pytest.approx(compute_rank_statistic(scores, effects, metric))
    replicates = [
        compute_rank_statistic(np.delete(scores, i), np.delete(effects, i), metric)
        for i in range(400)
    ]
    assert estimate.influence.std() / 20 == pytest.approx(20 * np.std(replicates), rel=0.05)


def test_random_scores_are_rarely_significant_and_true_ones_are_best():
    frame, rng = simulate_frame(1000), np.random.default_rng(1)
    scores = {index: rng.random(1000) for index in range(200)} | {"true": frame["effect"]}
    table = bl.evaluate_scores(build_log(frame), scores, 1, 0).set_index(["statistic", "score"])
    random, true = table.loc["AUTOC"].drop("true"), table.loc["AUTOC", "true"]
    assert 0 < (random.eval("low > 0 or high < 0")).mean() < 0.08
    assert (random["difference_high"] < 0).all()
    expected = compute_rank_statistic(
        frame["effect"].to_numpy(), frame["effect"].to_numpy(), "AUTOC"
    )
    assert true["low"] < expected < true["high"]


def test_model_recovers_the_effects_on_new_and_on_training_rows(model):
    new, training = simulate_frame(1000, 1), simulate_frame(1500)
    for actual, expected in ((model.predict(new), new), (model.held_out_effects_, training)):
        assert np.std(actual - expected["effect"]) < 0.3 * expected["effect"].std()
        assert np.mean(actual) == pytest.approx(expected["effect"].mean(), abs=0.08)


def test_training_rows_are_recognised(model):
    scores = {"model": model, "held out": model.held_out_effects_}
    table = bl.evaluate_scores(build_log(simulate_frame(1500)), scores, 1, 0, estimator=bl.SNIPS())
    assert table["supported"].tolist() == [False, False, True, True]


def test_stored_functions_equal_the_learners_that_they_come_from():
    frame = simulate_frame(900).assign(rare=np.arange(900) % 150)
    contexts = frame[["x0", "x1", "region"]].assign(rare=frame["rare"].astype(str))
    data = prepare_logged_actions(bl.Log(contexts, frame["treat"] + frame.index % 2, frame["y"]))
    models, contrast = ContextModels(data, True, False, 0), np.array([0, -1.0, 1])
    stack, features = models.reward_stack, data.sample.features
    # Learners without weight are exported too.
    stack = replace(
        stack,
        learners=[(0.3, each) for each in (models._ridge, models._networks[0], models._terms)],
    )
    functions = [
        EffectFunction(
            export_inputs(stack.input_map, k), export_stack(stack, contrast, k, features.shape[1])
        )
        for k in range(5)
    ]
    actual = predict_held_out(functions, features, models.training_set.folds)
    assert stack.input_map.scored_features.size
    assert actual == pytest.approx(stack.predict_standardised(data.sample) @ contrast, abs=1e-4)


def test_saved_model_predicts_the_same_in_python_and_under_apply(model, command, tmp_path):
    (new := simulate_frame(50, 2)).to_csv(tmp_path / "new.csv", index=False)
    bl.save(model, path := tmp_path / "model.json")
    assert bl.load(path).predict(new).tolist() == model.predict(new).tolist()
    assert command("apply", path, tmp_path / "new.csv", "-o", tmp_path / "out.csv")[0] == 0
    assert pd.read_csv(tmp_path / "out.csv")["effect"].to_numpy() == pytest.approx(
        model.predict(new)
    )
    record = json.loads(path.read_text())
    record["functions"][0]["parts"][0]["coefficients"]["shape"] = [1]
    path.write_text(json.dumps(record))
    with pytest.raises(bl.InputError, match="malformed"):
        bl.load(path)


def test_frozen_model_of_version_1_keeps_its_predictions():
    rows = pd.read_csv(FROZEN_DIRECTORY / "effect_model_v1.csv")
    model = bl.load(FROZEN_DIRECTORY / "effect_model_v1.json")
    assert len({type(part) for function in model.functions_ for part in function.parts}) == 4
    assert model.predict(rows) == pytest.approx(rows["effect"].to_numpy(), abs=1e-5)
