"""A made-up shop whose table says what its products are, among columns that say other things or nothing."""

import numpy as np
import polars as pl

N_TYPES, PER_TYPE = 40, 8


def products(seed=0):
    """Types come four to an aisle. A maker works in two aisles, and `shelf` and `price` are noise."""
    rng = np.random.default_rng(seed)
    item = np.arange(N_TYPES * PER_TYPE)
    kind = item // PER_TYPE
    return pl.DataFrame(
        {
            "item": item,
            "maker": [f"maker {at}" for at in kind // 8 * 2 + item % 2],
            "aisle": [f"aisle {at}" for at in kind // 4],
            "type": [f"type {at}" for at in kind],
            "shelf": [f"shelf {at}" for at in rng.integers(0, 30, len(item))],
            "price": rng.integers(100, 900, len(item)) / 100,
        }
    )


def names():
    return {item: f"brand{item % 7} thing{item // PER_TYPE} no{item}" for item in range(N_TYPES * PER_TYPE)}


def orders(count=12_000, seed=0, without=()):
    """Each order follows a recipe of four types, two from one aisle. Of a type, the first products sell best."""
    recipes = [[kind, kind ^ 1, (7 * kind + 3) % N_TYPES, (11 * kind + 17) % N_TYPES] for kind in range(N_TYPES)]
    rng = np.random.default_rng(seed)
    shares = 0.75 ** np.arange(PER_TYPE)
    items = np.array(recipes)[rng.integers(0, N_TYPES, count)] * PER_TYPE
    items += rng.choice(PER_TYPE, items.shape, p=shares / shares.sum())
    lines = pl.DataFrame({"order": np.arange(count).repeat(4), "item": items.ravel()})
    return lines.unique(maintain_order=True).filter(~pl.col("item").is_in(list(without)))


def shuffled(table):
    return table.with_columns(pl.col(name).shuffle(at) for at, name in enumerate(table.columns[1:]))
