import copy
import errno
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import thali
from tests.contract.cases import KINDS, answers, changed, fitted, item_table
from thali import InputError
from thali.model import archive


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "model.thali"


@pytest.fixture(scope="module")
def saved(path):
    fitted("Modular").save(path)
    return path.read_bytes()


@given(st.data())
def test_any_flipped_bit_or_cut_is_refused(path, saved, data):
    at, bit = data.draw(st.integers(0, len(saved) - 1)), data.draw(st.integers(0, 7))
    for damaged in saved[:at], saved[:at] + bytes([saved[at] ^ 1 << bit]) + saved[at + 1 :]:
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=r"damaged or cut short|not a thali model"):
            thali.load(path)


def test_a_newer_file_asks_for_an_upgrade(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT_VERSION", archive.FORMAT_VERSION + 1)
        fitted("Modular").save(path)
    with pytest.raises(InputError, match="newer thali"):
        thali.load(path)


@pytest.mark.parametrize("part", ["model", "settings", "record", "$record"])
def test_anything_that_a_later_release_added_asks_for_an_upgrade(path, part):
    fitted("Modular").save(path)
    tree = archive.read_archive(path)
    holder, key = {"model": (tree, part), "$record": (tree["record"]["variety"], part)}.get(part) or (tree[part], "new")
    holder[key] = "Later"
    archive.write_archive(path, tree)
    with pytest.raises(InputError, match=r"(Later|new).*Upgrade thali"):
        thali.load(path)


def arrays_in(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        if isinstance(value, np.ndarray) and value.size:
            yield tree, key
        elif isinstance(value, dict | list):
            yield from arrays_in(value)


@pytest.mark.parametrize("kind", KINDS)
def test_arrays_that_kernels_could_overrun_are_refused(kind, tmp_path):
    """These files have good checksums, so only the records' own checks stand between them and the kernels."""
    fitted(kind).with_items(item_table()).save(tmp_path / "good.thali")
    tree = copy.deepcopy(archive.read_archive(tmp_path / "good.thali"))
    for holder, key in arrays_in(tree):
        good = holder[key]
        spoiled = [np.zeros_like(good, np.float16), good[None]]
        if good.dtype.kind in "if":
            spoiled.append(np.full_like(good, np.nan if good.dtype.kind == "f" else np.iinfo(good.dtype).min))
        for holder[key] in spoiled:
            archive.write_archive(tmp_path / "bad.thali", tree)
            with pytest.raises(InputError, match="not a valid thali model"):
                thali.load(tmp_path / "bad.thali")
        holder[key] = good


@pytest.mark.parametrize("kind", KINDS)
def test_a_large_file_is_mapped_read_only_and_outlives_its_replacement(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "_MAPPED_ABOVE", 0)
    fitted(kind).save(path := tmp_path / "model.thali")
    mapped = thali.load(path)
    if Path("/proc/self/maps").exists():
        assert [line.split()[1] for line in Path("/proc/self/maps").open() if str(path) in line] == ["r--s"]  # noqa: SIM115
    fitted("Modular").save(path)
    arrays = [holder[key] for holder, key in arrays_in(mapped._fitted_tree())]
    for name in dir(mapped):  # writing to a view of the file would end the process
        if (
            name.endswith("_")
            and not name.startswith("_")
            and isinstance(value := getattr(mapped, name, None), np.ndarray)
        ):
            assert not any(np.shares_memory(value, array) for array in arrays), name
    assert answers(mapped) == answers(fitted(kind))
    assert [answers(model) for model in changed(mapped)] == [answers(model) for model in changed(fitted(kind))]


def test_windows_reads_a_file_whole_since_it_could_not_replace_a_mapped_one(path, monkeypatch):
    fitted("Modular").save(path)
    monkeypatch.setattr(archive, "_MAPPED_ABOVE", 0)
    monkeypatch.setattr(archive, "os", SimpleNamespace(name="nt", fstat=os.fstat))
    monkeypatch.setattr(archive, "mmap", None)
    assert answers(thali.load(path)) == answers(fitted("Modular"))


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "model.thali").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        fitted("Modular").save(tmp_path / "model.thali")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("model.thali", "old")]
