"""Starting, stopping and losing processes."""

import contextlib
import os
import signal
import sys
from pathlib import Path

import grpc
import pytest
from support.clients import METADATA, inference, inference_stub
from support.cluster import Process, Server, is_alive, run, split_flags, wait_for

ROOT = Path(__file__).parents[2]


def stream(server, max_tokens):
    options = {"max_tokens": max_tokens, "temperature": 1, "seed": 5, "ignore_eos": True}
    request = inference.GenerateRequest(text="once", options=options)
    for response in inference_stub(server).Generate(request, metadata=METADATA):
        yield from (token.id for token in response.tokens)


def join(plimsoll, server, **options):
    flags = ["--join", server.grpc, "--devices", "cpu", "--threads", 1]
    return Process(plimsoll, "worker", *flags, **options)


@pytest.mark.parametrize(
    ("number", "whole_group", "status"),
    [(signal.SIGINT, True, 130), (signal.SIGTERM, False, 143), (signal.SIGKILL, False, -9)],
    ids=["ctrl-c", "terminated", "killed"],
)
def test_no_process_outlives_run(plimsoll, smollm, number, whole_group, status):
    flags = [*split_flags("2,1"), "--raw", "--temperature", 0]
    with Process(plimsoll, "run", smollm, "1, 2, 3,", *flags) as process:
        process.await_log("5, 6")
        children = process.children()
        assert len(children) == 3
        if whole_group:
            process.signal_group(number)
        else:
            process.popen.send_signal(number)
        assert process.popen.wait() == status
        wait_for(lambda: not any(map(is_alive, children)))


def test_killed_worker_loses_no_token(plimsoll, tiny_gguf):
    flags = ["--devices", "none", "--wait-for", 2, "--stages", "1,1"]
    with (
        Server(plimsoll, tiny_gguf, *flags) as server,
        join(plimsoll, server) as first,
        join(plimsoll, server),
    ):
        expected = list(stream(server.await_ready(), 2000))
        tokens = stream(server, 2000)
        received = [next(tokens) for _ in range(5)]
        first.signal_group(signal.SIGKILL)
        assert received + list(tokens) == expected
        server.await_log("choosing another split")


def test_crashed_device_process_is_restarted_and_taken_back(plimsoll, tiny_gguf):
    with Server(plimsoll, tiny_gguf, *split_flags("2")) as server:
        tokens = stream(server.await_ready(), 500)
        next(tokens)
        os.kill(server.children()[0], signal.SIGKILL)
        assert len(list(tokens)) == 499
        server.await_log("restarting it")
        wait_for(
            lambda: [w["state"] for w in server.status()["workers"]] == ["WORKER_STATE_READY"] * 2
        )


def test_workers_outlive_the_coordinator(plimsoll, tiny_gguf):
    with contextlib.ExitStack() as stack:
        with Server(plimsoll, tiny_gguf, "--devices", "none") as server:
            stack.enter_context(join(plimsoll, server))
            expected = list(stream(server.await_ready(), 8))
        with Server(plimsoll, tiny_gguf, "--devices", "none", "--listen", server.grpc) as again:
            assert list(stream(again.await_ready(), 8)) == expected


def test_sigterm_lets_requests_finish(plimsoll, tiny_gguf):
    with Server(plimsoll, tiny_gguf, *split_flags("1,1")) as server:
        tokens = stream(server.await_ready(), 1000)
        next(tokens)
        server.signal_group(signal.SIGTERM)
        assert len(list(tokens)) == 999
        assert server.popen.wait() == 0


def test_worker_with_the_wrong_token_is_told_and_exits(plimsoll, tiny_gguf):
    with Server(plimsoll, tiny_gguf, "--devices", "none") as server:
        with join(plimsoll, server, env={"PLIMSOLL_JOIN_TOKEN": "test-key"}) as worker:
            assert worker.popen.wait() == 2
            assert "the join token is wrong" in worker.log
        assert server.status()["workers"] == []
        with pytest.raises(grpc.RpcError, match="0 of 1 devices"):
            next(stream(server, 1))


def test_advertised_address_must_be_this_hosts(plimsoll, hosts):
    flags = ["--join", "127.0.0.1", "--devices", "cpu", "--advertise", "10.77.0.2"]
    result = run(*hosts[0], plimsoll, "worker", *flags)
    assert result.returncode == 2
    assert "cannot listen on 10.77.0.2" in result.stderr and "host networking" in result.stderr


def test_port_in_use_is_refused(plimsoll, tiny_gguf):
    with Server(plimsoll, tiny_gguf, "--devices", "none") as server:
        second = run(plimsoll, "serve", tiny_gguf, "--listen", server.grpc, "--http", "none")
    assert second.returncode == 1 and f"cannot listen on {server.grpc}" in second.stderr


CLIENT = """
import sys, grpc
from plimsoll.v1 import inference_pb2, inference_pb2_grpc
channel = grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)])
request = inference_pb2.GenerateRequest(options={"temperature": 0, "max_tokens": 12})
request.messages.messages.add(role="user", content="What is the capital of France?")
stub = inference_pb2_grpc.InferenceStub(channel)
for response in stub.Generate(request, metadata=[("authorization", "Bearer test-key")]):
    print(response.text, end="")
"""


@pytest.mark.parametrize("local", [0, 1], ids=["three-remote", "one-local"])
def test_workers_in_separate_networks_say_paris(plimsoll, smollm, hosts, tmp_path, local):
    outputs = [f"--python_out={tmp_path}", f"--grpc_python_out={tmp_path}"]
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT / 'proto'}", *outputs]
    assert run(*protoc, "plimsoll/v1/inference.proto").returncode == 0

    address = "10.77.0.1:7470"
    flags = ["--devices", "cpu" if local else "none", "--wait-for", 3, "--stages", "2,1"]
    with contextlib.ExitStack() as stack:
        for host in hosts[1 + local :]:
            worker = [plimsoll, "worker", "--join", address, "--devices", "cpu", "--threads", 1]
            stack.enter_context(Process(*host, *worker))
        server = Server(plimsoll, smollm, *flags, "--listen", "0.0.0.0", prefix=hosts[0])
        stack.enter_context(server).await_ready()
        answer = run(
            *hosts[3], sys.executable, "-c", CLIENT, address, env={"PYTHONPATH": str(tmp_path)}
        )
    assert "Paris" in answer.stdout, answer.stderr
