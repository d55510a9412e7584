"""Losing workers, with real processes."""

import contextlib
import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import grpc
import pytest
from support.clients import METADATA, await_idle, http_request, inference, inference_stub, status_of
from support.cluster import PATIENCE_S, Process, Server, is_alive, proc_number, run, wait_for
from support.wire import Wire

TESTS = Path(__file__).parents[1]
PIPELINE = ["--devices", "none", "--wait-for", 2, "--stages", "1,1"]
TOKENS = 2000  # Too many to have been sampled by the time that a test has struck.


def stream(server, max_tokens=TOKENS, **prompt):
    options = {"max_tokens": max_tokens, "temperature": 0, "ignore_eos": True}
    request = inference.GenerateRequest(options=options, **(prompt or {"text": "once"}))
    for response in inference_stub(server).Generate(request, metadata=METADATA):
        yield from (token.id for token in response.tokens)


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def join(plimsoll, stack):
    def start(server):
        flags = ["--join", server.grpc, "--devices", "cpu", "--threads", 1]
        return stack.enter_context(Process(plimsoll, "worker", *flags))

    return start


@pytest.fixture(scope="module")
def expected(plimsoll, tiny_gguf):
    with Server(plimsoll, tiny_gguf, "--devices", "cpu", "--threads", 1) as server:
        return list(stream(server.await_ready()))


@pytest.mark.parametrize(
    ("number", "says"),
    [(signal.SIGKILL, "lost cpu"), (signal.SIGSTOP, "silent for 4s"), (signal.SIGTERM, "has left")],
    ids=["killed", "frozen", "drained"],
)
def test_greedy_text_is_unchanged(plimsoll, tiny_gguf, stack, join, expected, number, says):
    server = stack.enter_context(Server(plimsoll, tiny_gguf, *PIPELINE))
    victim, survivor = join(server), join(server)
    tokens = stream(server.await_ready())
    received = [next(tokens) for _ in range(5)]
    if number == signal.SIGKILL:
        victim.signal_group(signal.SIGSTOP)  # So that the count cannot run on.
        assert status_of(server).activity.generated_tokens < TOKENS
    victim.signal_group(number)
    assert received + list(tokens) == expected
    server.await_log(says)
    server.await_log("cannot form --stages 1,1; choosing another split")
    assert "restarting" not in survivor.log
    if number == signal.SIGTERM:
        assert victim.popen.wait() == 0
        assert status_of(server).recoveries == 0


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_survivor_stops_waiting_on_shared_memory(plimsoll, tiny_gguf, stack, join, number):
    flags = ["--devices", "none", "--wait-for", 2, "--stages", 2]
    server = stack.enter_context(Server(plimsoll, tiny_gguf, *flags))
    victim, survivor = join(server), join(server)
    tokens = stream(server.await_ready())
    received = [next(tokens) for _ in range(5)]
    assert "memfd:plimsoll" in Path(f"/proc/{survivor.children()[0]}/maps").read_text()
    victim.signal_group(signal.SIGSTOP)
    assert status_of(server).activity.generated_tokens < TOKENS
    victim.signal_group(number)
    # One worker rounds its sums differently from two, so the text may change.
    assert len(received + list(tokens)) == TOKENS
    assert status_of(server).recoveries == 1
    assert "restarting" not in survivor.log


def test_spare_takes_the_lost_shard_and_the_other_is_not_read_again(
    plimsoll, tiny_gguf, stack, join, expected
):
    server = stack.enter_context(Server(plimsoll, tiny_gguf, *PIPELINE))
    victim, survivor = join(server), join(server)
    server.await_ready()
    join(server)
    server.await_log("stand by")
    read_before = proc_number(survivor.children()[0], "io", "rchar")
    tokens = stream(server)
    received = [next(tokens) for _ in range(5)]
    victim.signal_group(signal.SIGKILL)
    assert received + list(tokens) == expected
    server.await_log("with 1 of 2 shards already loaded")
    read = proc_number(survivor.children()[0], "io", "rchar") - read_before
    assert read < tiny_gguf.stat().st_size / 10


