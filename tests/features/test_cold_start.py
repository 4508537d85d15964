import numpy as np
import polars as pl
import pytest

from thali.data.ids import Vocabulary
from thali.data.side import read_side_tables
from thali.features.item_content import ItemContent
from thali.features.relations.cold import ColdStart
from thali.features.relations.kinds import find_kinds

N_ITEMS, N_SOLD = 600, 560
KIND = np.arange(N_ITEMS) % 40


def learned(columns, leanings, seed=0):
    """An item's behaviour is noise, plus a direction for each of its groups in `leanings`, times a strength."""
    rng = np.random.default_rng(seed)
    behaviour = rng.standard_normal((N_ITEMS, 64))
    for groups, strength in leanings:
        behaviour += strength * rng.standard_normal((groups.max() + 1, 64))[groups]
    behaviour = (behaviour / np.linalg.norm(behaviour, axis=1, keepdims=True)).astype(np.float32)[:N_SOLD]
    items = Vocabulary(tuple(range(N_ITEMS)))
    frame = pl.DataFrame({"item": range(N_ITEMS), **columns}) if columns else None
    (table,) = read_side_tables({"table": (frame, items)}, ())
    counts = np.float32(np.where(np.arange(N_ITEMS) < N_SOLD, 4 + KIND, 0))
    content = ItemContent.learn(items, table, behaviour, counts[:N_SOLD])
    return ColdStart(content, counts, counts), find_kinds(content.fields, behaviour, counts[:N_SOLD])


def labels(groups):
    return [f"group {group}" for group in groups]


@pytest.mark.parametrize("seed", range(3))
def test_the_kind_is_told_from_a_maker_an_aisle_and_noise(seed):
    rng = np.random.default_rng(seed)
    maker, noise = (KIND // 4 * 2 + rng.integers(0, 4, N_ITEMS)) % 20, rng.integers(0, 40, (8, N_ITEMS))
    columns = {"maker": labels(maker), "aisle": labels(KIND // 4), "type": labels(KIND), "price": rng.random(N_ITEMS)}
    columns |= {f"noise {at}": labels(groups) for at, groups in enumerate(noise)}
    _, kinds = learned(columns, [(KIND, 0.7), (KIND // 4, 0.5), (maker, 0.6)], seed=seed)
    assert [kind.label for kind in kinds] == ["type", "aisle"]


def test_neighbours_have_sales_and_are_of_the_kind_and_sales_are_guessed_from_it():
    cold, _ = learned({"type": [*labels(KIND[:-1]), None]}, [(KIND, 1.0)])
    new = np.arange(N_SOLD, N_ITEMS)
    found = cold.borrowing(new).neighbours.take(new)
    assert found.sizes.tolist() == [14] * 39 + [0]
    assert (found.indices < N_SOLD).all()
    assert (KIND[found.indices] == KIND[new][found.owners()]).all()
    assert np.bincount(found.owners(), found.data) == pytest.approx(1)
    assert cold.expected[new] == pytest.approx(np.append((14 * (4 + KIND[new][:-1]) + 3 * 23.5) / 17, 23.5), rel=0.01)
