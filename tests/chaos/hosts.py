"""Hosts for workers: network namespaces on a bridge in this process's own."""

import contextlib
import ctypes
import os
import signal
import subprocess
from pathlib import Path

from support.cluster import Process, is_alive, proc_number, wait_for

COORDINATOR = "10.77.0.1:7470"
PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4206, 0x4207


def shell(command: str) -> None:
    subprocess.run(["sh", "-ec", command], check=True)


def make_bridge(kbit: int) -> None:
    """What the coordinator sends is slowed to `kbit` a second, unless that is 0.

    Steps then cost little processor time, and each phase of a recovery is long enough to hit.
    """
    shell("ip link set lo up; ip link add name hub type bridge")
    # A bridge with no address of its own takes its ports', which come and go.
    shell("ip link set hub address 02:00:00:00:00:01 up; ip address add 10.77.0.1/24 dev hub")
    if kbit:
        shell(f"tc qdisc add dev hub root tbf rate {kbit}kbit burst 1600 limit 1m")


def resources(pid: int) -> dict[str, int]:
    return {
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
        "threads": proc_number(pid, "status", "Threads"),
        "MiB": proc_number(pid, "status", "RssAnon") // 1024,
    }


def _ptrace(request: int, thread: int) -> bool:
    return bool(ctypes.CDLL(None).ptrace(request, thread, None, None) == 0)


class Host:
    """Runs one `plimsoll worker`. Each fault has a method that undoes it."""

    def __init__(self, plimsoll: Path, index: int) -> None:
        self.name = f"host{index}"
        self._plimsoll = plimsoll
        self._port = f"port{index}"
        # It holds the namespaces until its stdin closes, as it does when this process ends.
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "sh", "-c", f"hostname {self.name} && echo && exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout and self._holder.stdout.readline()
        self._enter = f"nsenter --target {self._holder.pid} --net --uts"
        shell(f"ip link add name {self._port} type veth peer name eth0 netns {self._holder.pid}")
        shell(f"ip link set {self._port} master hub up")
        for command in ["link set lo up", f"address add 10.77.0.{index + 2}/24 dev eth0"]:
            shell(f"{self._enter} ip {command}")
        shell(f"{self._enter} ip link set eth0 up")
        self._daemon: Process | None = None
        self._hung = 0
        self.restart()

    @property
    def daemon(self) -> Process:
        assert self._daemon
        return self._daemon

    def processes(self) -> set[int]:
        """All that run on it."""
        own = os.readlink(f"/proc/{self._holder.pid}/ns/net")
        found = set()
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{pid}/ns/net") == own and is_alive(pid):
                    found.add(pid)
        return found - {self._holder.pid}

    def device_process(self) -> int:
        pids: list[int] = wait_for(lambda: list(filter(is_alive, self.daemon.children())))
        return pids[0]

    def stop(self) -> None:
        if self._daemon:
            self._daemon.__exit__()
            self._daemon = None

    def restart(self) -> None:
        self.stop()
        flags = ["--join", COORDINATOR, "--devices", "cpu", "--threads", "1"]
        self._daemon = Process(*self._enter.split(), self._plimsoll, "worker", *flags)

    def kill(self) -> None:
        self.daemon.signal_group(signal.SIGKILL)

    def crash(self) -> None:
        os.kill(self.device_process(), signal.SIGKILL)

    def drain(self) -> None:
        self.daemon.popen.terminate()

    def restart_after_drain(self) -> None:
        assert self.daemon.popen.wait(timeout=60) == 0, f"{self.name} did not drain"
        self.restart()

    def freeze(self) -> None:
        self.daemon.signal_group(signal.SIGSTOP)

    def thaw(self) -> None:
        self.daemon.signal_group(signal.SIGCONT)

    def partition(self) -> None:
        shell(f"ip link set {self._port} nomaster")

    def reconnect(self) -> None:
        shell(f"ip link set {self._port} master hub")

    def isolate(self, on: bool) -> None:
        """Isolated hosts reach all but each other."""
        shell(f"ip link set {self._port} type bridge_slave isolated {'on' if on else 'off'}")

    def hang(self) -> None:
        """Stops only the thread that drives the device, so that heartbeats go on."""
        self._hung = self.device_process()
        assert _ptrace(PTRACE_SEIZE, self._hung) and _ptrace(PTRACE_INTERRUPT, self._hung)
        os.waitpid(self._hung, 0)

    def unhang(self) -> None:
        if not _ptrace(PTRACE_DETACH, self._hung):
            os.waitpid(self._hung, 0)  # Its watchdog has ended it, and its parent is told next.
