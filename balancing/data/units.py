"""The independent unit of every fold, holdout and variance: a cluster, a duplicate set or a row."""

from dataclasses import replace

import numpy as np
import pandas as pd

from balancing._arrays import Integers
from balancing.data.duplicates import hash_rows
from balancing.data.log import Log
from balancing.data.log_block import LogBlock


def assign_units(log: Log) -> Log:
    """Return a view of `log` whose clusters are its units. Without clusters, each row is one."""
    if log.has_column("clusters") or not log.has_duplicates:
        return log
    return log.replace_blocks(log.blocks.map(_cluster_duplicates), ["clusters"])


def _cluster_duplicates(block: LogBlock) -> LogBlock:
    return replace(block, columns={**block.columns, "clusters": hash_rows(block)})


def rank_units(log: Log, random_state: int) -> Integers:
    """Return the rank of each row's unit in a random order of the units, for a log in memory."""
    clusters = assign_units(log).clusters
    ids = np.arange(log.row_count) if clusters is None else clusters
    return rank_clusters(ids, np.random.default_rng(random_state))


def rank_clusters(clusters: Integers, rng: np.random.Generator) -> Integers:
    """Return the rank of each row's cluster in a random order of the clusters."""
    codes, ids = pd.factorize(clusters)
    return rng.permutation(len(ids))[codes]
