import builtins
import sys
import types
import warnings

from thali.model import progress


def test_a_notebook_without_widgets_gets_a_bar_and_no_warning(monkeypatch, capsys):
    shell = type("ZMQInteractiveShell", (), {})()  # what Rich takes for a notebook
    monkeypatch.setattr(builtins, "get_ipython", lambda: shell, raising=False)
    monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    monkeypatch.setattr(progress, "_REDRAW_SECONDS", -1)
    with warnings.catch_warnings(action="error"):
        with progress.bar("Sampling", 4, visible=progress.is_watched()) as advance:
            advance(1)
            advance(3)
        with progress.bar("Counting", None, visible=True) as advance:
            advance(1)
    sampling, counting, _ = capsys.readouterr().err.split("\n")
    assert [drawing.split()[2] for drawing in sampling.split("\r")[1:]] == ["0%", "25%", "100%", "100%"]
    assert counting.startswith("\rCounting ")
    assert "\x1b" not in sampling + counting
