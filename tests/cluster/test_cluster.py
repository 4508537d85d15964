import os
import signal
import subprocess
import sys
from datetime import date

import numpy as np
import polars as pl
import psutil
import pytest

import thali
from tests.cluster.conftest import spread
from thali import DataWarning, InputError
from thali.cluster import ParquetDataset
from thali.cluster.connection import Cluster, connect
from thali.cluster.dealing import shards_of
from thali.cluster.executors import executor_for
from thali.cluster.sharding import shard_baskets, shard_ratings
from thali.data import samples
from thali.numerics.threads import Workers


@pytest.fixture(scope="module")
def ratings():
    frame = samples.made_up_ratings(3000).sample(fraction=1, shuffle=True, seed=0)
    return frame[6000:], frame[:6000].join(frame[6000:], on="user", how="semi")


def test_shards_hold_every_row_once(two_nodes, tmp_path):
    frame = samples.made_up_ratings().rename({"user": "who"})
    folder = spread(pl.concat([frame, frame[:6].with_columns(rating=None), frame[:7]]), tmp_path / "ratings")
    with connect(two_nodes.address) as cluster:
        with pytest.warns(DataWarning) as caught:
            sharded = shard_ratings(cluster, ParquetDataset(folder, user="who", names={"Red Dust": "Mars"}))
        assert sum("left out 6 rows" in str(note.message) for note in caught) == 1
        assert len(sharded.rows) == 2
        assert "Mars" in sharded.items.names
        by_item = sharded.rows.transposed(sharded.item_counts).spooled()
        found = zip(
            sharded.users.decode(by_item.indices), sharded.items.decode(by_item.owners()), by_item.values, strict=True
        )
        assert sorted(found) == sorted(frame.rows())

        orders = samples.made_up_orders(500).with_columns(pl.col("item").rank("dense"))  # integers stay integers
        sharded = shard_baskets(cluster, spread(orders, tmp_path / "orders"))
        sets = sharded.rows.spooled()
        found = [sorted(sharded.items.decode(sets[row])) for row in range(len(sets))]
        assert sorted(found) == sorted(thali.read_baskets(orders).to_lists())


def test_threads_and_a_cluster_run_the_same_tasks(two_nodes):
    for cluster in None, two_nodes.address:
        with Workers(2) as workers, executor_for(cluster, workers) as executor:
            assert executor.each(pow, range(5), 2) == [0, 1, 4, 9, 16]
            assert executor.each(pow, [], 2) == []
            cubes, modulus = executor.keep(pow, [(2, 3), (3, 3)]), executor.share(5)
            assert executor.map(divmod, [(cube, modulus) for cube in cubes]) == [(1, 3), (5, 2)]