def test_service_resumes_when_a_worker_returns(plimsoll, tiny_gguf, stack, join, expected):
    flags = ["--devices", "none", "--recovery-timeout", "1s"]
    server = stack.enter_context(Server(plimsoll, tiny_gguf, *flags))
    only = join(server)
    server.await_ready()
    only.signal_group(signal.SIGKILL)
    wait_for(lambda: "was lost" in server.status()["detail"])
    assert http_request(server, "/readyz").status == 503
    with pytest.raises(grpc.RpcError, match="not recovered within 1s") as error:
        next(stream(server))
    assert error.value.code() == grpc.StatusCode.UNAVAILABLE
    join(server)
    wait_for(lambda: http_request(server, "/readyz").status == 200)
    assert list(stream(server, 8)) == expected[:8]


def test_frozen_device_process_is_replaced(plimsoll, tiny_gguf, expected):
    with Server(plimsoll, tiny_gguf, "--devices", "cpu", "--threads", 1) as server:
        (frozen,) = server.await_ready().children()
        os.kill(frozen, signal.SIGSTOP)
        assert list(stream(server, 8)) == expected[:8]
        assert "has been frozen" in server.log and not is_alive(frozen)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGABRT], ids=["killed", "crashed"])
def test_only_crashes_are_held_against_a_request(plimsoll, tiny_gguf, stack, number):
    prompt = [2, 7, 1, 8, 2, 8]
    client = stack.enter_context(ThreadPoolExecutor(1))
    server = stack.enter_context(Server(plimsoll, tiny_gguf, "--devices", "none"))
    # A step that holds the prompt never reaches the worker, so it is in flight at each loss.
    wire = Wire(server, withhold=bytes(2 * token for token in prompt))
    flags = ["--join", wire.address, "--devices", "cpu", "--threads", 1]
    worker = stack.enter_context(Process("prlimit", "--core=0", plimsoll, "worker", *flags))
    answer = client.submit(list, stream(server.await_ready(), 8, token_ids={"ids": prompt}))
    for loss in range(3):
        assert wire.withheld.acquire(timeout=PATIENCE_S)
        if loss == 2:
            wire.withhold = None
        os.kill(worker.children()[0], number)
    if number == signal.SIGKILL:
        assert len(answer.result()) == 8
    else:
        with pytest.raises(grpc.RpcError, match="failed 3 times in a row"):
            answer.result()


def test_logits_that_are_not_finite_fail_that_request_alone(plimsoll, tiny_gguf, tmp_path):
    damaged = shutil.copy(tiny_gguf, tmp_path)
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(damaged, "r+").tensors}
    tensors["token_embd.weight"].data[7] = 0xFF  # Its blocks' scales are NaN.
    with Server(plimsoll, damaged, "--devices", "cpu", "--threads", 1, "--context", 32) as server:
        before = list(stream(server.await_ready(), 2, token_ids={"ids": [1, 2]}))
        with pytest.raises(grpc.RpcError, match="logits are not finite"):
            next(stream(server, 2, token_ids={"ids": [7] * 30}))
        await_idle(server)
        # These are the pages that it has just filled.
        assert list(stream(server, 2, token_ids={"ids": [1, 2]})) == before
        assert status_of(server).recoveries == 0


def test_short_chaos(plimsoll, tiny):
    if run("unshare", "--map-root-user", "--net", "true").returncode != 0:
        pytest.skip("this user may not make network namespaces")
    flags = ["--plimsoll", plimsoll, "--model", tiny, "--seed", 3, "--faults", 8]
    # SIGTERM, which lets it end its workers, comes before run() loses patience.
    command = ["timeout", 280, sys.executable, "-m", "chaos.chaos", *flags]
    result = run(*command, env={"PYTHONPATH": str(TESTS)})
    assert result.returncode == 0, result.stderr
    assert "none lost or changed" in result.stdout
    assert "at least 0 drafts" not in result.stdout
