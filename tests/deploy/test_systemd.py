"""The units, checked by systemd-analyze, and the daemons, heard on a real notification socket."""

import contextlib
import ctypes
import os
import re
import shutil
import signal
import socket
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from support.clients import http_request, streamed_choices
from support.cluster import PATIENCE_S, Process, Server, run, wait_for
from support.machines import Lan

DEPLOY = Path(__file__).parents[2] / "deploy"
UNITS = [DEPLOY / f"systemd/plimsoll-{role}.service" for role in ("coordinator", "worker")]
PTRACE_SEIZE = 0x4206
each_unit = pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.stem)


def analyze(*arguments):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is not on PATH")
    return run("systemd-analyze", *arguments)


@each_unit
def test_unit_verifies(plimsoll, unit, tmp_path):
    copy = tmp_path / unit.name
    copy.write_text(unit.read_text().replace("=plimsoll ", f"={plimsoll.resolve()} "))
    result = analyze("verify", "--man=no", "--recursive-errors=no", copy)
    assert result.returncode == 0 and unit.name not in result.stderr, result.stderr


@each_unit
def test_unit_is_confined(unit):
    result = analyze("security", "--offline=true", unit)
    assert float(re.search(r"exposure level for \S+ ([\d.]+)", result.stdout)[1]) <= 4.0


@each_unit
def test_failures_double_the_pause_until_a_clean_stop(unit, tmp_path):
    """Runs the unit's two scripts as systemd would, with a `sleep` that only reports."""
    text = unit.read_text().replace("\\\n", " ").replace("$$", "$")
    before, after = (re.search(f"{key}=sh -c '(.*)'", text)[1] for key in ("StartPre", "StopPost"))

    def pause_after(result):
        env = {"RUNTIME_DIRECTORY": str(tmp_path), "SERVICE_RESULT": result}
        assert run("sh", "-c", after, env=env).returncode == 0
        return int(run("sh", "-c", f"sleep() {{ echo $1; }}; {before}", env=env).stdout)

    assert [pause_after("exit-code") for _ in range(7)] == [1, 3, 7, 15, 31, 60, 60]
    for failure in tmp_path.iterdir():
        os.utime(failure, (0, 0))
    assert [pause_after("watchdog"), pause_after("success")] == [1, 0]


@pytest.mark.parametrize(("role", "command"), [("coordinator", "serve"), ("worker", "worker")])
def test_sample_configuration_has_only_its_commands_flags(plimsoll, role, command):
    keys = re.findall(r"^#?([a-z-]+):", (DEPLOY / f"config/{role}.yaml").read_text(), re.MULTILINE)
    flags = re.findall(r"--([a-z-]+)", run(plimsoll, command, "--help").stdout)
    assert keys and set(keys) <= {"model", *flags}


def test_units_on_two_hosts_form_a_cluster(plimsoll, smollm, tmp_path):
    """Runs each unit's command and environment on the sample file, with the guide's additions."""
    guide = (DEPLOY.parent / "docs/systemd.md").read_text()
    hub = {"HF_HUB_CACHE": str(smollm.parents[2]), "HF_HUB_OFFLINE": "1"}
    with Lan(plimsoll, tmp_path) as lan, contextlib.ExitStack() as running:
        daemons = []
        for index, unit in enumerate(UNITS):
            role = unit.stem.removeprefix("plimsoll-")
            folder = shutil.copytree(DEPLOY / "config", tmp_path / role)
            addition = re.search(rf"(.*)sudo (tee -a /etc/plimsoll/{role}.yaml)", guide)
            run("bash", "-c", addition.expand(r"\1\2").replace("/etc/plimsoll", str(folder)))
            text = re.sub("%d|%C|%S|/etc/plimsoll", str(folder), unit.read_text())
            for name in re.findall(r"^LoadCredential=([\w-]+)", text, re.MULTILINE):
                (folder / name).write_text("\n" if name == "hf-token" else f"the-{name}")
            variables = " ".join(re.findall(r"^Environment=(.*)", text, re.MULTILINE)).split()
            command = re.search(r"^ExecStart=(.*)", text, re.MULTILINE)[1].split()
            prefix = lan.add(role, f"192.168.1.{20 + index}").prefix()
            env = hub | {"PLIMSOLL_API_KEY": "", "PLIMSOLL_JOIN_TOKEN": ""}
            daemon = Process(*prefix, "env", *variables, *command, env=env)
            daemons.append(running.enter_context(daemon))
        daemons[0].await_log(r"(?s)joined from 192\.168\.1\.21.*serving with a context")


