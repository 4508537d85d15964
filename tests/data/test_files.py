import errno
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from thali import InputError
from thali.data import files
from thali.data.files import changing, replacing


def write(path, content):
    with replacing(path) as file:
        file.write(content)


def test_writers_take_turns_by_any_name_of_the_file(tmp_path):
    (path := tmp_path / "model").write_bytes(b"")
    (link := tmp_path / "link").symlink_to(path)
    waiting = threading.Event()

    def append():
        with changing(link, waiting.set):
            write(link, link.read_bytes() + b"b")

    with ThreadPoolExecutor(1) as pool, changing(path):
        pool.submit(append)
        assert waiting.wait(60)
        write(path, path.read_bytes() + b"a")
    assert path.read_bytes() == b"ab"


def test_a_plain_write_waits_for_a_change_to_end(tmp_path):
    path = tmp_path / "model"
    with ThreadPoolExecutor(1) as pool, changing(path):
        with pytest.raises(TimeoutError):
            pool.submit(write, path, b"fitted").result(0.2)
        write(path, b"updated")
    assert path.read_bytes() == b"fitted"


@pytest.mark.parametrize("refusals", [2, 1000])
def test_a_file_that_a_reader_holds_as_on_windows_costs_no_work(tmp_path, monkeypatch, refusals):
    (path := tmp_path / "model.thali").write_bytes(b"old")
    replace, left = Path.replace, list(range(refusals))

    def refusing(draft, target):
        if target == path and left and left.pop() >= 0:
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", refusing)
    monkeypatch.setattr(files, "_READER_SECONDS", 60 if refusals == 2 else 0.2)
    if refusals == 2:
        write(path, b"new")
        assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"new"]
    else:
        with pytest.raises(InputError, match="The new file is") as refusal:
            write(path, b"new")
        (kept,) = tmp_path.glob("model-*.thali")
        assert (path.read_bytes(), kept.read_bytes(), str(kept) in str(refusal.value)) == (b"old", b"new", True)


def test_a_killed_writers_draft_is_removed_and_a_live_ones_is_not(tmp_path):
    path = tmp_path / "model[1].thali"
    program = f"""if True:
        from thali.data.files import replacing
        with replacing({str(path)!r}) as file:
            print(flush=True)
            input()
    """
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        with replacing(path) as file:
            file.write(b"first")
        assert len(list(tmp_path.glob(".*.part"))) == 1
        writer.kill()
        writer.wait()
    (download := tmp_path / f".{path.name}.download.part").touch()
    with replacing(path) as file:
        file.write(b"second")
    assert (set(tmp_path.iterdir()), path.read_bytes()) == ({path, download}, b"second")
