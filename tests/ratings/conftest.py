from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import thali


@pytest.fixture(scope="session")
def planted():
    """Made-up ratings from three hidden dimensions. Users mostly choose from one of four genres."""
    rng = np.random.default_rng(0)
    n_users, n_items = 600, 120
    tastes, traits = rng.normal(0, 0.7, (n_users, 3)), rng.normal(0, 0.7, (n_items, 3))
    quality, genre = rng.normal(0, 0.5, n_items), np.arange(n_items) % 4
    chances = np.where(np.arange(n_users)[:, None] % 4 == genre, 0.7, 0.12)
    user, item = np.nonzero(rng.random(chances.shape) < chances)
    score = (tastes[user] * traits[item]).sum(axis=1) + quality[item]
    noisy = score + rng.normal(0, 0.5, len(score))
    frame = pl.DataFrame({"user": user, "item": item, "rating": np.rint(3.2 + noisy).clip(1, 5), "noisy": noisy})
    held = rng.random(len(frame)) < 0.2
    items = pl.DataFrame({"item": np.arange(n_items), "quality": quality, "genre": genre.astype(str)})
    return SimpleNamespace(
        train=frame.filter(~held).drop("noisy"),
        test=frame.filter(held).drop("noisy"),
        noisy=frame.drop("rating"),
        items=items.hstack(pl.DataFrame(traits)),
        users=pl.DataFrame({"user": np.arange(n_users)}).hstack(pl.DataFrame(tastes)),
    )


@pytest.fixture(scope="session")
def fitted(planted):
    return thali.RatingModel().fit(planted.train)


@pytest.fixture(scope="session")
def rmse():
    def error(model, test):
        return np.sqrt(np.mean((model.predict(test["user"], test["item"]) - test["rating"].to_numpy()) ** 2))

    return error


@pytest.fixture(scope="session", params=["RatingModel", "PMF", "IPM3F"])
def any_model(request, planted, fitted):
    return fitted if request.param == "RatingModel" else getattr(thali.ratings, request.param)().fit(planted.train)
