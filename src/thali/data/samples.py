"""Made-up data with readable names and planted structure, for the demo, the docs and the tests."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

# An occasion is a list of needs. The products of one need are substitutes; those of one occasion are complements.
OCCASIONS = {
    "pasta night": [("pasta", "gnocchi"), ("sauce", "pesto"), ("parmesan",), ("red wine", "white wine")],
    "film night": [("cola", "diet cola", "lemonade"), ("chips", "popcorn"), ("salsa",)],
    "breakfast": [("bread", "bagels"), ("butter", "margarine"), ("jam", "honey"), ("eggs",)],
    "tea time": [("tea", "coffee"), ("milk", "oat milk"), ("biscuits",), ("sugar",)],
    "curry": [("rice", "naan"), ("lentils", "paneer"), ("yoghurt",), ("mango chutney",)],
    "cleaning": [("soap", "eco soap"), ("sponge",), ("bin bags",)],
}
FILMS = {
    "space": ["Orbit Zero", "The Last Relay", "Red Dust", "Signal Lost", "Cold Comet", "Ten Moons"],
    "comedy": ["Wrong Wedding", "Uncle Trouble", "The Big Nap", "Office Goats", "Bad Directions", "Soup for Six"],
    "crime": ["Night Ledger", "The Quiet Alibi", "Harbour Rats", "Dead Letter Day", "Glass Witness", "Ninth Key"],
    "romance": ["Letters to June", "Two Umbrellas", "Slow Train South", "Almost April", "The Long Waltz", "Plus One"],
    "cartoon": ["Pip the Otter", "Robot Bakery", "Tiny Dragons", "Captain Turnip", "The Sock Thief", "Moon Mice"],
}
_CLUBS = 6
_FIRST_NAMES = "ann bob cy dee eli fay gus hal ida jo kit lee max nia oz pia quin raj sue tom".split()  # noqa: SIM905


def _people(count: int) -> list[str]:
    names = _FIRST_NAMES
    return [f"{names[at % len(names)]}{at // len(names) + 1 if at >= len(names) else ''}" for at in range(count)]


def made_up_orders(n_orders: int = 4000, seed: int = 0) -> pl.DataFrame:
    """Return order lines (order, item). An order serves one or two occasions, with one product for each need."""
    rng = np.random.default_rng(seed)
    occasions = list(OCCASIONS.values())
    lines = []
    for order in range(1001, 1001 + n_orders):
        for occasion in rng.choice(len(occasions), 1 + (rng.random() < 0.35), replace=False):
            for rank, products in enumerate(occasions[occasion]):
                if rng.random() < 0.9 - 0.15 * rank:
                    lines.append((order, products[min(rng.geometric(0.6), len(products)) - 1]))
    return pl.DataFrame(lines, schema=["order", "item"], orient="row")


def made_up_products(seed: int = 0) -> pl.DataFrame:
    """Return the shop's products (item, aisle, type, price, margin, in_stock). The last has no sales yet."""
    rng = np.random.default_rng(seed)
    rows = [(item, aisle, need[0]) for aisle, needs in OCCASIONS.items() for need in needs for item in need]
    rows.append(("cherry cola", "film night", "cola"))
    return pl.DataFrame(rows, schema=["item", "aisle", "type"], orient="row").with_columns(
        price=rng.integers(10, 80, len(rows)) / 10,
        margin=rng.integers(5, 21, len(rows)) / 10,
        in_stock=np.arange(len(rows)) % 7 != 6,
    )


def made_up_events(n_users: int = 300, seed: int = 0) -> pl.DataFrame:
    """Return half a year of the shop's log (user, order, time, item), from January 2026.

    Each customer has their own occasions and brands, and shops at their own pace. Cleaning often follows a curry,
    and lemonade catches on in the last month.
    """
    rng = np.random.default_rng(seed)
    occasions, names, lines = list(OCCASIONS.values()), list(OCCASIONS), []
    for user in _people(n_users):
        habits, brands = rng.dirichlet(np.full(len(occasions), 0.5)), rng.geometric(0.5, (len(occasions), 4)) - 1
        gap, day, occasion = rng.uniform(7, 30), rng.uniform(0, 40), -1
        while day < 180:
            cleans = occasion == names.index("curry") and rng.random() < 0.6
            occasion = names.index("cleaning") if cleans else rng.choice(len(occasions), p=habits)
            items = [
                need[min(brands[occasion, rank] if rng.random() < 0.85 else rng.integers(3), len(need) - 1)]
                for rank, need in enumerate(occasions[occasion])
                if rng.random() < 0.9 - 0.15 * rank
            ]
            items += ["lemonade"] * (rng.random() < (day - 150) / 60 and "lemonade" not in items)
            lines += [(user, int(day * 86_400), item) for item in items]
            day += gap * rng.uniform(0.7, 1.3)
    log = pl.DataFrame(lines, schema=["user", "second", "item"], orient="row").sort(
        "second", "user", maintain_order=True
    )
    time = pl.datetime(2026, 1, 1) + pl.duration(seconds="second")
    return log.select("user", order=pl.struct("second", "user").rle_id().cast(pl.Int64) + 1001, time=time, item="item")


def made_up_ratings(n_users: int = 400, seed: int = 0) -> pl.DataFrame:
    """Return ratings (user, item, rating) from 1 to 5. People watch more of the genres that they like."""
    rng = np.random.default_rng(seed)
    titles = np.array([title for films in FILMS.values() for title in films])
    genres = np.repeat(np.arange(len(FILMS)), [len(films) for films in FILMS.values()])
    taste = rng.normal(size=(n_users, len(FILMS)))[:, genres]
    fame, quality = rng.normal(0, 0.5, (2, len(titles)))
    user, film = np.nonzero(rng.logistic(size=taste.shape) < taste + fame - 0.4)
    stars = np.rint(3.1 + 0.9 * taste[user, film] + quality[film] + rng.normal(0, 0.45, len(user))).clip(1, 5)
    return pl.DataFrame({"user": np.array(_people(n_users))[user], "item": titles[film], "rating": stars.astype(int)})


def made_up_films() -> pl.DataFrame:
    """Return the genre of each made-up film (item, genre)."""
    rows = [(title, genre) for genre, films in FILMS.items() for title in films]
    return pl.DataFrame(rows, schema=["item", "genre"], orient="row")


def made_up_friendships(n_people: int = 180, seed: int = 0) -> pl.DataFrame:
    """Return an undirected graph (source, target) in which most friends share one of six clubs."""
    rng = np.random.default_rng(seed)
    member = np.eye(_CLUBS, dtype=bool)[np.arange(n_people) % _CLUBS]
    member |= rng.random(member.shape) < 0.03
    sociable = rng.lognormal(0, 0.35, n_people)
    chance = np.where(member @ member.T, 0.25, 0.002) * np.outer(sociable, sociable)
    source, target = np.nonzero(np.triu(rng.random(chance.shape) < chance, 1))
    people = np.array(_people(n_people))
    return pl.DataFrame({"source": people[source], "target": people[target]})


def write_examples(folder: Path) -> None:
    """Write the files that the guides' examples read."""
    tables: dict[str, Callable[[], pl.DataFrame]] = {
        "orders": made_up_orders, "products": made_up_products, "events": made_up_events,
        "ratings": made_up_ratings, "films": made_up_films, "edges": made_up_friendships,
    }  # fmt: skip
    folder.mkdir(exist_ok=True)
    for name, make in tables.items():
        make().write_csv(folder / f"{name}.csv")


if __name__ == "__main__":
    write_examples(Path("examples"))
