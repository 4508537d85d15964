"""The rules that hold for every model."""

import errno
import os
import pickle
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import polars as pl
import pytest
from sklearn.base import clone

import thali
from tests.contract.cases import KINDS, answers, batch, build, fitted, frame, main_list
from thali import DataWarning, InputError, UnknownIdError
from thali.model.run import Run
from thali.tasks import task_of

pytestmark = [
    pytest.mark.parametrize("kind", KINDS),
    pytest.mark.filterwarnings("ignore:.*links were read as undirected"),
]


def data_for(model):
    return frame(task_of(model).name)


def without_names(model):
    return main_list(model).select(pl.exclude("name")).rows()


def test_constructors_are_keyword_only_and_only_store(kind):
    with pytest.raises(TypeError):
        type(build(kind))(0)
    model = build(kind, n_jobs="many")
    assert (model.n_jobs, model.random_state, model.progress) == ("many", 0, None)
    with pytest.raises(InputError, match=r"n_jobs.*'many'"):
        model.fit(data_for(model))
    with pytest.raises(InputError, match="fit"):
        main_list(model)


def test_a_refit_starts_afresh_and_gives_the_same_model(kind):
    model = clone(fitted(kind))
    assert model.get_params() == fitted(kind).get_params()
    assert model.fit(data_for(model).head(300)) is model
    assert without_names(model.fit(data_for(model).reverse())) == without_names(fitted(kind))


def test_a_text_file_gives_the_same_model_with_text_ids(kind, tmp_path):
    model = build(kind)
    data_for(model).write_csv(tmp_path / "data.csv")
    expected = main_list(fitted(kind))["item"]
    assert expected.dtype == pl.Int64
    assert main_list(model.fit(tmp_path / "data.csv"))["item"].to_list() == expected.cast(pl.String).to_list()
    assert main_list(fitted(kind), "0").equals(main_list(fitted(kind), 0))


def test_saved_and_pickled_models_answer_alike(kind, tmp_path):
    model = fitted(kind)
    model.save(tmp_path / "model.thali")
    for other in thali.load(tmp_path / "model.thali"), pickle.loads(pickle.dumps(model)):
        assert (type(other), other.get_params()) == (type(model), model.get_params())
        assert other.info().equals(model.info())
        assert answers(other) == answers(model)


@pytest.mark.parametrize("diversity", [0.0, 0.5, 1.0])
def test_lists_have_exactly_the_eligible_rows(kind, diversity):
    model = fitted(kind)
    eligible = main_list(model, n=10_000)["item"].to_list()
    assert len(set(eligible)) == len(eligible) > 10

    def listed(**options):
        return main_list(model, diversity=diversity, **options)["item"].to_list()

    assert len(set(listed())) == 10
    assert sorted(listed(n=10_000)) == sorted(eligible)
    assert sorted(listed(candidates=eligible[-4:], exclude=[eligible[-1]])) == sorted(eligible[-4:-1])
    assert not set(listed(exclude=eligible[:3])) & set(eligible[:3])
    assert listed(candidates=[]) == listed(n=0) == []
    assert main_list(model, candidates=[]).schema == main_list(model).schema


def test_lists_are_best_first_and_batches_agree(kind):
    model = fitted(kind)
    lists = batch(model, [2, 0, 2])
    assert lists["rank"].to_list() == [*range(1, 11)] * 3
    assert lists["item"][10:20].to_list() == main_list(model)["item"].to_list()
    assert lists["probability" if "probability" in lists else "score"][:10].is_sorted(descending=True)
    assert batch(model, []).is_empty()


def test_names_come_last_and_stand_for_ids(kind):
    model = fitted(kind)
    results = main_list(model)
    assert results.columns[-1] == "name"
    assert results["name"].to_list() == [f"name {item}" for item in results["item"]]
    assert main_list(model, exclude=[results["name"][0]])["item"][0] == results["item"][1]


def test_unknown_ids(kind):
    model = fitted(kind)
    with pytest.raises(UnknownIdError, match="Close matches: 10"):
        main_list(model, "10x")
    with pytest.warns(DataWarning, match="10x"):
        assert len(main_list(model, "10x", unknown="fallback")) == 10
    with pytest.warns(DataWarning, match="2 unknown") as caught:
        assert len(batch(model, [0, "10x", "11x"])) == 30
    assert len(caught) == 1


