"""PMF, BPMF, M3F and IPM3F with their defaults, on made-up ratings."""

import numpy as np
import polars as pl
import pytest
from sklearn.base import clone

import thali
from thali.errors import DataWarning, InputError
from thali.model.run import Run
from thali.ratings import BPMF, IPM3F, M3F, PMF

pytestmark = pytest.mark.filterwarnings("error::thali.errors.DataWarning")

MODELS = {
    "PMF": PMF(),
    "BPMF": BPMF(),
    "M3F": M3F(),
    "Gibbs M3F": M3F(method="gibbs"),
    "IPM3F": IPM3F(),
    "Gibbs IPM3F": IPM3F(method="gibbs"),
}
SCALES = {"thumbs": [-1, 1], "stars": [1, 2, 3, 4, 5], "slider": np.arange(-100, 101) / 10}


@pytest.fixture(params=MODELS)
def model(request):
    return clone(MODELS[request.param])


def planted(scale="stars", n_features=3, shape=(150, 60), density=0.6):
    """Return training and test ratings by users who hold binary features, and those features."""
    rng, values = np.random.default_rng(0), np.asarray(SCALES[scale])
    held = rng.random((shape[0], n_features)) < 0.4
    user, item = np.nonzero(rng.random(shape) < density)
    scores = (held @ rng.normal(size=(n_features, shape[1])))[user, item] + rng.normal(0, 0.25, len(user))
    places = np.clip((scores / scores.std() / 4 + 0.5) * len(values), 0, len(values) - 1).astype(int)
    ratings, test = pl.DataFrame({"user": user, "item": item, "rating": values[places]}), rng.random(len(user)) < 0.1
    return ratings.filter(~test), ratings.filter(test), held


def rmse(predictions, test):
    return np.sqrt(np.mean((predictions - test["rating"].to_numpy()) ** 2))


@pytest.mark.filterwarnings("ignore:.*bin")
@pytest.mark.parametrize("scale", SCALES)
def test_defaults_beat_the_items_means_on_any_scale(model, scale):
    train, test, _ = planted(scale)
    predictions = model.fit(train).predict(test["user"], test["item"])
    means = np.bincount(train["item"], train["rating"]) / np.bincount(train["item"])
    assert rmse(predictions, test) < (0.95 if scale == "thumbs" else 0.85) * rmse(means[test["item"]], test)
    assert SCALES[scale][0] <= predictions.min() < predictions.max() <= SCALES[scale][-1]


def test_a_handful_of_ratings_is_enough_for_two_tastes(model):
    tastes = [(user, item, 5 if (item in "AB") == (user % 2) else 1) for user in range(24) for item in "ABCD"]
    if getattr(model, "method", "") == "gibbs":
        model.set_params(iterations=200)  # so few ratings leave a wide posterior to average over
    model.fit(pl.DataFrame(tastes[1:], ["user", "item", "rating"], orient="row"))
    assert model.predict(0, "A")[0] < model.predict(0, "C")[0] - 0.5
    assert model.recommend_for({"A": 5, "C": 1})["item"].to_list() == ["B", "D"]


@pytest.mark.parametrize("method", ["variational", "gibbs"])
@pytest.mark.parametrize("n_features", [1, 8])
def test_ipm3f_finds_the_planted_features_whatever_its_cap(method, n_features):
    train, _, held = planted(n_features=n_features, shape=(300, 120), density=0.9)
    model = IPM3F(method=method, iterations=12).fit(train)
    memberships, held = model.memberships_, held[list(model.users_)]
    assert memberships.shape == (300, model.n_features_)
    assert (np.diff(memberships.mean(axis=0)) < 1e-6).all()
    assert n_features <= model.n_features_ <= n_features + 4
    assert (np.abs(np.corrcoef(held.T, memberships.T)[:n_features, n_features:]).max(axis=1) > 0.85).all()
    assert n_features <= model.set_params(max_features=300).fit(train).n_features_ <= n_features + 4


