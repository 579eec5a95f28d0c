import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    AdaBoostRegressor,
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
)
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import balancing as bl

ROW_COUNT = 1500
RNG = np.random.default_rng(0)
CONFOUNDER = RNG.normal(size=ROW_COUNT)
ACTIONS = np.where(RNG.random(ROW_COUNT) < expit(CONFOUNDER), "b", "a")
REWARDS = (ACTIONS == "b") + CONFOUNDER - CONFOUNDER.mean()  # always:b has the value 1
CONTEXTS = pd.DataFrame(
    {
        "city": RNG.choice(["Oslo", "Rome"], ROW_COUNT),
        "constant": 5.0,
        "income": 1e6 * RNG.normal(size=ROW_COUNT),
        "risk score": 40 + 1e-2 * CONFOUNDER,
    }
)
INCOMPLETE = CONTEXTS.assign(income=CONTEXTS["income"].mask(np.arange(ROW_COUNT) == 700))
MANY_LEVELS = CONTEXTS.assign(city=[f"city {i % 300}" for i in range(ROW_COUNT)])


def evaluate(estimator, contexts=CONTEXTS, **arguments):
    return bl.evaluate(bl.Log(contexts, ACTIONS, REWARDS, **arguments), "always:b", estimator)


def build_pipeline(column, model):
    return make_pipeline(make_column_transformer((StandardScaler(), [column])), model)


@pytest.mark.parametrize("contexts", [CONTEXTS, INCOMPLETE, INCOMPLETE.drop(columns="city")])
@pytest.mark.parametrize(
    "model",
    [
        Ridge(),
        KNeighborsRegressor(),
        GridSearchCV(Ridge(), {"alpha": [1, 2]}, cv=2),
        make_pipeline(StandardScaler(), Ridge()),
    ],
)
def test_scale_sensitive_model_accepts_text_missing_and_unscaled_contexts(model, contexts):
    assert evaluate(bl.DM(model), contexts).value == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("column", ["risk score", 3])
@pytest.mark.parametrize("estimator", [bl.DM, lambda model: bl.FCB(reward_model=model)])
def test_pipeline_selects_original_columns(column, estimator):
    model = build_pipeline(column, LinearRegression())
    assert evaluate(estimator(model)).value == pytest.approx(1, abs=1e-3)


def test_pipeline_selects_original_columns_of_a_lazy_log():
    frame = dd.from_pandas(CONTEXTS.assign(action=ACTIONS, reward=REWARDS), npartitions=3)
    log = bl.Log(frame[list(CONTEXTS)], frame["action"], frame["reward"])
    estimator = bl.DM(build_pipeline("risk score", LinearRegression()))
    assert bl.evaluate(log, "always:b", estimator).value == pytest.approx(1)


@pytest.mark.parametrize("row_count", [20, ROW_COUNT])
def test_pipeline_that_names_an_absent_column_is_rejected(row_count):
    log = bl.Log(CONTEXTS[:row_count], ACTIONS[:row_count], REWARDS[:row_count])
    with pytest.raises(bl.InputError, match="reward_model could not be fitted on the original"):
        bl.evaluate(log, "always:b", bl.DM(build_pipeline("age", Ridge())))


def test_level_that_a_fold_lacks_is_reported():
    model = make_pipeline(make_column_transformer((OneHotEncoder(), ["city"])), Ridge())
    with pytest.raises(bl.InputError, match=r"(?s)reward_model failed on rows.*handle_unknown"):
        evaluate(bl.DM(model), MANY_LEVELS)


class RiskScoreRegressor(RegressorMixin, BaseEstimator):
    def fit(self, X, y, groups=None):
        assert len(set(groups)) == pytest.approx(200, abs=25)
        return self

    def predict(self, X):
        return X["risk score"].to_numpy()