class Manager:
    """systemd's end of the protocol."""

    def __init__(self, path):
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(str(path))
        self._socket.settimeout(PATIENCE_S)
        self.env = {"NOTIFY_SOCKET": str(path), "WATCHDOG_USEC": "60000000"}

    def close(self):
        self._socket.close()

    def until(self, pattern):
        """The messages up to the first that matches, and with it."""
        heard = [self._socket.recv(4096).decode()]
        while not re.match(pattern, heard[-1]):
            assert len(heard) < 4 * PATIENCE_S, heard[-10:]
            heard.append(self._socket.recv(4096).decode())
        return heard


@pytest.fixture
def manager(tmp_path_factory):
    with contextlib.closing(Manager(tmp_path_factory.mktemp("notify") / "socket")) as manager:
        yield manager


def worker_of(plimsoll, server, tmp_path, *flags, env=None):
    own = ["--devices", "cpu", "--threads", 1, "--cache-dir", tmp_path]
    return Process(plimsoll, "worker", "--join", server.grpc, *own, *flags, env=env)


def start_answer(server):
    body = {"prompt": "1, 2, 3,", "max_tokens": 24, "temperature": 0, "stream": True}
    choices = streamed_choices(http_request(server, "/v1/completions", body))
    next(choices)
    return choices


def test_coordinator_reports_its_life(plimsoll, smollm, manager, tmp_path):
    flags = ["--devices", "none", "--context", 256]
    with Server(plimsoll, smollm, *flags, env=manager.env) as server:
        heard = manager.until("STATUS=waiting for workers")
        heard += manager.until(r"EXTEND_TIMEOUT_USEC=\d+$")
        assert "READY=1" not in heard
        with worker_of(plimsoll, server, tmp_path):
            heard = manager.until("READY=1")
            assert heard[-2] == "STATUS=serving with a context of 256 tokens"
            for _ in range(2):
                manager.until("WATCHDOG=1")
            choices = start_answer(server)
            server.popen.terminate()
            manager.until("STOPPING=1")
            assert list(choices)[-1]["finish_reason"] == "length"
            assert server.popen.wait() == 0


def test_worker_reports_its_life_and_drains(plimsoll, smollm, manager, tmp_path):
    with (
        Server(plimsoll, smollm, "--devices", "none", "--context", 256) as server,
        worker_of(plimsoll, server, tmp_path, env=manager.env) as worker,
    ):
        heard = manager.until("STATUS=cpu ready") + manager.until("WATCHDOG=1")
        assert heard.count("READY=1") == 1
        choices = start_answer(server.await_ready())
        worker.popen.terminate()
        manager.until("STOPPING=1")
        # It is the only worker, so this ends only if it stays.
        assert list(choices)[-1]["finish_reason"] == "length"
        assert worker.popen.wait() == 0


def prober(worker):
    address = worker.await_log(r"health checks listen on (\S+)\n")[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def probe(path):
        try:
            return opener.open(f"http://{address}{path}").status
        except urllib.error.HTTPError as error:
            return error.status

    return probe


def test_device_process_that_cannot_be_replaced_fails_the_watchdog_and_the_probe(plimsoll, manager):
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))
        flags = ["--join", nobody.getsockname()[1], "--devices", "cpu", "--health", 0]
        with Process(plimsoll, "worker", *flags, env=manager.env) as worker:
            probe = prober(worker)
            manager.until("READY=1")  # With no coordinator.
            assert [probe("/healthz"), probe("/readyz"), probe("/")] == [200, 200, 404]
            (child,) = worker.children()
            os.kill(child, signal.SIGSTOP)
            wait_for(lambda: "T (stopped)" in Path(f"/proc/{child}/status").read_text())
            # Until its tracer lets go, it outlasts SIGKILL, like a process stuck in a driver.
            assert ctypes.CDLL(None).ptrace(PTRACE_SEIZE, child, None, None) == 0
            manager.until("STATUS=the process for cpu has been silent")
            assert [probe("/healthz"), probe("/readyz")] == [503, 503]
            while not os.WIFSIGNALED(os.waitpid(child, 0)[1]):
                pass
            assert "WATCHDOG=1" not in manager.until("STATUS=")
            manager.until("WATCHDOG=1")
            wait_for(lambda: probe("/healthz") == 200)


def test_idle_worker_that_gives_a_device_up_asks_for_a_restart(plimsoll, manager):
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))
        flags = ["--join", nobody.getsockname()[1], "--devices", "cpu,cpu", "--health", 0]
        with Process(plimsoll, "worker", *flags, env=manager.env) as worker:
            manager.until("READY=1")
            spared = worker.children()[0]

            def crash_the_other():
                for child in set(worker.children()) - {spared}:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(child, signal.SIGKILL)
                return "giving it up" in worker.log

            wait_for(crash_the_other)
            manager.until("STATUS=.*times in a row")
            assert prober(worker)("/healthz") == 503
