"""What a host's other users, and the names and answers of a model, cannot do."""

import contextlib
import json
import os
import pty
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import gguf
import pytest
from support.cluster import Process, Server, environment, run

pytest_plugins = ["support.api_fixtures"]

CPU = ["--devices", "cpu", "--threads", 1]
NO_TOKEN = {"PLIMSOLL_JOIN_TOKEN": ""}
CONTROLS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202e]")


@pytest.fixture(scope="module")
def as_nobody(plimsoll):
    """The program, run by another user."""
    prefix = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    if run(*prefix, "true").returncode != 0:
        pytest.skip("another user, like a namespace, needs root")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield [*prefix, shutil.copy(plimsoll, folder)]


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2", "localhost"])
def test_only_the_same_user_joins_without_a_token(plimsoll, tiny_gguf, as_nobody, host):
    flags = ["--devices", "none", "--listen", f"{host}:0"]
    with Server(plimsoll, tiny_gguf, *flags, env=NO_TOKEN) as server:
        join = ["worker", "--join", server.grpc, *CPU]
        refused = run(*as_nobody, *join, env=NO_TOKEN)
        assert refused.returncode == 2 and "only the coordinator's own user" in refused.stderr
        with Process(plimsoll, *join, env=NO_TOKEN):
            server.await_ready()


@pytest.mark.parametrize(("flags", "env"), [([], {}), (["--insecure"], NO_TOKEN)])
def test_another_user_joins_by_token_or_waiver(plimsoll, tiny_gguf, as_nobody, flags, env):
    with (
        Server(plimsoll, tiny_gguf, "--devices", "none", *flags, env=env) as server,
        Process(*as_nobody, "worker", "--join", server.grpc, *CPU, env=env) as worker,
    ):
        worker.await_log("joined the coordinator")


def on_terminal(*command):
    """All that the command writes there, less its own colours."""
    master, slave = pty.openpty()
    seen = b""
    env = environment({"NO_COLOR": "1"})
    with subprocess.Popen(list(map(str, command)), stdout=slave, stderr=slave, env=env):
        os.close(slave)
        with contextlib.suppress(OSError):  # The last writer has closed it.
            while more := os.read(master, 4096):
                seen += more
    os.close(master)
    return seen.decode()


def test_a_models_name_drives_no_terminal_and_no_log(plimsoll, tiny_gguf, tmp_path):
    size = len(gguf.GGUFReader(tiny_gguf).fields["general.name"].parts[-1])
    name = "\x9b\x1b"
    model = Path(shutil.copy(tiny_gguf, tmp_path / "model.gguf"))
    field = gguf.GGUFReader(model, "r+").fields["general.name"]
    field.parts[-1][:] = list(name.encode().ljust(size, b"x"))
    with Server(plimsoll, model, *CPU) as server:
        status = [plimsoll, "status", "--coordinator", server.await_ready().grpc]
        plan = [plimsoll, "plan", model, "--devices", "cpu"]
        for shown in [on_terminal(*status), on_terminal(*plan), server.log]:
            assert r"\xc2\x9b\x1b" in shown and not CONTROLS.search(shown)


def test_a_hosts_name_drives_no_terminal(plimsoll, tiny_gguf, tmp_path):
    cluster = tmp_path / "cluster.yaml"
    name = "a\x9b\x1b\u202e"
    hosts = [{"name": name, "gpus": ["3090"]}, {"name": "b", "gpus": ["3090"]}]
    cluster.write_text(json.dumps({"version": 1, "hosts": hosts}))
    plan = [plimsoll, "plan", tiny_gguf, "--cluster", cluster, "--stages", "1,1"]
    for form in [[], ["--json"], ["--helm-values"], ["--context", "16m"]]:
        shown = on_terminal(*plan, *form)
        assert "3090" in shown and not CONTROLS.search(shown)


def test_an_answer_drives_no_terminal(plimsoll, reciter):
    template = ["--chat-template", reciter / "tools.jinja"]
    shown = on_terminal(plimsoll, "run", reciter, "Hello", *CPU, *template, "--temperature", 0)
    assert r"Plain\x1b]0;title\x07\xc2\x9b2J\x0d text" in shown