def test_an_id_has_one_shard_on_every_machine_whatever_its_type():
    assert shards_of(pl.Series(["123456789"]), 2**32).to_list() == [0xCBF43926]  # CRC-32's published check value
    ids = pl.Series(np.arange(8000) // 2 * 8)
    assert shards_of(ids, 8).equals(shards_of(ids.cast(pl.String), 8))
    assert np.bincount(shards_of(ids, 8)) == pytest.approx([1000] * 8, rel=0.15)


def test_linked_parts_keep_their_partitions(tmp_path):
    pl.DataFrame({"item": ["tea"], "rating": [5]}).write_parquet(tmp_path / "blob")
    (folder := tmp_path / "ratings" / "user=ann").mkdir(parents=True)
    (folder / "part.parquet").symlink_to(tmp_path / "blob")
    (piece,) = ParquetDataset(folder.parent)._pieces()
    assert thali.read_ratings(piece.open()).to_frame().rows() == [("ann", "tea", 5)]


def test_a_checkpoint_knows_shards_by_their_content_whatever_the_cores(two_nodes, tmp_path, monkeypatch):
    frame = samples.made_up_ratings()
    renamed = frame.with_columns(pl.col("item") + " 2")
    rerated = frame.with_columns(pl.col("rating").reverse())
    with connect(two_nodes.address) as cluster:
        first, again, *others = (
            shard_ratings(cluster, spread(data, tmp_path / str(number))).fingerprint
            for number, data in enumerate([frame, frame.reverse(), renamed, rerated])
        )
        monkeypatch.setattr(Cluster, "cores", 1)
        assert shard_ratings(cluster, tmp_path / "0").fingerprint == first
    assert first == again
    assert first not in others


def test_what_no_single_file_knows_is_settled_over_all(two_nodes, tmp_path):
    days = [date(2026, 1, day) for day in (1, 9, 2, 1, 9, 2)]
    frame = pl.DataFrame({"order": [1, 2, 3] * 2, "item": [10, 10, 10, 11, 12, 99], "time": days})
    folder = spread(frame, tmp_path / "orders")
    dataset = ParquetDataset(folder, names={10: "tea", 11: "jam", 12: "milk", 99: "postage"}, ignore=["postage"])
    with connect(two_nodes.address) as cluster:
        sharded = shard_baskets(cluster, dataset)
        assert sorted(sharded.rows.spooled().sizes) == [1, 2, 2]
    assert dict(zip(sharded.items.names, sharded.item_counts, strict=True)) == {"tea": 3, "jam": 1, "milk": 1}
    assert sharded.reading.facts["last date"] == "2026-01-09"


def test_a_bad_value_is_named_with_its_file(two_nodes, tmp_path):
    frame = pl.DataFrame({"user": ["a"] * 5, "item": list("vwxyz"), "rating": ["1", "2", "3", "4", "good"]})
    with pytest.raises(InputError, match=r"row 2 of part-1\.parquet: the rating 'good'"):
        thali.RatingModel().fit(spread(frame, tmp_path / "ratings"), cluster=two_nodes.address)


def test_baskets_match_one_machine(two_nodes, tmp_path):
    orders, carts = samples.made_up_orders(6000), thali.read_baskets(samples.made_up_orders(3000, seed=1)).to_lists()
    rng = np.random.default_rng(0)
    carts = [rng.permutation(cart).tolist() for cart in carts if len(cart) > 1]
    contexts, hidden = [cart[1:] for cart in carts], np.repeat([cart[0] for cart in carts], 20)

    def mrr(model):
        lists = model.complete_many(contexts, n=20)
        return ((lists["item"].to_numpy() == hidden) / lists["rank"].to_numpy()).sum() / len(carts)

    shared = thali.BasketModel().fit(spread(orders, tmp_path / "orders"), cluster=two_nodes.address)
    shared.save(tmp_path / "model.thali")
    # Two fits with different seeds differ with a standard deviation of 0.3%. A tenth of the data would lose 4%.
    alone = thali.BasketModel().fit(orders)
    assert mrr(thali.load(tmp_path / "model.thali")) == pytest.approx(mrr(alone), rel=0.02)
    assert set(shared.together(n=50).drop("rank").rows()) == set(alone.together(n=50).drop("rank").rows())
    assert shared.updated(orders).together(n=50).equals(shared.together(n=50))
    assert shared.complete_many(contexts, cluster=two_nodes.address).equals(shared.complete_many(contexts))


def test_batches_match_one_machine(two_nodes, club, friends):
    assert club.recommend(club.users_, cluster=two_nodes.address).equals(club.recommend(club.users_))
    assert friends.suggest(friends.nodes_, cluster=two_nodes.address).equals(friends.suggest(friends.nodes_))


def test_a_bots_items_are_set_aside_as_on_one_machine(two_nodes, ratings, tmp_path):
    train, test = ratings
    bot = pl.DataFrame({"user": "bot", "item": [f"spam {at}" for at in range(3000)], "rating": 5}).cast(train.schema)
    folder = spread(pl.concat([train, bot]), tmp_path / "ratings")
    with pytest.warns(DataWarning, match="3,000 items had ratings with only 1 user"):
        model = thali.RatingModel(effort="quick").fit(folder, cluster=two_nodes.address)
    clean, pairs = thali.RatingModel(effort="quick").fit(train), (test["user"], test["item"])
    assert np.corrcoef(model.predict(*pairs), clean.predict(*pairs))[0, 1] > 0.95
    assert len(model.items_) == len(clean.items_) + 3000 and model.predict("bot", "spam 0")[0] > 4


def test_ratings_match_one_machine_though_a_worker_and_then_its_node_die(two_nodes, ratings, tmp_path, monkeypatch):
    train, test = ratings
    submit, submitted, killed = Cluster.submit, [], []

    def submit_and_kill(cluster, *arguments, **options):
        submitted.append(submit(cluster, *arguments, **options))
        (node,) = two_nodes.worker_nodes
        if len(submitted) == 30:
            for worker in psutil.Process(node.all_processes["raylet"][0].process.pid).children():
                if worker.name().startswith("ray::") and "Agent" not in " ".join(worker.cmdline()):
                    os.kill(worker.pid, signal.SIGKILL)
                    killed.append("worker")
        if len(submitted) == 50:
            two_nodes.remove_node(node, allow_graceful=False)
            two_nodes.add_worker()
            killed.append("node")
        return submitted[-1]

    monkeypatch.setattr(Cluster, "submit", submit_and_kill)
    model = thali.RatingModel(effort="quick")
    model.fit(spread(train, tmp_path / "ratings"), cluster=two_nodes.address).save(tmp_path / "m.thali")
    assert set(killed) == {"worker", "node"}
    shared, alone = (
        np.sqrt(np.mean((each.predict(test["user"], test["item"]) - test["rating"].to_numpy()) ** 2))
        for each in (thali.load(tmp_path / "m.thali"), model.fit(train))
    )
    assert shared == pytest.approx(alone, abs=0.011)  # two seeds' errors differ with a standard deviation of 0.0023


@pytest.mark.ray
def test_the_command_starts_a_local_cluster(tmp_path):
    pytest.importorskip("ray")
    spread(samples.made_up_orders(600).rename({"order": "bon"}), tmp_path / "orders")
    line = "-m thali fit baskets orders -o m.thali --basket bon --cluster local"
    outcome = subprocess.run([sys.executable, *line.split()], cwd=tmp_path, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stderr
    assert "shards" in outcome.stderr
    assert "chips" in thali.load(tmp_path / "m.thali").complete(["cola"], n=3)["item"]


def test_the_pieces_notes_are_added_up_only_where_they_count(two_nodes, tmp_path):
    frame = pl.DataFrame({"a": np.arange(30), "b": ["tea", "Tea"] * 15, "c": [None] * 4 + [1, 2] * 13})
    with connect(two_nodes.address) as cluster, pytest.warns(DataWarning):
        notes = shard_ratings(cluster, spread(frame, tmp_path / "ratings")).reading.notes
    expected = ["took user from column 1, item from column 2,", "left out 4 rows with no rating", "kept apart 2 ids"]
    assert [text in note for text, note in zip(expected, notes, strict=True)] == [True] * 3
