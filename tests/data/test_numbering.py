"""Numbering ids and sorting rows."""

import numpy as np
import polars as pl
import pytest

from thali.data.tables.values import factorize
from thali.numerics.sorting import sort_keys, stable_sort


@pytest.mark.parametrize("spell", [int, str, "a rather long name for item {}".format])
def test_ids_are_numbered_in_their_own_order(spell):
    rng = np.random.default_rng(0)
    numbers = rng.integers(3000, size=5000).tolist()
    cells = [None if number % 50 == 0 else spell(number) for number in numbers]
    ids, positions = factorize(pl.concat([pl.Series(cells[:1234]), pl.Series(cells[1234:])], rechunk=False))
    assert list(ids) == sorted(set(cells) - {None}, key=int if spell is str else None)
    assert [ids.ids[at] if at >= 0 else None for at in positions] == cells


def test_spellings_of_one_id_meet():
    ids, positions = factorize(pl.Series(["caf\u00e9"] * 40 + [" "] * 40 + [" cafe\u0301 "] * 40))
    assert (ids.ids, positions.tolist()) == (("caf\u00e9",), [0] * 40 + [-1] * 40 + [0] * 40)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ([pl.Series([2**64 - 1, 0], dtype=pl.Int128)], (0, 2**64 - 1)),
        ([pl.Series([2**100, 7], dtype=pl.Int128)], ("7", str(2**100))),
        ([pl.Series([2**63], dtype=pl.UInt64), pl.Series([-1])], ("-1", str(2**63))),
        ([pl.Series([7, None], dtype=pl.Decimal(38, 10))], (7,)),
        ([pl.Series(["7.5", "7"]).cast(pl.Decimal(4, 1))], ("7.0", "7.5")),
        ([pl.Series(["b", None, "a"], dtype=pl.Categorical)], ("a", "b")),
        ([pl.Series([None, None])], ()),
    ],
)
def test_ids_of_every_type_are_integers_of_64_bits_or_text(columns, expected):
    ids, _ = factorize(*columns)
    assert tuple(ids.decode(np.arange(len(ids)))) == ids.ids == expected


@pytest.mark.parametrize("most", [50, 2**62])
def test_the_sort_is_stable(most):
    keys = np.random.default_rng(0).integers(most, size=1003)
    order, ordered = stable_sort(keys.copy())
    assert order.tolist() == np.argsort(keys, kind="stable").tolist()
    assert ordered.tolist() == sorted(keys)


def test_sort_keys_compare_as_rows_do():
    rng = np.random.default_rng(0)
    pools = [[-1, 0, 2**30], [-(2**62), 5, 2**62], [0.5, 1e300, -3.0], [7.0, 2.0**30], [0, 2**30], [-3000, 0, 6000]]
    columns = [rng.choice(pool, 2000) for pool in pools]
    assert np.argsort(sort_keys(*columns), kind="stable").tolist() == np.lexsort(columns[::-1]).tolist()


def test_a_long_column_of_text_is_numbered_like_a_short_one():
    cells = [None, "", " a", "a", *(f"id {at}" for at in range(40_000))]
    places = np.random.default_rng(0).permutation(np.arange(300_000) % len(cells))
    (ids, short), (same, long) = factorize(pl.Series(cells)), factorize(pl.Series(cells).gather(places))
    assert ids.ids == same.ids and np.array_equal(long, short[places])
