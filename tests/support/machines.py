"""Machines on one LAN, each with its own network, name and mounts. Needs root.

with Lan(plimsoll, folder) as lan:
    run(*lan.add("tower", "192.168.1.20").prefix(), "plimsoll", "--version")
"""

import contextlib
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pytest
from support.cluster import run

# Each gets an empty file system, in which mount points can be made.
EMPTIED = ["/run", "/var/cache", "/mnt"]


def ip(arguments: str) -> None:
    result = run("ip", *arguments.split())
    assert result.returncode == 0, result.stderr


@dataclass
class Machine:
    name: str
    address: str
    namespace: str
    plimsoll: Path
    hosts_file: Path

    def prefix(self, mounts: Mapping[str, Path] | None = None, user: int = 0) -> list[str]:
        """Runs what follows it there, with `plimsoll` on PATH and each folder at its target."""
        steps = [["hostname", self.name], ["mount", "--bind", str(self.hosts_file), "/etc/hosts"]]
        steps += [["mount", "-t", "tmpfs", "none", folder] for folder in EMPTIED]
        steps += [["install", "-D", "/dev/null", "/run/bin/plimsoll"]]
        steps += [["mount", "--bind", str(self.plimsoll), "/run/bin/plimsoll"]]
        # /tmp goes last, since it hides the others' sources.
        for target, source in sorted((mounts or {}).items(), key=lambda item: item[0] == "/tmp"):
            steps += [["mkdir", "-p", target], ["mount", "--bind", str(source), target]]
        script = " && ".join([*map(shlex.join, steps), 'PATH=/run/bin:$PATH exec "$@"'])
        enter = ["ip", "netns", "exec", self.namespace, "unshare", "--mount", "--uts"]
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
        return [*enter, "sh", "-c", script, "sh", *become]


class Lan:
    def __init__(self, plimsoll: Path, folder: Path) -> None:
        self._plimsoll = plimsoll.resolve()
        self._hosts_file = folder / "hosts"
        self._switch = f"plimsoll-lan-{os.getpid()}"
        self._namespaces = contextlib.ExitStack()
        self._count = 0

    def __enter__(self) -> Self:
        self._hosts_file.write_text("127.0.0.1 localhost\n")
        self._add_namespace(self._switch)
        ip(f"-n {self._switch} link add switch up type bridge")
        return self

    def __exit__(self, *_: object) -> None:
        self._namespaces.close()

    def add(self, name: str, address: str) -> Machine:
        self._count += 1
        namespace, port = f"{self._switch}-{self._count}", f"port{self._count}"
        self._add_namespace(namespace)
        ip(f"-n {self._switch} link add {port} type veth peer name eth0 netns {namespace}")
        ip(f"-n {self._switch} link set {port} master switch up")
        ip(f"-n {namespace} address add {address}/24 dev eth0")
        ip(f"-n {namespace} link set eth0 up")
        ip(f"-n {namespace} link set lo up")
        self.resolve(name, address)
        return Machine(name, address, namespace, self._plimsoll, self._hosts_file)

    def resolve(self, name: str, address: str) -> None:
        with self._hosts_file.open("a") as hosts:
            hosts.write(f"{address} {name}\n")

    def _add_namespace(self, name: str) -> None:
        if run("ip", "netns", "add", name).returncode != 0:
            pytest.skip("network namespaces need root")
        self._namespaces.callback(run, "ip", "netns", "delete", name)
