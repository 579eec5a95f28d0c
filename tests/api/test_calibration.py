"""`calibrate` against closed forms, iterative proportional fitting and R's survey package."""

import json

import numpy as np
import pandas as pd
import pytest

import balancing as bl
from balancing import constraints
from tests.logs import get_shared_path

MARGINS = {"sex": {"f": 510, "m": 490}, "region": {"n": 0.2, "s": 0.3, "w": 0.5}}


@pytest.fixture
def sample():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.normal(40, 10, 400), "base": rng.uniform(1, 3, 400)})
    return frame.assign(
        sex=rng.choice([*"fm"], 400, p=[0.4, 0.6]), region=rng.choice([*"nsw"], 400)
    )


def test_default_is_the_regression_estimators_weights(sample):
    result = bl.calibrate(sample, {"age": 42, "sex": {"f": 0.5}}, "base")
    design = np.column_stack([np.ones(400), sample["age"], sample["sex"] == "f"])
    base = sample["base"].to_numpy() / sample["base"].sum()
    slopes = np.linalg.solve(design.T * base @ design, [1, 42, 0.5] - base @ design)
    assert result.weights == pytest.approx(base * (1 + design @ slopes), rel=1e-7)
    assert result.solution.certificate.optimal
    assert result.balance.loc["age"].tolist() == pytest.approx([42, base @ sample["age"], 42])
    assert result.design_effect == pytest.approx(400 * result.weights @ result.weights)


def test_entropy_is_iterative_proportional_fitting(sample):
    weights = sample["base"]
    for _ in range(50):
        for name, sizes in MARGINS.items():
            weights = (
                weights * sample[name].map(sizes) / weights.groupby(sample[name]).transform("sum")
            )
    result = bl.calibrate(sample, MARGINS, sample["base"], [constraints.Entropy()])
    assert result.weights == pytest.approx(weights / weights.sum(), rel=1e-6)
    assert result.solution.weights == pytest.approx(result.weights, rel=1e-6)


def test_population_rows_and_combined_levels_give_cell_weights(sample):
    population = sample.sample(900, replace=True, random_state=0)[["sex", "region"]]
    cells = population.value_counts()
    result = bl.calibrate(sample, {("sex", "region"): cells})
    keys = pd.MultiIndex.from_frame(sample[["sex", "region"]])
    assert result.weights == pytest.approx((cells / 900 / keys.value_counts())[keys].to_numpy())
    balance = bl.calibrate(sample, population).balance
    assert balance.loc["region=w", "after"] == pytest.approx((population["region"] == "w").mean())


@pytest.mark.parametrize(
    "constraint",
    [
        constraints.MaxWeight(1.9, relative=True),
        constraints.MinWeight(0.5, relative=True),
        constraints.MinEffectiveSize(300),
        constraints.Signed(),
        constraints.L1Imbalance(),
        constraints.LInfImbalance(),
        constraints.Custom(lambda w: [w[0] >= 0.01]),
    ],
    ids=lambda each: type(each).__name__,
)
def test_margins_hold_under_each_constraint(sample, constraint):
    result = bl.calibrate(sample, MARGINS, "base", [constraint])
    assert result.balance["after"].to_numpy() == pytest.approx(
        [0.51, 0.49, 0.2, 0.3, 0.5], abs=1e-6
    )
    assert constraint.compute_violation(result.weights, result.solution.problem) < 1e-7


def test_a_tolerance_is_used_up_and_the_other_margins_stay_exact(sample):
    result = bl.calibrate(sample, MARGINS, None, [constraints.BalanceWithin(0.02, "region")])
    errors = result.balance.eval("after - target")
    assert errors["sex=f"] == pytest.approx(0, abs=1e-8)
    assert errors.abs().max() == pytest.approx(0.02, abs=1e-6)


