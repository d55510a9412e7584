"""Workers that get the model from their coordinator."""

import contextlib
import json
import os
import shutil

import grpc
import pytest
from support.clients import METADATA, channel_to, cluster, inference, inference_stub, status_of
from support.cluster import JOIN_TOKEN, Process, Server, run, wait_for
from support.gptq import Packing, to_gptq
from support.mock_hub import REPOSITORY, MockHub
from support.models import Shape, make_model, to_gguf
from support.recent_shapes import LARGE
from support.wire import Wire

delivery, delivery_services = grpc.protos_and_services("plimsoll/v1/delivery.proto")

MIB = 1 << 20
CPU = ["--devices", "cpu", "--threads", 1]
ALONE = ["--devices", "none", "--context", 64]
# What a worker receives besides the model: its assignment, heartbeats and a few steps.
CHATTER_BYTES = 40_000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """In several files."""
    shape = Shape(layers=4, hidden=256, heads=8, kv_heads=4, ffn=1024)
    return make_model(tmp_path_factory.mktemp("delivered"), shape, max_shard_size="6MB")


@pytest.fixture(scope="module")
def gguf(folder, tmp_path_factory):
    return to_gguf(folder, tmp_path_factory.mktemp("delivered_gguf") / "model.gguf")


@pytest.fixture(scope="module")
def expected(plimsoll, gguf):
    with Server(plimsoll, gguf, *CPU, "--context", 64) as server:
        return answer(server.await_ready())


@pytest.fixture
def copy(gguf, tmp_path):
    """Once a coordinator has opened it, deleting or replacing it changes only what workers see."""
    return shutil.copy(gguf, tmp_path / "model.gguf")


def answer(server):
    options = {"max_tokens": 6, "temperature": 0, "ignore_eos": True, "top_logprobs": 1}
    request = inference.GenerateRequest(text="once upon", options=options)
    responses = inference_stub(server).Generate(request, metadata=METADATA)
    return [(token.id, token.logprob) for response in responses for token in response.tokens]


def await_workers(server, count):
    def are_ready():
        states = [worker.state for worker in status_of(server).workers]
        return states == [cluster.WORKER_STATE_READY] * count

    wait_for(are_ready)


def chunks(cache):
    return [path for path in cache.glob("weights-v1/*/[0-9]*") if path.suffix != ".part"]


def planned_weight_bytes(status, worker):
    (seat,) = [(w["stage"], w["rank"]) for w in status["workers"] if w["pid"] in worker.children()]
    weights = {(d["stage"], d["rank"]): d["weight_bytes"] for d in status["plan"]["devices"]}
    return int(weights[seat])


def flip_a_bit(path, offset):
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, offset)[0] ^ 1]), offset)


def join(plimsoll, address, cache, *flags, prefix=(), **options):
    command = [plimsoll, "worker", "--join", address, *CPU, "--cache-dir", cache, *flags]
    return Process(*prefix, *command, **options)


def serve_once(plimsoll, server, cache, expected, **options):
    """With one new worker. Returns the bytes that it received, and its log."""
    wire = Wire(server)
    with join(plimsoll, wire.address, cache, **options) as worker:
        await_workers(server, 1)
        assert answer(server) == expected
        log = worker.log
    wait_for(lambda: not status_of(server).workers)
    return wire.received, log


def test_an_n_gram_table_is_delivered_and_read_from_the_cache(plimsoll, tmp_path):
    model = make_model(tmp_path / "hf", LARGE["flash-next"])
    with Server(plimsoll, model, *CPU, "--context", 64) as server:
        expected = answer(server.await_ready())
    with Server(plimsoll, model, *ALONE) as server:
        shutil.rmtree(model)
        received, _ = serve_once(plimsoll, server, tmp_path / "cache", expected)
    assert received > 1 << 20


def on_small_disk(path, size):
    """A command prefix under which `path` is an empty disk."""
    if run("unshare", "--mount", "true").returncode != 0:
        pytest.skip("mount namespaces need root")
    script = f'mount -t tmpfs -o size={size} none "$0" && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", script, path]