def test_the_learned_arrays_rebuild_the_predictions(model):
    train, test, _ = planted()
    model.set_params(iterations=8).fit(train)
    user, item = np.searchsorted(model.users_, test["user"]), np.searchsorted(model.items_, test["item"])
    scores = model.user_biases_[user] + model.item_biases_[item]
    scores += (model.user_factors_[user] * model.item_factors_[item]).sum(axis=1)
    levels = model.levels_[(scores[:, None] > model.thresholds_[user]).sum(axis=1)]
    assert np.array_equal(levels, model.predict_level(test["user"], test["item"]))
    assert model.item_factors_.shape == (60, getattr(model, "n_features_", 32))
    if isinstance(model, PMF | BPMF):
        assert scores.clip(1, 5) == pytest.approx(model.predict(test["user"], test["item"]), abs=1e-5)
    trace = model.trace_
    assert trace["measure"].str.starts_with("objective").all() and len(trace) >= 7
    if not isinstance(model, BPMF) and getattr(model, "method", "") != "gibbs":
        assert (trace["objective"].diff()[1:] < 0.002 * trace["objective"][-1]).all()  # the hinge's kink is rounded
        assert trace["objective"][-1] < 0.99 * trace["objective"][0]


def test_pmfs_objective_follows_from_its_arrays():
    train = planted()[0]
    model, (mean, scale) = PMF(penalty=3).fit(train), (train["rating"].mean(), train["rating"].std(ddof=0))
    users, items = model.user_factors_ / scale, model.item_factors_
    biases = model.user_biases_ / scale, (model.item_biases_ - mean) / scale
    scores = (biases[0][:, None] + biases[1] + users @ items.T)[train["user"], train["item"]]
    squares = np.sum(((train["rating"].to_numpy() - mean) / scale - scores) ** 2)
    squares += 3 * (np.sum(users**2) + np.sum(items**2)) + 4 * np.sum(np.concatenate(biases) ** 2)
    assert model.trace_["objective"][-1] == pytest.approx(squares / 2, rel=1e-4)


@pytest.mark.parametrize("method", ["variational", "gibbs"])
def test_ipm3f_warns_at_its_cap(method):
    with pytest.warns(DataWarning, match="cap of 2 features"):
        assert IPM3F(method=method, max_features=2).fit(planted()[0]).n_features_ == 2


@pytest.mark.parametrize("model", [PMF(penalty=1e4), M3F(cost=1e-4), IPM3F(cost=1e-5)], ids=["PMF", "M3F", "IPM3F"])
def test_a_collapse_is_warned_of_and_still_predicts(model):
    with pytest.warns(DataWarning, match="collapsed"):
        model.fit(planted()[0])
    assert np.isfinite(model.recommend(0)["rating"].to_numpy()).all()


def test_any_number_of_threads_and_a_resumed_fit_give_the_same_model(model, tmp_path, monkeypatch):
    train, test, _ = planted()
    monkeypatch.setattr("thali.numerics.regression._BLOCK", 3000)
    model.set_params(iterations=8)
    whole, keep = clone(model).set_params(n_jobs=1).fit(train), Run.keep

    def stop_late(run, stage, state, done=False):
        keep(run, stage, state, done=True)
        if stage == "Fitting factors" and (state[1].mean or state[0] == 6) and not done:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Run, "keep", stop_late)
        model.set_params(n_jobs=2).fit(train, checkpoint=tmp_path / "fit")
    model.fit(train, checkpoint=tmp_path / "fit").save(tmp_path / "model.thali")
    resumed = thali.load(tmp_path / "model.thali")
    assert np.array_equal(whole.predict(test["user"], test["item"]), resumed.predict(test["user"], test["item"]))
    assert whole.info().equals(resumed.info()) and whole.trace_.equals(resumed.trace_)
    assert np.array_equal(getattr(whole, "memberships_", 0), getattr(resumed, "memberships_", 0))


def test_factors_that_do_not_fit_in_memory_are_refused(monkeypatch):
    monkeypatch.setattr("thali.numerics.memory.memory_limit", lambda: 3e6)
    PMF(n_factors=4).fit(planted()[0])
    with pytest.raises(InputError, match="memory"):
        PMF(n_factors=512).fit(planted()[0])