def test_custom_estimator_receives_original_units_and_groups():
    result = evaluate(bl.DM(RiskScoreRegressor()), clusters=np.arange(ROW_COUNT) // 5)
    assert result.value == pytest.approx(CONTEXTS["risk score"].mean())


@pytest.mark.parametrize(
    "model",
    [
        RidgeCV(cv=GroupKFold(2)),
        GridSearchCV(Ridge(), {"alpha": [1, 2]}, cv=GroupKFold(2)),
        build_pipeline("risk score", GridSearchCV(Ridge(), {"alpha": [1, 2]}, cv=GroupKFold(2))),
    ],
)
def test_group_splitter_receives_the_clusters(model):
    result = evaluate(bl.DM(model), clusters=np.arange(ROW_COUNT) // 5)
    assert result.value == pytest.approx(1, abs=0.01)
    with pytest.raises(bl.InputError, match="requests groups, but the log has no clusters"):
        evaluate(bl.DM(model))


@pytest.mark.parametrize(
    "model",
    [
        RandomForestRegressor(5),
        GradientBoostingRegressor(n_estimators=20, learning_rate=0.5),
        HistGradientBoostingRegressor(max_iter=10, learning_rate=0.5),
        AdaBoostRegressor(n_estimators=5),
    ],
)
def test_tree_model_accepts_many_levels(model):
    result = evaluate(bl.DM(model), MANY_LEVELS, clusters=np.arange(ROW_COUNT) // 5)
    assert result.value == pytest.approx(1, abs=0.1)


def test_lightgbm_receives_the_original_columns():
    lightgbm = pytest.importorskip("lightgbm")
    options = {"n_estimators": 30, "verbose": -1, "n_jobs": 1}
    model = lightgbm.LGBMRegressor(learning_rate=0.3, monotone_constraints=[0, 0, 0, 1], **options)
    assert evaluate(bl.DM(model), MANY_LEVELS).value == pytest.approx(1, abs=0.1)
    training = CONTEXTS.astype({"city": "category"}).iloc[:, ::-1]
    classifier = lightgbm.LGBMClassifier(**options).fit(training, ACTIONS)
    expected = np.mean((ACTIONS == "b") * REWARDS / classifier.predict_proba(training)[:, 1])
    assert evaluate(bl.IPS(FrozenEstimator(classifier))).value == pytest.approx(expected)


@pytest.mark.parametrize("convert", [pd.DataFrame.to_numpy, lambda frame: frame.iloc[:, ::-1]])
def test_frozen_propensity_model_is_aligned_by_column_and_class(convert):
    contexts = CONTEXTS[["income", "risk score"]]
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(convert(contexts), ACTIONS)
    log = bl.Log(contexts, pd.Categorical(ACTIONS, ["b", "a"], ordered=True), REWARDS)
    result = bl.evaluate(log, "always:b", bl.IPS(FrozenEstimator(model)))
    expected = model.predict_proba(convert(contexts))[:, ::-1]
    assert result.value == pytest.approx(np.mean((ACTIONS == "b") * REWARDS / expected[:, 0]))
    logged = np.where(ACTIONS == "b", *expected.T)
    assert result.weightings[0].predictions.sample.propensities == pytest.approx(logged)


def test_frozen_classifier_can_be_calibrated():
    model = build_pipeline("risk score", LogisticRegression()).fit(CONTEXTS, ACTIONS)
    estimator = bl.SNIPS(CalibratedClassifierCV(FrozenEstimator(model)))
    assert evaluate(estimator).value == pytest.approx(1, abs=0.1)


def test_frozen_classifier_of_other_labels_is_rejected():
    model = LogisticRegression().fit(CONTEXTS[["risk score"]], np.char.add(ACTIONS, "2"))
    with pytest.raises(bl.InputError, match="propensity_model has no column for the action 'a'"):
        evaluate(bl.IPS(FrozenEstimator(model)))


def test_frozen_reward_model_needs_an_output_for_each_action():
    contexts, outcomes = CONTEXTS[["risk score"]], np.add.outer(CONFOUNDER, [0, 1])
    model = FrozenEstimator(LinearRegression().fit(contexts, outcomes))
    assert evaluate(bl.DM(model)).value == pytest.approx(1 + CONFOUNDER.mean())
    model = FrozenEstimator(LinearRegression().fit(contexts, REWARDS))
    assert evaluate(bl.SNDR(model, LogisticRegression())).value == pytest.approx(1, abs=0.1)
    with pytest.raises(bl.InputError, match="same reward for every action"):
        evaluate(bl.DM(model))


@pytest.mark.parametrize(
    "transformer",
    [
        make_column_transformer(("passthrough", ["risk score"])),
        make_column_transformer(("passthrough", [3])),
        make_pipeline(StandardScaler()),
        StandardScaler(),
    ],
)
def test_moment_transformer_balances_the_confounder(transformer):
    estimator = bl.FCB(1e-6, transformer, reward_model=None)
    assert evaluate(estimator, INCOMPLETE).value == pytest.approx(1, abs=0.01)


class ConsecutiveClassifier(LogisticRegression):
    """Requires the classes 0 to K − 1, as XGBoost does."""

    def fit(self, X, y):
        if not np.array_equal(np.unique(y), np.arange(len(np.unique(y)))):
            raise ValueError("the classes are not consecutive")
        return super().fit(X, y)


def test_classifiers_get_consecutive_classes(case):
    actions = np.append(-1, case.actions[1:])  # the first action is absent from one fold
    log = case.to_log(actions=actions, rewards=np.where(case.rewards > 1, 5.0, -2.0))
    scaled = (
        make_pipeline(StandardScaler(), each())
        for each in (ConsecutiveClassifier, LogisticRegression)
    )
    strict, plain = (bl.evaluate(log, "always:1", bl.DR(model, model)) for model in scaled)
    assert strict.value == pytest.approx(plain.value)
    assert strict.value == pytest.approx(bl.evaluate(log, "always:1").value, abs=0.3)


def test_booster_gets_its_columns_by_name(case):
    class Booster:
        """LightGBM's has its names in a method, and predicts by position."""

        def feature_name(self):
            return ["x1", "x0"]

        def predict(self, contexts):
            return 1 * (np.asarray(contexts)[:, 0] > 0)

    log, booster = case.to_log(contexts=case.to_frame().filter(like="x")), Booster()
    expected = bl.evaluate(log, 1 * (case.contexts[:, 1] > 0), bl.CB()).value
    for policy in (booster, booster.predict):
        assert bl.evaluate(log, policy, bl.CB()).value == pytest.approx(expected)