@pytest.mark.parametrize("options", [{"n": -1}, {"n": 2.5}, {"diversity": 2}, {"unknown": "ignore"}], ids=str)
def test_bad_arguments_are_named(kind, options):
    with pytest.raises(InputError, match=f"^{next(iter(options))} must be"):
        main_list(fitted(kind), **options)


def test_queries_change_nothing_and_are_safe_in_threads(kind):
    model = pickle.loads(before := pickle.dumps(fitted(kind)))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answers, [model] * 4)) == [answers(fitted(kind))] * 4
    assert pickle.dumps(model) == pickle.dumps(pickle.loads(before))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_queries_work_in_a_forked_child(kind):
    expected, model = answers(fitted(kind)), pickle.loads(pickle.dumps(fitted(kind)))
    if not (child := os.fork()):
        try:
            signal.alarm(120)  # a deadlock fails the test instead of hanging it
            os._exit(answers(model) != expected)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_a_stopped_fit_resumes_to_the_same_model_and_repeats_no_step(kind, tmp_path, monkeypatch):
    model, path, keep = build(kind), tmp_path / "fit.checkpoint", Run.keep

    def steps_taken(checkpoint, stop_after=None):
        steps = []

        def keep_and_count(run, stage, state, *, done=False):
            keep(run, stage, state, done=True)
            steps.append(stage)
            if len(steps) == stop_after:
                raise KeyboardInterrupt

        monkeypatch.setattr(Run, "keep", keep_and_count)
        with pytest.raises(KeyboardInterrupt) if stop_after else nullcontext():
            model.fit(data_for(model), checkpoint=checkpoint)
        return steps

    whole, model = steps_taken(None), build(kind)
    assert bool(whole) == (kind != "Modular")  # it has no steps
    first = steps_taken(path, stop_after=(len(whole) + 1) // 2)
    assert hasattr(model, "_fitted") == (not whole)
    assert first + steps_taken(path) == whole
    assert without_names(model) == without_names(fitted(kind))
    with pytest.raises(InputError, match="other settings"):
        build(kind, random_state=1).fit(data_for(model), checkpoint=path)
    with pytest.raises(InputError, match="other data"):
        model.fit(data_for(model)[1:], checkpoint=path)


def test_a_job_too_large_for_memory_is_refused(kind, monkeypatch):
    model = build(kind)
    monkeypatch.setattr("thali.numerics.memory.memory_limit", lambda: 1000)
    with pytest.raises(InputError, match="needs about"):
        model.fit(data_for(model))


def test_notes_keep_files_names_and_not_their_folders(kind, tmp_path):
    (folder := tmp_path / "o'neil: private").mkdir()
    model, data = build(kind), frame(task_of(build(kind)).name)
    pl.concat([data, data[:1]]).write_csv(folder / "data.csv")
    (folder / "side.csv").write_text("id,kind\n0,a\n1,a\n2,b\n3,b\n")
    with pytest.warns(DataWarning):
        model.fit(folder / "data.csv", **{task_of(model).fit_options[0]: folder / "side.csv"})
    told = "\n".join(model.info()["value"])
    assert "\ndata.csv: merged 1" in told or kind == "EventModel"  # a log may repeat itself
    assert re.search(r"\nside.csv has no row for \d+ ids.\n", told + "\n")  # and none is quoted
    assert "private" not in told


@pytest.mark.filterwarnings("ignore:The checkpoint could not be written")
def test_a_full_disk_costs_the_checkpoint_and_not_the_fit(kind, tmp_path, monkeypatch):
    def write(path, tree):
        if tree["checkpoint"]:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("thali.model.checkpoint.write_archive", write)
    model = build(kind)
    model.fit(data_for(model), checkpoint=tmp_path / "fit.checkpoint")
    assert without_names(model) == without_names(fitted(kind))
    assert model.info()["value"].str.contains("went on without it").sum() == (kind != "Modular")  # it has no steps
