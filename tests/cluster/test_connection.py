"""Starting and stopping Ray. A real start happens in a process of its own, and always inside thali's guard."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from thali import InputError
from thali.cluster.connection import connect, loopback_only

ray = pytest.importorskip("ray")

PROGRAM = """
import json, os, signal
from thali.cluster.connection import connect

caught, environment = [], dict(os.environ)
signal.signal(signal.SIGTERM, lambda *_: caught.append(True))
with connect("local") as cluster:
    signal.raise_signal(signal.SIGTERM)
    seen = {"uploaded": dict(cluster.ray.get_runtime_context().runtime_env)}
    seen["addresses"] = [node["NodeManagerAddress"] for node in cluster.ray.nodes()]
signal.raise_signal(signal.SIGTERM)
seen["changed"] = [name for name in environment if os.environ.get(name) != environment[name]]
print(json.dumps(seen | {"caught": len(caught)}))
"""


@pytest.mark.ray
@pytest.mark.skipif(os.name != "posix", reason="it needs a shell")
def test_a_local_cluster_uploads_nothing_under_uv_and_leaves_the_program_as_it_was(tmp_path):
    # Ray knows uv by a parent's command line, so a shell called "uv" runs a script called "run".
    (tmp_path / "run").write_text(f"{shlex.join([sys.executable, '-c', PROGRAM])}\nexit $?\n")
    (home := tmp_path / "home").mkdir()
    with tempfile.TemporaryDirectory() as folder:  # `tmp_path` is too long for Ray's sockets
        environment = os.environ | {"HOME": str(home), "RAY_TMPDIR": folder}
        outcome = subprocess.run(
            ["uv", "run"], executable="/bin/sh", cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert outcome.returncode == 0, outcome.stderr
        assert not [*home.glob(".ray"), *Path(folder).glob("ray/session*")]
    assert json.loads(outcome.stdout) == {"uploaded": {}, "addresses": ["127.0.0.1"], "changed": [], "caught": 2}


@pytest.mark.ray
def test_a_failed_start_is_one_message(tmp_path):
    (tmp_path / "orders.csv").write_text("order,item\n1,tea\n1,milk\n2,tea\n2,jam\n")
    environment = os.environ | {"RAY_TMPDIR": str(tmp_path / ("too long for a socket's path " * 4))}
    line = "-m thali fit baskets orders.csv -o m.thali --cluster local"
    outcome = subprocess.run(
        [sys.executable, *line.split()], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert outcome.returncode != 0
    assert "Cannot start Ray on this machine: " in outcome.stderr
    assert "Traceback" not in outcome.stderr


def test_the_guard_gives_ray_no_cause_to_ask_where_it_runs(monkeypatch):
    from ray._common.usage import usage_lib

    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", lambda: pytest.fail("Ray would have asked"))
    monkeypatch.setattr("requests.get", lambda *_, **__: pytest.fail("Ray would have asked"))
    environment = dict(os.environ)
    with loopback_only():
        configuration = os.path.expanduser("~/ray_bootstrap_config.yaml")  # noqa: PTH111  # as Ray's head finds it
        assert usage_lib.get_cluster_config_to_report(configuration).cloud_provider is None
        assert os.environ["USERPROFILE"] == os.environ["HOME"]
    assert os.environ == environment


def test_a_cluster_that_cannot_be_joined_is_named(monkeypatch):
    def refuse(*_, **__):
        raise Exception("no answer")

    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "init", refuse)
    monkeypatch.setattr(ray, "shutdown", lambda: None)
    with pytest.raises(InputError, match=r"Cannot join .* '127\.0\.0\.1:1': no answer"), connect("127.0.0.1:1"):
        pass
