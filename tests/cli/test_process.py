"""What only a process of its own can show."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pytest

import thali
from thali.cli.flags import as_flag
from thali.cli.output import emit
from thali.data import samples
from thali.data.files import changing

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and devices")]
THALI = [sys.executable, "-m", "thali"]


@pytest.mark.parametrize("arguments", [["-c", "import thali"], ["-m", "thali", "--help"]])
def test_importing_and_help_load_nothing_heavy(arguments):
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, check=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in imports.stderr.splitlines()}
    assert "thali" in loaded
    assert not loaded & {"numpy", "polars", "numba", "scipy"}


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_fit_leaves_the_old_model_and_a_checkpoint(tmp_path, stop):
    samples.made_up_orders().write_csv(tmp_path / "orders.csv")
    (tmp_path / "m.thali").write_text("old")
    line = "fit baskets orders.csv -o m.thali --model flid --epochs 1000000 --checkpoint fit.state"
    with subprocess.Popen([*THALI, *line.split()], cwd=tmp_path, stderr=subprocess.PIPE, text=True) as fit:
        state = tmp_path / "fit.state"
        while fit.poll() is None and not (state.exists() and state.stat().st_size > 2000):
            time.sleep(0.05)
        fit.send_signal(stop)
        assert "Traceback" not in fit.communicate(timeout=120)[1]
    assert fit.returncode in (130, -signal.SIGKILL)
    assert (tmp_path / "m.thali").read_text() == "old"


def test_commands_that_change_one_model_at_once_all_count(run):
    for user in "yan", "zed":
        Path(f"{user}.csv").write_text(f"user,item,rating\n{user},Red Dust,5\n")
    lines = "update club.thali yan.csv", "update club.thali zed.csv", "forget club.thali ann"
    with changing("club.thali"):  # so that all three are under way before any can finish
        commands = [
            subprocess.Popen([*THALI, *line.split(), "-o", "club.thali"], stderr=subprocess.PIPE, text=True)
            for line in lines
        ]
        assert all("Waiting for another command" in command.stderr.readline() for command in commands)
    assert [(command.communicate(), command.returncode)[1] for command in commands] == [0, 0, 0]
    assert {"yan", "zed", "ann"}.intersection(thali.load("club.thali").users_) == {"yan", "zed"}


def test_a_redirection_into_a_file_runs_no_formula(run):
    thali.baskets.Modular().fit([["tea", "=1+1"]]).save("odd.thali")
    with Path("out.csv").open("w") as file:
        subprocess.run([*THALI, "complete", "odd.thali", "tea"], stdout=file, check=True)
    assert pl.read_csv("out.csv")["item"].to_list() == ["'=1+1"]


def test_a_closed_pipe_and_a_full_disk_print_no_traceback(run):
    reading, writing = os.pipe()
    os.close(reading)
    command = [*THALI, "recommend", "club.thali", "--all"]
    assert subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, text=True).stderr == ""
    with Path("/dev/full").open("w") as full:
        outcome = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (outcome.returncode, outcome.stderr) == (1, "error: No space left on device.\n")


@pytest.mark.parametrize("name", ["lists.csv", "lists.jsonl", "lists.parquet"])
def test_a_write_that_runs_out_of_room_keeps_the_old_file(run, name):
    Path(name).write_text("old")
    command = ["sh", "-c", 'ulimit -f 1; exec "$@"', "sh", *THALI, "recommend", "club.thali", "--all", "-o", name]
    outcome = subprocess.run(command, capture_output=True, text=True)
    assert outcome.stderr.startswith("error: ")
    assert name in outcome.stderr or "Parquet" in outcome.stderr
    assert (outcome.returncode, Path(name).read_text(), list(Path().glob(".*.part"))) == (1, "old", [])


def test_a_missing_column_keeps_the_number_that_was_typed(run):
    Path("pairs.csv").write_text("user,item\nann,Red Dust\n")
    assert "no column at --user 9." in run("predict club.thali pairs.csv --user 9").err


def test_closed_streams(run):
    def ask(redirection):
        line = [*THALI, "recommend", "club.thali", "nobody", "--unknown", "fallback"]
        return subprocess.run(["sh", "-c", f'"$@" {redirection}', "sh", *line], capture_output=True, text=True)

    assert ask("2>&-").stdout.startswith("user,rank")
    assert ask(">&-").stderr.endswith("error: Standard output is closed. Name a file with -o.\n")


@pytest.mark.parametrize(("cap", "cause"), [(1_000_000, "just to start"), (2_000_000, "GB is available")])
def test_a_cap_on_memory_gives_a_refusal(tmp_path, cap, cause):
    (tmp_path / "big.csv").write_bytes(b"1,2,3\n" * 6_000_000)
    line = [*THALI, "fit", "ratings", "big.csv", "-o", "m.thali"]
    outcome = subprocess.run(
        ["sh", "-c", f'ulimit -v {cap}; exec "$@"', "sh", *line],
        cwd=tmp_path,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "2", "POLARS_MAX_THREADS": "2"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert outcome.returncode == 1
    assert cause in outcome.stderr


def test_ids_stay_text(tmp_path, capsys):
    emit(pl.DataFrame({"item": ["=1+1", "a;=2", "-5", "a;b"]}), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().split() == ["item", "'=1+1", "a;'=2", "-5", "a;b"]
    assert "escaped 2 text cells" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("argument", "flag"),
    [(("time", 2), "--time 3"), (("time", False), "--time none"), (("day_first", False), "--no-day-first")],
)
def test_arguments_are_spelled_as_flags(argument, flag):
    assert as_flag(*argument) == flag


def test_kernels_run_with_nowhere_to_cache(tmp_path):
    # Numba may keep a cache only where one of these locators can write, and this one needs a setting that is absent.
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "HOME": "/dev/null"}
    program = "import thali; print(thali.diversify([[1, 0], [1, 0], [0, 1]], [3, 2, 1], n=2, diversity=1))"
    outcome = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert (outcome.stdout.replace(",", ""), outcome.stderr) == ("[0 2]\n", "")


@pytest.mark.parametrize(
    ("module", "line", "extra"),
    [
        ("jinja2", "report shop.thali -o page.html", "report"),
        ("uvicorn", "serve shop.thali", "serve"),
        ("ray", "recommend club.thali --all --cluster local", "cluster"),
        ("transformers", "summarize sentences.txt", "embed"),
    ],
)
def test_a_missing_extra_names_its_install_command(run, monkeypatch, module, line, extra):
    Path("sentences.txt").write_text("One.\nTwo.\n")
    monkeypatch.setitem(sys.modules, module, None)
    outcome = run(line)
    assert outcome.status == 1
    assert f'pip install ".[{extra}]"' in outcome.err
