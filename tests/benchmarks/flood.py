"""Shows that the largest legal requests neither kill the coordinator nor hold up small ones.

    PYTHONPATH=tests python tests/benchmarks/flood.py build/plimsoll

For five minutes 200 clients send a seeded mix of them on both APIs, and some read nothing. The
coordinator may have 1 GiB of data (RLIMIT_DATA). Meanwhile a small request is timed on each API.
"""

import argparse
import collections
import contextlib
import http.client
import itertools
import json
import os
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
from benchmarks.probe import Probe
from support import clients
from support.cluster import API_KEY, Server, proc_number

MIB = 1 << 20
FULL = 16 * MIB - 4096  # Leaves room for the rest of a request.
CONTEXT = 4096
SLOWEST_SMALL_S = 2
PATIENCE_S = 20  # Then a client gives up, and sends its next request.
TEXT, CHAT = "/v1/completions", "/v1/chat/completions"
RPC = "/plimsoll.v1.Inference/"


def largest_requests() -> dict[str, tuple[str, bytes]]:
    """By name: a path, and a body that is at one or more of the limits in docs/api.md."""

    def post(path: str, **body: Any) -> tuple[str, bytes]:
        return path, json.dumps(body, separators=(",", ":")).encode()

    def call(method: str, **fields: Any) -> tuple[str, bytes]:
        message = getattr(clients.inference, f"{method}Request")(**fields)
        return RPC + method, message.SerializeToString()

    one = {"prompt": "a", "max_tokens": 1}
    hello = [{"role": "user", "content": "a"}]
    turns = [{"role": "user", "content": "a" * (FULL // 8192 - 32)}] * 8192
    wide = {"n": 128, "ignore_eos": True, "stop": [f"{i:04}" * 256 for i in range(64)]}
    keys = {f"{i:x}": 0 for i in range(4096)}
    schema: dict[str, Any] = {"x": [{}] * 1000}
    tools = [{"name": "f", "description": "a" * 16_000}] * 512
    functions = [{"function": tool | {"parameters": schema}} for tool in tools]
    declared = [tool | {"parameters_json": json.dumps({"x": [{}] * 200})} for tool in tools]
    ids = [7] * (CONTEXT - 1)
    return {
        "long string": post(TEXT, **one, metadata="a" * FULL),
        "most values": post(TEXT, **one, metadata=[{}] * 1_999_000),
        "most keys": post(TEXT, **one, metadata=[keys] * 480),
        "long prompt": post(TEXT, prompt="1" * FULL),
        "most messages": post(CHAT, messages=turns),
        "most tools": post(CHAT, messages=hello, tools=functions, n=128, max_tokens=1),
        "most prompts": post(TEXT, prompt=[ids] * 128, echo=True, logprobs=0, max_tokens=1),
        "wide stream": post(
            CHAT, messages=hello, **wide, logprobs=True, top_logprobs=20, stream=True
        ),
        "wide reply": post(TEXT, prompt="a", **wide, max_tokens=390, logprobs=20),
        "gRPC long prompt": call("Generate", text="1" * FULL),
        "gRPC most ids": call("Generate", token_ids={"ids": [7] * FULL}),
        "gRPC most messages": call("Chat", messages=turns),
        "gRPC most tools": call("Chat", messages=hello, tools=declared, options={"n": 128}),
        "gRPC wide stream": call(
            "Generate", token_ids={"ids": ids[:2000]}, options=wide | {"top_logprobs": 20}
        ),
        "gRPC tokenize": call("Tokenize", text="a" * 5 * MIB),
        "gRPC tokenize more": call("Tokenize", text="1" * FULL),
    }


def send_http(server: Server, path: str, body: bytes, reads: bool) -> str:
    deadline = time.monotonic() + PATIENCE_S
    try:
        with contextlib.closing(clients.open_http(server, path, body)) as connection:
            connection.sock.settimeout(PATIENCE_S)
            response = connection.getresponse()
            if not reads and response.status == 200:
                time.sleep(PATIENCE_S)
            while time.monotonic() < deadline and response.read1(MIB):
                pass
            return str(response.status)
    except (OSError, http.client.HTTPException) as error:
        return type(error).__name__


def send_grpc(server: Server, path: str, body: bytes, reads: bool) -> str:
    options = [
        ("grpc.enable_http_proxy", 0),
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.max_receive_message_length", -1),
    ]
    with grpc.insecure_channel(server.grpc, options) as channel:
        call = channel.unary_stream(path)(body, metadata=clients.METADATA, timeout=PATIENCE_S)
        if not reads:
            time.sleep(PATIENCE_S)
        with contextlib.suppress(grpc.RpcError):
            collections.deque(call, maxlen=0)
        return str(call.code().name)


def flood(server: Server, arguments: argparse.Namespace) -> collections.Counter[tuple[str, str]]:
    requests = largest_requests()
    end = time.monotonic() + arguments.seconds

    def client(number: int) -> list[tuple[str, str]]:
        choose, outcomes = random.Random(f"{arguments.seed}/{number}"), []
        while time.monotonic() < end and server.popen.poll() is None:
            time.sleep(choose.uniform(0, 4))  # On average, as long as Retry-After says.
            name = choose.choice(list(requests))
            path, body = requests[name]
            send = send_grpc if path.startswith(RPC) else send_http
            outcomes.append((name, send(server, path, body, choose.random() < 0.8)))
        return outcomes

    with ThreadPoolExecutor(arguments.clients) as pool:
        return collections.Counter(itertools.chain(*pool.map(client, range(arguments.clients))))


def main() -> None:
    from support.models import CHATML, Shape, make_model  # Here, so the probe need not load torch.

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plimsoll", type=Path)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = make_model(Path(folder) / "model", Shape(layers=2, context=CONTEXT))
        template = Path(folder) / "tools.jinja"
        template.write_text("{% for t in tools or [] %}{{ t.function.name }}{% endfor %}" + CHATML)
        flags = ["--devices", "cpu", "--threads", "1", "--chat-template", str(template)]
        flags += ["--request-memory", "512MiB"]  # Under the cap the default would be half of that.
        cap = ["prlimit", f"--data={1024 * MIB}"]
        with Server(arguments.plimsoll, model, *flags, prefix=cap) as server:
            small = clients.inference.GenerateRequest(text="a", options={"max_tokens": 1})
            calls: dict[str, tuple[str, str, bytes | None]] = {
                "HTTP": (server.await_ready().http, TEXT, b'{"prompt": "a", "max_tokens": 1}'),
                "gRPC": (server.grpc, RPC + "Generate", small.SerializeToString()),
            }
            probes = {api: Probe([call], API_KEY, period_s=0.25) for api, call in calls.items()}
            with probes["HTTP"], probes["gRPC"]:
                outcomes = flood(server, arguments)
            if server.popen.poll() is not None:
                raise SystemExit(f"The coordinator died, with status {server.popen.returncode}")
            mib = proc_number(server.popen.pid, "status", "VmHWM") / 1024
    for name in sorted({name for name, _ in outcomes}):
        print(f"{name:20}", {end: n for (kind, end), n in sorted(outcomes.items()) if kind == name})
    print(f"The coordinator's peak: {mib:.0f} MiB; load average {os.getloadavg()[0]:.1f}")
    for api, probe in probes.items():
        print(f"Small requests over {api}: {probe}")
    ran_out = any(end in ["500", "INTERNAL"] for _, end in outcomes)
    held_up = any(p.failures > 0 or p.seconds[-1] > SLOWEST_SMALL_S for p in probes.values())
    raise SystemExit(ran_out or held_up)


if __name__ == "__main__":
    main()