@pytest.mark.parametrize(("form", "stages"), [("gguf", "2"), ("folder", "1,1")])
def test_a_host_with_an_empty_disk_receives_its_shard_once(
    plimsoll, hosts, tmp_path, request, form, stages
):
    model = request.getfixturevalue(form)
    remote = [*hosts[1], *on_small_disk(model.parent if form == "gguf" else model, "4k")]

    def received_bytes():
        link = run(*hosts[1], "ip", "-json", "-stats", "link", "show", "eth0")
        return json.loads(link.stdout)[0]["stats64"]["rx"]["bytes"]

    flags = ["--context", 64, "--stages", stages, "--threads", 1]
    prompt = ["--max-tokens", 6, "--temperature", 0]
    alone = run(plimsoll, "run", model, "hello", *flags, *prompt, "--devices", "cpu,cpu")
    traffic = []
    for _ in range(2):
        before = received_bytes()
        serving = [*flags, "--devices", "cpu", "--wait-for", 2, "--listen", "0.0.0.0"]
        with (
            Server(plimsoll, model, *serving, prefix=hosts[0]) as server,
            join(plimsoll, "10.77.0.1", tmp_path, prefix=remote) as worker,
        ):
            server.await_ready()
            traffic.append(received_bytes() - before)
            chat = run(*hosts[0], plimsoll, "chat", *prompt, stdin="hello\n")
            assert chat.stdout.strip() == alone.stdout.strip() != ""
            shard_bytes = planned_weight_bytes(server.status(), worker)
    assert 0.95 * shard_bytes < traffic[0] < 1.05 * shard_bytes
    assert traffic[1] < CHATTER_BYTES


