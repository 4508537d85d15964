import numpy as np
import polars as pl
import pytest

from thali.data.ids import Vocabulary
from thali.data.side import read_side_tables
from thali.learning.likeness.catalogue import PaperLikeness

N_ITEMS, N_SOLD = 600, 560
KIND = np.arange(N_ITEMS) % 40


def learned(columns, leanings, names=None, seed=0):
    """An item's behaviour is noise, plus a direction for each of its groups in `leanings`, times a strength."""
    rng = np.random.default_rng(seed)
    behaviour = rng.standard_normal((N_ITEMS, 64))
    for groups, strength in leanings:
        behaviour += strength * rng.standard_normal((groups.max() + 1, 64))[groups]
    behaviour = (behaviour / np.linalg.norm(behaviour, axis=1, keepdims=True)).astype(np.float32)[:N_SOLD]
    items = Vocabulary(tuple(range(N_ITEMS)), names)
    frame = pl.DataFrame({"item": range(N_ITEMS), **columns}) if columns else None
    (table,) = read_side_tables({"table": (frame, items)}, ())
    return PaperLikeness.learn(items, table, behaviour, 1.0 + KIND[:N_SOLD])


def labels(groups):
    return [f"group {group}" for group in groups]


@pytest.mark.parametrize("seed", range(3))
def test_the_kind_is_told_from_a_maker_an_aisle_and_noise(seed):
    rng = np.random.default_rng(seed)
    maker, noise = (KIND // 4 * 2 + rng.integers(0, 4, N_ITEMS)) % 20, rng.integers(0, 40, (8, N_ITEMS))
    columns = {"maker": labels(maker), "aisle": labels(KIND // 4), "type": labels(KIND), "price": rng.random(N_ITEMS)}
    columns |= {f"noise {at}": labels(groups) for at, groups in enumerate(noise)}
    likeness = learned(columns, [(KIND, 0.7), (KIND // 4, 0.5), (maker, 0.6)], seed=seed)
    assert [kind.label for kind in likeness.kinds] == ["type", "aisle"]
    assert likeness.weights.keys() == {"maker", "aisle", "type"}


def test_donors_have_sales_and_are_of_the_kind_and_sales_are_guessed_from_it():
    likeness = learned({"type": [*labels(KIND[:-1]), None]}, [(KIND, 1.0)])
    new = np.arange(N_SOLD, N_ITEMS)
    donors = likeness.donors(new, 5)
    assert donors.sizes.tolist() == [5] * 39 + [0]
    assert (donors.indices < N_SOLD).all()
    assert (KIND[donors.indices] == KIND[new][donors.owners()]).all()
    assert np.bincount(donors.owners(), donors.data) == pytest.approx(1)
    expected = np.append((14 * (1 + KIND[new][:-1]) + 2 * 20.5) / 16, 20.5)
    assert likeness.expected_sales(likeness.counts)[new] == pytest.approx(expected, rel=0.01)


def test_a_word_for_the_kind_outweighs_an_equally_rare_word_for_the_pattern():
    pattern = np.arange(N_ITEMS) // 15
    names = tuple(f"Thing{kind}s, PATTERN{other}" for kind, other in zip(KIND, pattern, strict=True))
    alike = learned({}, [(KIND, 1.0)], names).to_all(0)
    assert alike[KIND == 0].min() > 5 * alike[KIND != 0].max() > 0


def test_sizes_are_near_within_a_unit():
    sizes = [
        f"{2 ** (kind % 20 / 2) * (1 + item / 1e4):.3f} {'ml' if kind < 20 else 'g'}" for item, kind in enumerate(KIND)
    ]
    alike = learned({"size": sizes}, [(KIND, 1.0)]).to_all(5)
    assert alike[45] > alike[46] > alike[47] > alike[65]
