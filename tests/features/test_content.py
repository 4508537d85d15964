"""Content against plain TF-IDF, and against planted structure."""

import numpy as np
import polars as pl
import pytest

from thali.data.ids import Vocabulary
from thali.data.side import read_side_tables
from thali.features.fields import read_fields
from thali.features.item_content import ItemContent
from thali.numerics.rows import Rows

N = 240
ITEMS, GROUPS = Vocabulary(tuple(range(N))), np.arange(N) % 6
BEHAVIOUR = np.eye(6, dtype=np.float32)[GROUPS] + np.random.default_rng(1).normal(0, 0.05, (N, 6)).astype(np.float32)


def table_of(**columns):
    return read_side_tables({"item_features": (pl.DataFrame({"item": np.arange(N), **columns}), ITEMS)}, ())[0]


def titles(words, joint=" "):
    rng = np.random.default_rng(0)
    return [joint.join([words[group], *(f"w{at}" for at in rng.integers(400, size=2))]) for group in GROUPS]


def learned(**columns):
    return ItemContent.learn(ITEMS, table_of(**columns), BEHAVIOUR, np.full(N, 20))


def test_categories_match_by_the_cosine_of_their_tf_idf():
    rng = np.random.default_rng(0)
    held = rng.random((N, 12)) < np.linspace(0.1, 0.5, 12)
    held[:, 0] |= ~held.any(axis=1)
    tags = [[f"tag {at}" for at in np.flatnonzero(row)] for row in held]
    content = ItemContent(tuple(read_fields(ITEMS, table_of(tags=tags))))
    rows = held * np.log((N + 1) / held.sum(axis=0))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    assert content.similarities(7, np.arange(N)) == pytest.approx(rows @ rows[7], abs=1e-5)
    found = content.nearest(Rows.one(np.int32([7, 8]), np.float32([1, 2])), content.index(np.arange(N)), 5, effort=9)
    assert found.data == pytest.approx(np.sort(rows @ (rows[7] + 2 * rows[8]))[::-1][:5], abs=1e-5)


@pytest.mark.parametrize(
    "column",
    [
        titles(["tea", "jam", "soap", "Wine", "nails", "bread"]),
        titles(["緑茶", "果醬", "石鹸", "葡萄", "鉄釘", "麺麭"], joint=""),
        titles(["चाय", "मुरब्बा", "साबुन", "शराब", "कील", "रोटी"]),
        (np.eye(6)[GROUPS] + np.random.default_rng(2).normal(0, 0.2, (N, 6))).tolist(),
    ],
    ids=["English", "Chinese", "Hindi", "vectors"],
)
def test_a_cold_item_borrows_the_behaviour_of_its_group(column):
    content, is_known = learned(about=column), np.arange(N) >= 30
    guessed = content.borrowed(BEHAVIOUR - BEHAVIOUR.mean(axis=0), is_known)
    assert (guessed[:30].argmax(axis=1) == GROUPS[:30]).mean() > 0.85


def test_an_item_borrows_nothing_from_itself():
    content = learned(kind=[f"kind {group}" for group in GROUPS])
    values = np.zeros((N, 1))
    values[3] = 1
    guessed = content.borrowed(values, np.ones(N, bool))[:, 0]
    assert guessed[3] == pytest.approx(0, abs=1e-6)
    assert guessed[9] == pytest.approx(1 / 42)


def test_noise_and_ids_in_disguise_are_left_out():
    rng = np.random.default_rng(0)
    noise = {f"text {at}": rng.integers(3 + 9 * at, size=N).astype(str) for at in range(5)}
    noise |= {"price": rng.random(N), "code": [f"x{at}" for at in range(N)], "in_stock": rng.random(N) < 0.5}
    assert learned(**noise) is None
    assert [field.label for field in learned(**noise, kind=[f"kind {at}" for at in GROUPS]).fields] == ["kind"]


def test_reading_only_the_changed_rows_equals_reading_all():
    words = ["tea", "jam", "soap", "wine", "nails", "bread"]
    content, changed = learned(about=titles(words)), titles(words)
    assert content.reread(ITEMS, table_of(about=changed), np.array([4, 9])) is content
    changed[4], changed[9] = "tea w1", None
    some, whole = (content.reread(ITEMS, table_of(about=changed), rows) for rows in (np.array([4, 9]), None))
    assert np.array_equal(some.similarities(4, np.arange(N)), whole.similarities(4, np.arange(N)))
    assert some.similarities(4, np.array([0])) > 0 == some.similarities(9, np.array([3]))
