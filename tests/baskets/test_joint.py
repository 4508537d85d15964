"""BasketModel's distribution of whole baskets, against the baskets that it was fitted to."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import thali
from tests.contract.cases import fitted
from thali import read_baskets
from thali.baskets import BasketModel
from thali.baskets.fit.joint.counting import updated_joint
from thali.baskets.queries.distributions.mixture import MixtureDistribution

N_COMMON, N_KITS, KIT = 1000, 10, 8
N_ITEMS = N_COMMON + N_KITS * KIT


@pytest.fixture(scope="module")
def baskets():
    """Popular items at random, and rare kits that only ever come whole, in small baskets."""
    rng = np.random.default_rng(0)
    popularity = 1 / (np.arange(N_COMMON) + 5)
    draws = rng.choice(N_COMMON, (6000, 60), p=popularity / popularity.sum())
    baskets = [set(row[: rng.integers(1, rng.choice([8, 60]))].tolist()) for row in draws]
    for place in range(30 * N_KITS):  # each kit is in one basket in 200
        first = N_COMMON + place % N_KITS * KIT
        baskets[place] = {*draws[place, : place // N_KITS % 5].tolist(), *range(first, first + KIT)}
    return [sorted(basket) for basket in baskets]


@pytest.fixture(scope="module")
def model(baskets):
    return BasketModel(n_jobs=1).fit(baskets)


def frequencies(baskets, given=()):
    baskets = [basket for basket in baskets if set(given) <= set(basket)]
    return np.bincount(np.concatenate(baskets), minlength=N_ITEMS) / len(baskets)


def marginals(model, given=()):
    return model.marginals(given=given).sort("item")["probability"].to_numpy()


def test_marginals_are_the_frequencies(model, baskets):
    assert marginals(model) == pytest.approx(frequencies(baskets), rel=0.02, abs=0.001)


@pytest.mark.parametrize("given", [[N_COMMON], [N_ITEMS - 1], [N_COMMON + 11, N_COMMON + 12], [0], [300], [1, 20]])
def test_conditionals_and_sizes_are_the_datas(model, baskets, given):
    found, real = marginals(model, given), frequencies(baskets, given)
    assert np.abs(found - real)[np.argsort(-real)[:8]].mean() < 0.09
    assert found.sum() == pytest.approx(real.sum(), rel=0.25)


@pytest.mark.parametrize("given", [[], [N_COMMON + 3]])
def test_samples_follow_the_marginals(model, given):
    chances, found = marginals(model, given), frequencies(model.sample(3000, given=given, random_state=0))
    assert (np.abs(found - chances) < 5 * np.sqrt((chances * (1 - chances) + 1e-3) / 3000)).all()


@pytest.mark.parametrize("size", [None, KIT])
def test_the_best_set_for_a_part_of_a_kit_is_the_kit(model, size):
    assert model.best_set(given=[N_COMMON], size=size)[:KIT] == list(range(N_COMMON, N_COMMON + KIT))


@pytest.mark.parametrize("size", [2, 100, 500])
def test_samples_reach_sizes_that_the_data_lacks(model, size):
    assert {len(set(basket)) for basket in model.sample(3, size=size, given=[5], random_state=0)} == {size}


def test_no_segment_spells_out_a_basket(baskets):
    odd = list(range(2000, 2200))
    segments = BasketModel(n_jobs=1).fit([*baskets[:1500], odd])._record.joint.segments
    assert (segments.items[-200:] / segments.baskets).max() < 0.2


def test_later_baskets_and_new_items_are_counted(model, baskets):
    later = [[N_ITEMS, N_ITEMS + 1, at] for at in range(40)] + [[N_ITEMS]] * 10
    whole = read_baskets(baskets + later)
    pairs = thali.baskets.Modular().fit(whole)._record.counts.pairs
    joint = updated_joint(
        model._record.joint,
        whole.sets.take(np.flatnonzero(whole.sets.matrix(N_ITEMS + 2)[:, [N_ITEMS]].toarray())),
        pairs,
    )
    joint.check(N_ITEMS + 2)
    assert MixtureDistribution(joint).marginals(np.int32([N_ITEMS]))[N_ITEMS + 1] == pytest.approx(0.8, abs=0.08)


def test_a_long_tail_takes_nothing_from_a_popular_item():
    baskets = [["bag", f"x{at}"] if at % 2 else [f"x{at}", f"y{at}"] for at in range(1000)]
    model = BasketModel().fit(read_baskets(baskets, layout="lists"))
    assert model.marginals().row(0) == ("bag", pytest.approx(0.5, abs=0.05))


@pytest.mark.parametrize(
    "baskets",
    [[[0]], [[0, 1]], [[0], [1]], [list(range(20))] * 30, [[at] for at in range(20)], [[0, at] for at in range(1, 20)]],
)
def test_degenerate_data_gives_a_distribution(baskets, tmp_path):
    BasketModel().fit(read_baskets(baskets, layout="lists")).save(tmp_path / "odd.thali")
    model = thali.load(tmp_path / "odd.thali")
    assert np.isfinite(model.log_prob([model.items_, [], [0]])).all()
    assert marginals(model).sum() == pytest.approx(np.mean(list(map(len, baskets))), rel=0.3)
    assert all(model.sample(5, given=[0], random_state=0))
    assert model.best_set()


def test_crafted_counts_are_refused(model):
    joint = model._record.joint
    for change in ({"parents": joint.parents + N_ITEMS}, {"order": joint.order[::-1]}, {"order": joint.order * 0}):
        with pytest.raises(ValueError, match="not valid"):
            replace(joint, **change).check(N_ITEMS)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_older_files_answer_as_a_new_fit_does(version):
    old, new = (
        thali.load(Path(__file__).parents[1] / "model/saved" / version / "BasketModel.thali"),
        fitted("BasketModel"),
    )
    assert marginals(old) == pytest.approx(marginals(new), abs=0.01)
    gaps = [np.abs(marginals(old, [item]) - marginals(new, [item])).max() for item in old.items_]
    ignoring = [np.sort(np.abs(marginals(new) - marginals(new, [item])))[-2] for item in old.items_]
    assert np.mean(gaps) < np.mean(ignoring) / 2  # 0.13 and 0.41
    assert len(old.sample(2, size=3)[0]) == len(old.best_set(size=3)) == 3


@pytest.mark.filterwarnings("ignore::thali.DataWarning")
def test_a_real_shops_rare_items(real_data):
    data = read_baskets(real_data / "online-retail/online_retail.csv.gz")
    model, baskets = BasketModel().fit(data), data.to_lists()
    for item in "23518", "21664":
        held, chances = [basket for basket in baskets if item in basket], model.marginals(given=[item])
        assert chances["probability"].sum() == pytest.approx(np.mean(list(map(len, held))), rel=0.25)
        for other, chance in chances.select("item", "probability").head(3).iter_rows():
            assert chance == pytest.approx(np.mean([other in basket for basket in held]), abs=0.12)
