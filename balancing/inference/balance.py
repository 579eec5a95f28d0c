"""The balance table of an effect: its two groups of rows, before and after weighting."""

from functools import partial

import numpy as np
import pandas as pd

from balancing._arrays import Floats
from balancing.data.encoded_block import EncodedBlock
from balancing.inference.influence import InfluenceTerms
from balancing.inference.weighting import Weighting

STAGES = ("before", "after")


def build_group_balance(treated: Weighting, control: Weighting) -> pd.DataFrame:
    """Return each feature's signed standardised difference, group means and variance ratio."""
    data, actions = (
        treated.data,
        [int(each.data.target_shares.argmax()) for each in (treated, control)],
    )
    totals, sums, squares = data.blocks.sum(
        partial(_sum_groups, actions), treated.terms, control.terms
    )
    origins, units = data.feature_units
    with np.errstate(invalid="ignore", divide="ignore"):  # NaN without weights or variance
        means = sums / totals[:, None]
        variances = (squares / totals[:, None] - means**2).clip(0)
        variances[variances < 1e-12 * (means**2 + data.feature_scales**2)] = 0
        ratios = variances[::2] / variances[1::2]
    differences, means = (means[::2] - means[1::2]) / data.feature_scales, origins + units * means
    columns = dict(zip(STAGES, differences, strict=True))
    for stage, (first, second), ratio in zip(STAGES, np.split(means, 2), ratios, strict=True):
        columns |= {f"treated_mean_{stage}": first, f"control_mean_{stage}": second}
        columns[f"variance_ratio_{stage}"] = ratio
    return pd.DataFrame(columns, pd.Index(data.feature_names, name="context"))


def _sum_groups(
    actions: list[int], block: EncodedBlock, treated: InfluenceTerms, control: InfluenceTerms
) -> tuple[Floats, Floats, Floats]:
    """Sum 1, x and x² over the treated and the control rows, before and then after weighting."""
    before = [block.row_weights * (block.actions == action) for action in actions]
    weights, features = np.array([*before, treated.weights, control.weights]), block.features
    return weights.sum(axis=1), weights @ features, weights @ (features * features)
