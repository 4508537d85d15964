"""Splitting rows into training and test parts."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import polars as pl

from thali.errors import InputError, counted, warn
from thali.numerics.arrays import Array


def random_splits(
    groups: Array, folds: int, test_size: float, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """Yield the training rows and test rows of each fold. Rows of one group, numbered from 0, stay together."""
    count = int(groups.max()) + 1
    if count < max(folds, 2):
        raise InputError(f"The data has only {counted(count, 'row')} to split. Give more, or fewer folds.")
    places = rng.permutation(count)[groups]
    for fold in range(folds):
        held = places % folds == fold if folds > 1 else places < min(max(round(count * test_size), 1), count - 1)
        yield np.flatnonzero(~held), np.flatnonzero(held)


def time_splits(time: pl.Series | None, groups: Array, folds: int, test_size: float) -> Iterator[tuple[Array, Array]]:
    """Cut the latest rows into consecutive periods, each tested on a fit to all that is strictly earlier."""
    if time is None:
        raise InputError("A split by time needs a column of times. Name it with time= when reading the data.")
    if time.has_nulls():
        warn(f"Left out {counted(time.null_count(), 'row')} with no time from the split.")
    rows = np.flatnonzero(time.is_not_null().to_numpy())
    moments = time.drop_nulls().rank("min").to_numpy() - 1  # how many rows are earlier
    starts = np.unique(moments)[1:]
    wanted = len(rows) * (1 - test_size * np.arange(folds, 0, -1) / folds)
    cuts = np.unique(starts[np.abs(starts[:, None] - wanted).argmin(axis=0)]) if len(starts) else starts
    if len(cuts) < folds:
        raise InputError(f"The latest rows have too few distinct times for {counted(folds, 'period')}.")
    for first, last in pairwise([*cuts, len(rows)]):
        train, test = rows[moments < first], rows[(moments >= first) & (moments < last)]
        yield train, test[~np.isin(groups[test], groups[train])]
