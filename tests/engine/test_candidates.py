"""Merging the sources' candidates, against plain dictionaries."""

import numpy as np
import pytest

from thali.engine.candidates import Candidates, Wanted
from thali.numerics.rows import Rows


def drawn(rng, items):
    scores = rng.random(60, np.float32) + np.float32(0.01)
    return Rows(np.array([0, 25, 25, 60]), rng.choice(items, 60).astype(np.int32), scores)


@pytest.mark.parametrize(("largest", "rounding"), [(0, 0), (50, 0), (2**31 - 1, 1e-6)])
def test_an_item_is_added_once_with_its_highest_score(largest, rounding):
    rng = np.random.default_rng(0)
    items = np.append(rng.integers(largest + 1, size=20), largest)
    first, second, best = drawn(rng, items), drawn(rng, items), {}
    for rows in first, second:
        for key, score in zip(rows.keys().tolist(), rows.data.tolist(), strict=True):
            best[key] = max(score, best.get(key, 0))
    found = Candidates.given(range(3)).adding(first).adding(second).rows
    assert found.keys().tolist() == sorted(best)
    np.testing.assert_allclose(found.data, [best[key] for key in sorted(best)], rtol=rounding)


def test_eligible_items_are_allowed_and_not_barred():
    rng = np.random.default_rng(0)
    rows, barred, allowed = drawn(rng, 50), drawn(rng, 50), rng.random(50) < 0.7
    found = Wanted(5, allowed, barred).eligible(rows)
    for at in range(3):
        assert found[at].tolist() == [item for item in rows[at] if allowed[item] and item not in barred[at]]