def test_an_interrupted_fetch_shows_its_progress_and_resumes(plimsoll, copy, expected, tmp_path):
    size = copy.stat().st_size
    with Server(plimsoll, copy, *ALONE) as server:
        copy.unlink()
        wire = Wire(server, stall_after=size // 2)
        with join(plimsoll, wire.address, tmp_path):
            wait_for(
                lambda: sum(path.stat().st_size for path in chunks(tmp_path)) > size // 2 - 2 * MIB
            )
            wait_for(lambda: status_of(server).workers[0].state == cluster.WORKER_STATE_DOWNLOADING)
            progress = status_of(server).workers[0]
            assert 0 < progress.progress_bytes < size / 2 < progress.progress_total_bytes <= size
            assert "downloading" in run(plimsoll, "status", "--coordinator", server.grpc).stdout
        wire.cut.set()
        wait_for(lambda: not status_of(server).workers)
        assert serve_once(plimsoll, server, tmp_path, expected)[0] < size // 2 + 2 * MIB


def test_a_broken_connection_is_picked_up_where_it_broke(plimsoll, copy, expected, tmp_path):
    size = copy.stat().st_size
    with Server(plimsoll, copy, *ALONE) as server:
        copy.unlink()
        wire = Wire(server, stall_after=size // 2)
        wire.cut.set()
        with join(plimsoll, wire.address, tmp_path):
            assert answer(server.await_ready()) == expected
        assert wire.is_stalled.is_set() and wire.received < size + 2 * MIB


def test_only_damaged_chunks_are_fetched_again(plimsoll, copy, expected, tmp_path):
    with Server(plimsoll, copy, *ALONE) as server:
        copy.unlink()
        serve_once(plimsoll, server, tmp_path, expected)
        flipped, cut, lost = sorted(chunks(tmp_path), key=lambda path: path.stat().st_size)[-3:]
        harmed_bytes = sum(path.stat().st_size for path in [flipped, cut, lost])
        flip_a_bit(flipped, 1001)
        os.truncate(cut, 10)
        lost.rename(lost.with_name("0-1-2-3 is no chunk"))
        received, log = serve_once(plimsoll, server, tmp_path, expected)
    assert harmed_bytes < received < harmed_bytes + CHATTER_BYTES
    assert f"{flipped} is damaged" in log


@pytest.mark.parametrize("stages", ["2", "1,1"])
def test_a_moved_cut_reuses_the_cache(plimsoll, copy, expected, tmp_path, stages):
    size = copy.stat().st_size
    with Server(plimsoll, copy, *ALONE, "--wait-for", 2, "--stages", stages) as server:
        copy.unlink()
        wire = Wire(server)
        with join(plimsoll, wire.address, tmp_path / "survivor"):
            with join(plimsoll, server.grpc, tmp_path / "lost"):
                server.await_ready()
                assert wire.received < 0.9 * size
            await_workers(server, 1)
            assert answer(server) == expected
    assert wire.received < size + CHATTER_BYTES


def test_several_devices_share_one_cache(plimsoll, copy, expected, tmp_path):
    with Server(plimsoll, copy, *ALONE, "--wait-for", 3, "--stages", "2,1") as server:
        copy.unlink()
        with join(plimsoll, server.grpc, tmp_path, "--devices", "cpu,cpu,cpu"):
            tokens, logprobs = zip(*answer(server.await_ready()), strict=True)
    assert list(tokens) == [token for token, _ in expected]
    assert logprobs == pytest.approx([logprob for _, logprob in expected], abs=1e-3)


@pytest.mark.parametrize("kind", ["experts", "gptq", "quantised"])
def test_converted_and_stacked_tensors_are_fetched_up_front(plimsoll, tmp_path, kind):
    family = "qwen3_moe" if kind == "experts" else "llama"
    shape = Shape(family=family, layers=2, hidden=128, heads=4, ffn=256)
    model = make_model(tmp_path / "model", shape)
    if kind == "gptq":
        model = to_gptq(model, tmp_path / "packed", Packing(group_size=32))
    flags = [*ALONE, "--stages", 2, *(["--quantize", "q4_0"] if kind == "quantised" else [])]
    with Server(plimsoll, model, *flags, "--devices", "cpu,cpu", "--threads", 1) as server:
        expected = answer(server.await_ready())
    with Server(plimsoll, model, *flags) as server:
        shutil.rmtree(model)
        wire = Wire(server)
        with join(plimsoll, wire.address, tmp_path, "--devices", "cpu,cpu"):
            assert answer(server.await_ready()) == expected
    # A read that was not foreseen would be fetched by itself, over a new connection.
    assert wire.connections <= 10


def test_a_copy_is_used_only_if_it_is_equal(plimsoll, gguf, copy, expected, tmp_path):
    size = copy.stat().st_size
    with Server(plimsoll, copy, *ALONE) as server:
        copy.unlink()
        shutil.copy(gguf, copy)
        received, log = serve_once(plimsoll, server, tmp_path, expected)
        assert received < CHATTER_BYTES and "differs" not in log

        times = copy.stat()
        flip_a_bit(copy, size // 2)
        os.utime(copy, ns=(times.st_atime_ns, times.st_mtime_ns))
        received, log = serve_once(plimsoll, server, tmp_path, expected)
        assert received > 0.95 * size and "differs from the coordinator's in bytes" in log

        os.truncate(copy, size // 2)
        received, log = serve_once(plimsoll, server, tmp_path, expected)
        assert received < CHATTER_BYTES and "truncated" in log


def test_the_cache_follows_the_coordinators_bytes(plimsoll, gguf, tmp_path):
    """One bit differs, which neither the headers nor the model's id can tell."""
    size = gguf.stat().st_size
    traffic = []
    for is_changed in [False, False, True]:
        copy = shutil.copy(gguf, tmp_path / "model.gguf")
        if is_changed:
            flip_a_bit(copy, size // 2 // 4 * 4 + 20_003)  # In a float's exponent.
        with Server(plimsoll, copy, *CPU, "--context", 64) as server:
            expected = answer(server.await_ready())
        with Server(plimsoll, copy, *ALONE) as server:
            copy.unlink()
            traffic.append(serve_once(plimsoll, server, tmp_path, expected)[0])
    assert traffic[1] < CHATTER_BYTES < traffic[2] < size / 8


def test_disk_space_is_checked_first(plimsoll, copy, tmp_path):
    cache = tmp_path / "cache"
    cache.mkdir()
    with Server(plimsoll, copy, *ALONE) as server:
        copy.unlink()
        wire = Wire(server)
        with join(plimsoll, wire.address, cache, prefix=on_small_disk(cache, "8m")) as worker:
            worker.await_log(r"needs 1\d\.\d MiB of disk space, but .* has [78]\.\d MiB free")
            server.await_log("of disk space")
        assert wire.received < CHATTER_BYTES


def test_a_newcomer_fetches_while_the_cluster_serves(plimsoll, copy, expected, tmp_path):
    full = tmp_path / "full"
    full.mkdir()
    with Server(plimsoll, copy, *ALONE, "--stages", "1,1") as server:
        copy.unlink()
        with join(plimsoll, server.grpc, tmp_path / "stays"):
            with join(plimsoll, server.grpc, tmp_path / "goes"):
                server.await_ready()
            server.await_log("cannot form --stages")
            await_workers(server, 1)
            epoch = status_of(server).epoch

            with join(plimsoll, server.grpc, full, prefix=on_small_disk(full, "1m")):
                server.await_log("set aside.*of disk space")
            wire = Wire(server, stall_after=MIB)
            with join(plimsoll, wire.address, tmp_path / "empty"):
                wait_for(wire.is_stalled.is_set)
                assert answer(server) == expected
                assert status_of(server).epoch == epoch
                wire.cut.set()
                await_workers(server, 2)
                assert answer(server) == expected


def test_devices_do_not_count_on_the_same_free_space(plimsoll, copy, tmp_path):
    cache = tmp_path / "cache"
    cache.mkdir()
    with Server(plimsoll, copy, *ALONE, "--wait-for", 2, "--stages", "1,1") as server:
        copy.unlink()
        wire = Wire(server, stall_after=MIB)  # So the first has written little.
        prefix = on_small_disk(cache, "12m")
        with join(plimsoll, wire.address, cache, "--devices", "cpu,cpu", prefix=prefix) as worker:
            worker.await_log("of disk space")
            assert "No space left" not in worker.log
        wire.cut.set()


def test_a_small_disk_trades_its_old_shard_for_a_new_one(plimsoll, gguf, expected, tmp_path):
    def serve(first_cache, prefix=()):
        """Stages follow the order of joining. Returns the first worker's log."""
        copy = shutil.copy(gguf, tmp_path / "model.gguf")
        with Server(plimsoll, copy, *ALONE, "--wait-for", 2, "--stages", "1,1") as server:
            copy.unlink()
            with join(plimsoll, server.grpc, first_cache, prefix=prefix) as first:
                wait_for(lambda: status_of(server).workers)
                with join(plimsoll, server.grpc, tmp_path / "second"):
                    assert answer(server.await_ready()) == expected
                return first.log

    small = tmp_path / "small"
    small.mkdir()
    holding_the_other_stage = ["sh", "-c", 'cp -r "$0/../second/." "$0" && exec "$@"', small]
    prefix = [*on_small_disk(small, "12m"), *holding_the_other_stage]
    serve(tmp_path / "first")
    assert "parts of other shards" in serve(small, prefix)


def test_idle_models_give_way_oldest_first(plimsoll, copy, expected, tmp_path):
    cache = tmp_path / "cache"
    cache.mkdir()
    fill = """
        for model in stale:40:1 old:3:10 recent:1:10; do
          name=${model%%:*}; days=${model#*:}; folder="$0/weights-v1/$name"; mkdir -p "$folder"
          head -c "${model##*:}M" /dev/zero > "$folder/chunk"
          touch -d "${days%:*} days ago" "$folder"
        done; exec "$@"
    """
    prefix = [*on_small_disk(cache, "32m"), "sh", "-c", fill, cache]
    with Server(plimsoll, copy, *ALONE) as server:
        copy.unlink()
        log = serve_once(plimsoll, server, cache, expected, prefix=prefix)[1]
    assert "stale from the cache, unused" in log and "old from the cache, to make room" in log
    assert "recent from the cache" not in log


@pytest.mark.parametrize("has_room", [True, False])
def test_workers_need_no_hub(plimsoll, gguf, expected, tmp_path, has_room):
    hub_cache = tmp_path / "hub"
    hub_cache.mkdir()
    prefix = [] if has_room else on_small_disk(hub_cache, "1m")
    with contextlib.closing(MockHub()) as hub, contextlib.closing(MockHub()) as workers_hub:
        hub.publish({"model-F32.gguf": gguf.read_bytes()})
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(hub_cache)}
        with Server(plimsoll, f"hf:{REPOSITORY}", *ALONE, env=env, prefix=prefix) as server:
            env = {"HF_ENDPOINT": workers_hub.url, "HF_HUB_CACHE": str(tmp_path / "none")}
            serve_once(plimsoll, server, tmp_path, expected, env=env)
            assert serve_once(plimsoll, server, tmp_path, expected, env=env)[0] < CHATTER_BYTES
            assert ("without keeping it" not in server.log) == has_room
        assert workers_hub.requests == []


def test_nothing_but_the_model_is_served(plimsoll, gguf):
    size = gguf.stat().st_size
    metadata = [("authorization", f"Bearer {JOIN_TOKEN}")]
    with Server(plimsoll, gguf, *ALONE) as server:
        stub = delivery_services.DeliveryStub(channel_to(server))
        *_, described = stub.Describe(delivery.DescribeRequest(), metadata=metadata)

        def read(**changes):
            extent = {
                "file": 0,
                "offset": size - 16,
                "bytes": 4,
                "count": 2,
                "stride": 12,
            } | changes
            request = delivery.ReadRequest(stamp=described.offer.stamp, extents=[extent])
            return next(stub.Read(request, metadata=metadata)).data

        data = gguf.read_bytes()
        assert read() == data[-16:-12] + data[-4:]
        for field in ["file", "offset", "bytes", "count", "stride"]:
            for value in [-1, 13 if field != "offset" else size - 15, 2**31 - 1]:
                with pytest.raises(grpc.RpcError, match="not a part of the model"):
                    read(**{field: value})
