"""Shows what waiting requests and open streams cost the coordinator, on each API.

    PYTHONPATH=tests python tests/benchmarks/crowd.py build/plimsoll

A tiny model is on one CPU worker. First 10,000 endless streams are opened and read. Then the worker
is ended, so that 1,000 new requests can only wait. /healthz is timed throughout.
"""

import argparse
import asyncio
import json
import os
import resource
import signal
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import grpc
from benchmarks.probe import Probe
from support import clients
from support.cluster import API_KEY, Process, Server, proc_number

MOST_MIB = 400
MOST_THREADS = 50
MOST_CORE_SHARE = 0.02
SLOWEST_HEALTH_S = 0.1
CALLS_PER_CHANNEL = 100
ENDLESS = {"n": 1, "ignore_eos": True}

Stream = Callable[[int], Awaitable[None]]


def http_streams(server: Server) -> Stream:
    body = json.dumps({"prompt": "a", "max_tokens": None, "stream": True, **ENDLESS})
    head = f"POST /v1/completions HTTP/1.1\r\nAuthorization: Bearer {API_KEY}\r\n"
    request = f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()

    async def read(_: int) -> None:
        reader, writer = await asyncio.open_connection(*server.http.split(":"))
        try:
            writer.write(request)
            assert b" 200 " in await reader.readline()
            while (data := await reader.read(1 << 16)) and b"[DONE]" not in data:
                await asyncio.sleep(0.1)
        finally:
            writer.close()

    return read


def grpc_streams(server: Server) -> Stream:
    request = clients.inference.GenerateRequest(text="a", options=ENDLESS).SerializeToString()
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    channels = {}

    async def read(index: int) -> None:
        if (number := index // CALLS_PER_CHANNEL) not in channels:
            channels[number] = grpc.aio.insecure_channel(server.grpc, options)
        generate = channels[number].unary_stream("/plimsoll.v1.Inference/Generate")
        call = generate(request, metadata=clients.METADATA)
        try:
            async for _ in call:
                pass
        finally:
            call.cancel()

    return read


def cpu_seconds(pid: int) -> float:
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


async def hold(server: Server, stream: Stream, count: int, seconds: float) -> tuple[float, int]:
    """Keeps `count` requests open. Returns the coordinator's share of a core, and its threads."""

    async def keep_open(index: int) -> None:
        while True:  # One that fills its context is replaced.
            await stream(index)

    async def await_open(wanted: int) -> None:
        while True:
            for task in tasks:
                if task.done():
                    task.result()
            now = await asyncio.to_thread(clients.activity, server)
            if now.running_sequences + now.waiting_sequences >= wanted:
                return
            await asyncio.sleep(0.05)

    tasks: list[asyncio.Task[None]] = []
    for first in range(0, count, 500):
        tasks += [asyncio.create_task(keep_open(i)) for i in range(first, min(first + 500, count))]
        await await_open(len(tasks))
    pid, threads = server.popen.pid, 0
    start, used = time.monotonic(), cpu_seconds(pid)
    while (elapsed := time.monotonic() - start) < seconds:
        threads = max(threads, proc_number(pid, "status", "Threads"))
        await asyncio.sleep(0.2)
    share = (cpu_seconds(pid) - used) / elapsed
    await await_open(count)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    await asyncio.to_thread(clients.await_idle, server)
    return share, threads


async def measure(arguments: argparse.Namespace, model: Path, api: str) -> bool:
    flags = ["--devices", "none", "--max-queue", "20000"]
    with (
        Server(arguments.plimsoll, model, *flags) as server,
        Process(
            arguments.plimsoll, "worker", "--join", server.grpc, "--devices", "cpu", "--threads", 1
        ) as worker,
    ):
        stream = (http_streams if api == "HTTP" else grpc_streams)(server.await_ready())
        with Probe([(server.http, "/healthz", None)], API_KEY, period_s=0.25) as health:
            _, threads = await hold(server, stream, arguments.streams, arguments.seconds)
            worker.signal_group(signal.SIGKILL)
            share, _ = await hold(server, stream, 1000, arguments.seconds)
        mib = proc_number(server.popen.pid, "status", "VmHWM") / 1024
    print(f"{api}: {arguments.streams} streams took {mib:.0f} MiB and {threads} threads")
    print(f"{api}: 1000 waiting requests took {share:.2%} of a core")
    print(f"{api}: /healthz: {health}; load average {os.getloadavg()[0]:.1f}", flush=True)
    is_healthy = not health.failures and health.seconds[-1] < SLOWEST_HEALTH_S
    return is_healthy and mib < MOST_MIB and threads < MOST_THREADS and share < MOST_CORE_SHARE


def main() -> None:
    from support.models import Shape, make_model  # Here, so that the probe need not load torch.

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plimsoll", type=Path)
    parser.add_argument("--streams", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=30, help="for each of the four holds")
    arguments = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with tempfile.TemporaryDirectory() as folder:
        model = make_model(Path(folder) / "model", Shape(layers=2, context=4096))
        met = [asyncio.run(measure(arguments, model, api)) for api in ["HTTP", "gRPC"]]
    raise SystemExit(not all(met))


if __name__ == "__main__":
    main()
