"""Real `plimsoll` processes for tests.

with Server(plimsoll, model, "--devices", "cpu,cpu", "--stages", "1,1") as server:
    server.await_ready()
    ... server.grpc, server.http ...
"""

import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

API_KEY = "test-key"
JOIN_TOKEN = "test-token"
PATIENCE_S = 300  # Only there to end a test that has failed.

Argument = str | int | Path
T = TypeVar("T")


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("PLIMSOLL_")}
    secrets = {"PLIMSOLL_API_KEY": API_KEY, "PLIMSOLL_JOIN_TOKEN": JOIN_TOKEN}
    # Measuring a device takes seconds, and would make plans differ from run to run.
    return inherited | secrets | {"PLIMSOLL_NO_TUNE": "true"} | dict(extra or {})


def run(
    *command: Argument, env: Mapping[str, str] | None = None, stdin: str = ""
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [str(part) for part in command],
        env=environment(env),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
    )


def wait_for(find: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE_S
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def split_flags(stages: str, device: str = "cpu") -> list[str]:
    """The flags that force a split on one-thread workers."""
    count = sum(int(width) for width in stages.split(","))
    return ["--devices", ",".join([device] * count), "--stages", stages, "--threads", "1"]


def is_alive(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def proc_number(pid: int, file: str, field: str) -> int:
    """A figure from /proc/PID/status or /proc/PID/io."""
    found = re.search(rf"^{field}:\s*(\d+)", Path(f"/proc/{pid}/{file}").read_text(), re.MULTILINE)
    assert found
    return int(found[1])


class Process:
    """Leads a process group of its own, which is killed on leaving the `with`."""

    def __init__(self, *command: Argument, env: Mapping[str, str] | None = None) -> None:
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (closed in __exit__)
        self.popen = subprocess.Popen(
            [str(part) for part in command],
            env=environment(env),
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.signal_group(signal.SIGKILL)
        self.popen.wait()
        print(self.log[-4000:])  # pytest shows it if the test failed.
        self._log.close()

    @property
    def log(self) -> str:
        """All that it has written to stdout and stderr."""
        return os.pread(self._log.fileno(), 1 << 26, 0).decode(errors="replace")

    def await_log(self, pattern: str) -> re.Match[str]:
        def find() -> re.Match[str] | None:
            has_exited = self.popen.poll() is not None
            found = re.search(pattern, self.log)
            assert found or not has_exited, self.log
            return found

        return wait_for(find)

    def children(self) -> list[int]:
        tasks = Path(f"/proc/{self.popen.pid}/task")
        return [int(pid) for f in tasks.glob("*/children") for pid in f.read_text().split()]

    def signal_group(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.popen.pid, number)


class Server(Process):
    """`plimsoll serve` on free ports, with API_KEY and JOIN_TOKEN."""

    def __init__(
        self,
        plimsoll: Path,
        model: Argument,
        *flags: Argument,
        env: Mapping[str, str] | None = None,
        prefix: Sequence[str] = (),
    ) -> None:
        self._plimsoll: list[Argument] = [*prefix, plimsoll]
        super().__init__(
            *self._plimsoll, "serve", model, "--listen", "0", "--http", "0", *flags, env=env
        )
        self.grpc = self.await_log(r"gRPC listens on (\S+)\n")[1]
        self.http = self.await_log(r"HTTP listens on (\S+)\n")[1]

    def await_ready(self) -> Self:
        self.await_log("serving with a context")
        return self

    def status(self) -> Any:
        result = run(*self._plimsoll, "status", "--coordinator", self.grpc, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)
