import io
import signal
import sys
import warnings
from typing import NamedTuple

import polars as pl
import pytest

from thali.cli import main, terminal


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def frame(self):
        assert self.status == 0, self.err
        return pl.read_csv(io.StringIO(self.out))


@pytest.fixture
def run(monkeypatch, capsys, tmp_path, shop, club, friends):
    """Run the command in this process, in a folder that holds three saved models."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    for name, model in {"shop": shop, "club": club, "friends": friends}.items():
        model.save(f"{name}.thali")

    def run(line, *more):
        monkeypatch.setattr(sys, "argv", ["thali", *line.split(), *more])
        monkeypatch.setattr(terminal, "_said", set())
        with pytest.raises(SystemExit) as stop, warnings.catch_warnings():
            main()
        return Outcome(stop.value.code, *capsys.readouterr())

    return run
