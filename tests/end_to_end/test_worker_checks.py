"""A real worker, and a coordinator that sends it numbers out of range."""

import copy
import math
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from support.clients import channel_to
from support.cluster import PATIENCE_S, Process, Server

protos = grpc.protos("plimsoll/v1/worker.proto")


class Usurper(grpc.GenericRpcHandler):
    """Passes all calls on to a real coordinator, but takes over the worker once it has loaded."""

    def __init__(self, server):
        self._channel = channel_to(server)
        self.genuine = {}  # The coordinator's messages, by kind.
        self.has_taken_over = threading.Event()
        self._orders, self._replies = queue.Queue(), queue.Queue()
        self._epoch = 1000

    def service(self, details):
        def relay(requests, _):
            metadata = [pair for pair in details.invocation_metadata if pair[0] == "authorization"]
            is_join = details.method.endswith("/Join")
            upstream = self._channel.stream_stream(details.method)
            responses = upstream(self._watch(requests) if is_join else requests, metadata=metadata)
            return self._command(responses) if is_join else responses

        return grpc.stream_stream_rpc_method_handler(relay)

    def _watch(self, requests):
        for data in requests:
            message = protos.WorkerMessage.FromString(data)
            if message.HasField("rendezvous"):
                echo = {"epoch": message.epoch, "rendezvous": message.rendezvous}
                self._orders.put(protos.CoordinatorMessage(**echo))
            elif self.has_taken_over.is_set():
                self._replies.put(message)
            else:
                yield data
            if message.HasField("loaded"):
                self.has_taken_over.set()

    def _command(self, responses):
        for data in responses:
            message = protos.CoordinatorMessage.FromString(data)
            self.genuine[message.WhichOneof("body")] = message
            yield data
            if message.HasField("load"):
                break
        while True:
            try:
                yield self._orders.get(timeout=0.5).SerializeToString()
            except queue.Empty:
                yield protos.CoordinatorMessage(heartbeat={}).SerializeToString()

    def run_epoch(self, messages):
        """Returns the worker's last reply."""
        self._epoch += 1
        for message in messages:
            message.epoch.number = self._epoch
            self._orders.put(message)
        while True:
            reply = self._replies.get(timeout=PATIENCE_S)
            if reply.epoch.number == self._epoch and reply.WhichOneof("body") in [
                "failed",
                "step_done",
            ]:
                return reply


@pytest.fixture(scope="module")
def usurper(plimsoll, tiny_gguf):
    with Server(plimsoll, tiny_gguf, "--devices", "none", "--context", 64) as server:
        handler = Usurper(server)
        listener = grpc.server(ThreadPoolExecutor(8), [handler])
        address = f"127.0.0.1:{listener.add_insecure_port('127.0.0.1:0')}"
        listener.start()
        flags = ["--join", address, "--devices", "cpu", "--threads", 1]
        with Process(plimsoll, "worker", *flags) as worker:
            assert handler.has_taken_over.wait(PATIENCE_S)
            yield handler
            assert "restarting" not in worker.log
        listener.stop(grace=None)


def good_epoch(usurper):
    messages = [copy.deepcopy(usurper.genuine[kind]) for kind in ["survey", "connect", "load"]]
    messages[1].connect.ClearField("shard_key")  # So that the shard is checked and loaded anew.
    samples = {"top_p": 1, "repetition_penalty": 1, "temperature": 1, "history": [1]}
    run = {"tokens": [1, 2], "tables": [{"entries": [0]}], "samples": 1, "sampling": samples}
    return [*messages, protos.CoordinatorMessage(step={"runs": [run]})]


def overwrite(messages, path, value):
    kind, *names, last = path.split(".")
    field = getattr(next(message for message in messages if message.HasField(kind)), kind)
    for name in names:
        field = field[int(name)] if name.isdigit() else getattr(field, name)
    if isinstance(value, list):
        getattr(field, last)[:] = value
    elif last.isdigit():
        field[int(last)] = value
    else:
        setattr(field, last, value)


HUGE = 2**31 - 1
INTEGERS = """
    connect.group.size connect.group.rank connect.previous.size connect.next.size
    load.shard.rank load.shard.width load.shard.layers.begin load.shard.layers.end
    load.shard.vocab.begin load.shard.vocab.end load.shard.slices.0.blocks.0.begin
    load.shard.slices.0.blocks.0.end load.shard.slices.4.blocks.1.begin
    load.shard.slices.4.blocks.1.end
    load.limits.context load.limits.pools.0.entries load.limits.kv_type load.limits.step_tokens
    load.limits.sampled_rows load.limits.slots load.limits.pools.1.window
    load.limits.pools.1.entries step.runs.0.tables.0.pool
    load.arena_bytes load.stage_vocab.0.begin load.stage_vocab.0.end load.quantize
    step.runs.0.slot step.runs.0.first_position step.runs.0.tokens.1 step.runs.0.tables.0.first
    step.runs.0.tables.0.entries.0 step.runs.0.samples step.runs.0.sampling.top_logprobs
    step.runs.0.sampling.history.0
""".split()  # noqa: SIM905
REALS = ["temperature", "top_p", "min_p", "repetition_penalty", "presence_penalty", "logit_bias.1"]
CASES = [
    *[(path, value) for path in INTEGERS for value in [-2, HUGE]],
    *[(f"step.runs.0.sampling.{name}", math.nan) for name in REALS],
    ("connect.message_bytes", -1),
    ("load.step_timeout_seconds", math.nan),
    ("load.shard.width", 2),
    ("step.runs.0.tokens", []),
    ("step.runs.0.tokens", [1] * 100_000),
    ("step.runs.0.tables.0.entries", [0] * 100_000),
    ("step.runs.0.tables.0.pool", 1),  # The model has no such pool.
    ("step.runs.0.forced_tokens", [HUGE]),
    ("step.runs.0.sampling.top_k", -2),
    (f"step.runs.0.sampling.logit_bias.{HUGE}", 1),
]


def test_every_number_out_of_range_is_refused_and_the_worker_lives(usurper):
    accepted = []
    for path, value in CASES:
        messages = good_epoch(usurper)
        overwrite(messages, path, value)
        if not usurper.run_epoch(messages).failed.message:
            accepted.append(f"{path} = {value!s:.20}")
    assert accepted == []
    assert len(usurper.run_epoch(good_epoch(usurper)).step_done.samples) == 1
