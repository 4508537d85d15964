"""Fading counts and their table, against plain sums."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thali.features.fading import FadingCounts
from thali.numerics.keyed import KeyedTable


@given(st.lists(st.dictionaries(st.integers(0, 300), st.integers(1, 9), max_size=120), max_size=12))
def test_a_keyed_table_is_a_dict_whose_earlier_versions_last(batches):
    versions, keys = [(KeyedTable.empty(np.zeros(0, np.int64)), {})], np.arange(302)
    for batch in batches:
        table, truth = versions[-1]
        rows = np.array(sorted(batch.items()), np.int64).reshape(-1, 2)
        versions.append((table.put(rows[:, 0], rows[:, 1]), truth | batch))
    for table, truth in versions:
        is_there, (values,) = table.get(keys)
        assert values.tolist() == [truth.get(key, 0) for key in keys]
        assert keys[is_there].tolist() == sorted(truth) == table.keys_between(0, 999).tolist()


def test_fading_counts_are_their_sums_in_any_order_of_arrival():
    rng, half_lives = np.random.default_rng(0), np.array([[3, 40, np.inf], [1, 10, 100]])
    keys, times, amounts = rng.integers(50, size=600), rng.uniform(0, 100, 600), rng.random((600, 2))
    counts = FadingCounts.empty(half_lives.tolist(), 0)
    for part in np.array_split(np.arange(600), 40):
        counts = counts.added(keys[part], times[part], amounts[part], times[part].max())
    truth = np.zeros((51, 2, 3))
    np.add.at(truth, keys, amounts[:, :, None] * 0.5 ** ((102 - times)[:, None, None] / half_lives))
    assert counts.at(np.arange(51), 102) == pytest.approx(truth, rel=1e-3, abs=1e-9)
    assert counts.totals_at(102) == pytest.approx(truth.sum(axis=0), rel=1e-3)
