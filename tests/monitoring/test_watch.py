"""`plimsoll status --watch`."""

import os
import pty
import re
import signal
import subprocess
import termios

from support.clients import http_request
from support.cluster import Process, environment, run

pytest_plugins = ["support.api_fixtures"]


def watch(rig):
    return [rig.plimsoll, "status", "--watch", "--coordinator", rig.grpc]


def test_a_terminal_is_redrawn_within_its_height(rig):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (4, 80))
    with subprocess.Popen(watch(rig), stdout=theirs, env=environment()) as process:
        os.close(theirs)
        output = b""
        while output.count(b"\x1b[?7h") < 2:
            output += os.read(ours, 4096)
        process.terminate()
    os.close(ours)
    for frame in output.split(b"\x1b[H")[1:3]:
        assert b"HOST" in frame
        assert frame.count(b"\n") == 3


def test_a_wrong_key_ends_it(rig):
    result = run(*watch(rig), env={"PLIMSOLL_API_KEY": "wrong"})
    assert result.returncode != 0
    assert "API key" in result.stderr


def test_a_host_name_cannot_drive_the_terminal(rig):
    rig.add_markup_host()
    with Process(*watch(rig)) as process:
        process.await_log(r"\\x1b\[2J")
        assert "\x1b" not in process.log


def test_it_follows_speed_losses_and_the_coordinator(rig):
    endless = {"prompt": "*", "stream": True}
    with Process(*watch(rig)) as process:
        assert re.search(
            r"ready +- +\[#+\.+\] [\d.]+ MiB of 128", process.await_log(r"(?s).*tokens/s")[0]
        )
        with http_request(rig, "/v1/completions", endless):
            process.await_log(r"\n(?!0\.0 )[\d.]+ tokens/s")
            process.await_log(r"ready +[\d.]+ ms")
        for worker in rig.workers:
            worker.signal_group(signal.SIGKILL)
        process.await_log(r"\d\d:\d\d ! ")
        rig.coordinator.signal_group(signal.SIGKILL)
        process.await_log("trying again")