@pytest.mark.parametrize(
    ("margins", "limits", "message"),
    [
        ({"sex": {"f": 5, "m": 4, "x": 1}}, [], "sex=x is 10.00% of the population, but no row"),
        ({"sex": {"f": 5}}, [], "lacks the level 'm'"),
        ({"sex": {"f": 0.5, "m": 0.3}}, [], "shares of sex sum to 0.8"),
        ({"age": 4000}, [], "'age' is 4000, outside"),
        ({"Age": 40}, [], "'Age', which the sample lacks"),
        ({"sex": 0.5}, [], "The sample's 'sex'"),
        ({"region": {"n": 8, "s": 1, "w": 1}}, [constraints.MaxWeight(1.5, True)], "is region=n"),
        (MARGINS | {"copy": {"n": 0.6, "s": 0.2, "w": 0.2}}, [], "Furthest off is (copy|region)=n"),
    ],
)
def test_the_margin_at_fault_is_named(sample, margins, limits, message):
    with pytest.raises(bl.InputError, match=message):
        bl.calibrate(sample.assign(copy=sample["region"]), margins, None, limits)


def test_every_format_of_margins_gives_the_same_weights(sample, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sample.assign(id=sample.index).to_csv("sample.csv", index=False)
    pd.DataFrame({"sex": [*"ffm"], "age": [40, 41, 45]}).to_csv("rows.csv", index=False)
    (tmp_path / "long.csv").write_text("Column;Level;Value\nsex;f;2\nsex;m;1\nage;;42,0\n")
    (tmp_path / "margins.json").write_text(
        json.dumps(margins := {"sex": {"f": 2, "m": 1}, "age": 42})
    )
    for name in ("rows.csv", "long.csv", "margins.json"):
        options = "--base-weights base --weights out.csv --keep id --json"
        status, output, _ = command("calibrate", "sample.csv", "--margins", name, *options.split())
        expected = bl.calibrate(sample, margins, "base")
        assert (status, json.loads(output)["design_effect"]) == (
            0,
            pytest.approx(expected.design_effect),
        )
        assert pd.read_csv("out.csv", index_col="id")["weight"].to_numpy() == pytest.approx(
            expected.weights
        )
    assert command("calibrate", "sample.csv", "--margins", name, "--weights", name)[0] == 2


@pytest.mark.parametrize(
    "adjustment",
    [
        "post-stratified on stype",
        "raking on stype + sch.wide",
        "raking on stype * sch.wide + comp.imp",
        "linear on enroll",
        "linear on enroll with bounds 0.6 to 1.5",
    ],
)
def test_results_equal_those_of_the_survey_package(adjustment):
    sample, population, published = (
        pd.read_csv(get_shared_path(f"data/survey/{name}"))
        for name in ("apiclus1.csv.gz", "apipop.csv.gz", "published_outputs.csv")
    )
    method, terms = adjustment.split(" with ")[0].split(" on ")
    margins = {"enroll": population["enroll"].sum() / len(population)}
    if method != "linear":
        keys = [term.split(" * ") for term in terms.split(" + ")]
        margins = {
            tuple(k) if k[1:] else k[0]: population[k if k[1:] else k[0]].value_counts()
            for k in keys
        }
    limits = [constraints.Entropy()] * (method == "raking")
    if "bounds" in adjustment:
        unit = sample["pw"].iloc[0] / len(population)  # the bounds are on the ratio to pw
        limits = [constraints.MinWeight(0.6 * unit), constraints.MaxWeight(1.5 * unit)]
    weights = bl.calibrate(sample, margins, "pw", limits).weights
    ratios = weights * len(population) / sample["pw"]
    actual = {
        "mean api00": weights @ sample["api00"],
        "total enroll": ratios @ (sample["pw"] * sample["enroll"]),
    }
    actual |= {"minimum weight ratio": ratios.min(), "maximum weight ratio": ratios.max()}
    expected = published[published["adjustment"] == adjustment]
    assert len(expected)
    for row in expected.itertuples():
        digits = {"mean": 2, "total": 0}.get(row.statistic.split()[0], 7)
        assert actual[row.statistic] == pytest.approx(row.estimate, abs=0.5 * 10.0**-digits)
