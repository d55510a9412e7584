"""Whatever happens to a model's files, what is served is wholly one model or a clear error."""

import contextlib
import os
import shutil
import signal

import gguf
import pytest
from support.clients import METADATA, cluster, inference, inference_stub, status_of
from support.cluster import Process, Server, run, wait_for
from support.mock_hub import REPOSITORY, MockHub, Reply

CPU = ["--devices", "cpu", "--threads", 1]
ALONE = ["--devices", "none", "--context", 64]
CHANGED = "was changed while in use"


def answer(server):
    options = {"max_tokens": 6, "temperature": 0, "ignore_eos": True, "top_logprobs": 1}
    request = inference.GenerateRequest(text="once upon", options=options)
    responses = inference_stub(server.await_ready()).Generate(request, metadata=METADATA)
    return [(token.id, token.logprob) for response in responses for token in response.tokens]


@pytest.fixture(scope="module")
def expected(plimsoll, tiny_gguf):
    with Server(plimsoll, tiny_gguf, *CPU, "--context", 64) as server:
        return answer(server)


@pytest.fixture(scope="module")
def fine_tune(tiny_gguf, tmp_path_factory):
    """Only its norms differ, so its header and size are the same."""
    path = shutil.copy(tiny_gguf, tmp_path_factory.mktemp("tuned") / "model.gguf")
    for tensor in gguf.GGUFReader(path, "r+").tensors:
        if "norm" in tensor.name:
            tensor.data[:] *= 1.5
    return path


@pytest.fixture
def served(tiny_gguf, tmp_path):
    return shutil.copy(tiny_gguf, tmp_path / "model.gguf")


def join(plimsoll, server, tmp_path, **options):
    flags = ["--join", server.grpc, *CPU, "--cache-dir", tmp_path / "cache"]
    return Process(plimsoll, "worker", *flags, **options)


@pytest.mark.parametrize("keeps_times", [False, True])
def test_a_spare_does_not_load_an_overwritten_file(plimsoll, served, fine_tune, keeps_times):
    flags = ["--devices", "cpu,cpu,cpu", "--threads", 1, "--stages", "1,1", "--context", 64]
    with Server(plimsoll, served, *flags) as server:
        workers = status_of(server.await_ready()).workers
        before = served.stat()
        shutil.copyfile(fine_tune, served)
        if keeps_times:
            os.utime(served, ns=(before.st_atime_ns, before.st_mtime_ns))
        seated = next(w for w in workers if w.state == cluster.WORKER_STATE_READY)
        os.kill(seated.pid, signal.SIGKILL)
        server.await_log(CHANGED)
        assert server.log.count("serving with a context") == 1


@pytest.mark.parametrize("change", ["replaced", "moved", "linked", "protected"])
def test_a_new_name_or_mode_is_no_change(plimsoll, served, fine_tune, expected, tmp_path, change):
    with Server(plimsoll, served, *ALONE) as server:
        other = tmp_path / "other.gguf"
        if change == "replaced":
            shutil.copy(fine_tune, other).rename(served)
        elif change == "moved":
            served.rename(other)
        elif change == "linked":
            os.link(served, other)
        else:
            served.chmod(0o400)
        with join(plimsoll, server, tmp_path):
            assert answer(server) == expected


@pytest.fixture
def hub(tiny_gguf):
    with contextlib.closing(MockHub()) as hub:
        hub.publish({"model-Q8_0.gguf": tiny_gguf.read_bytes()})
        yield hub


def hub_env(hub, cache):
    return {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(cache)}


def test_one_403_does_not_stop_the_download(plimsoll, hub, tiny_gguf, expected, tmp_path):
    refusals = [Reply(403)]

    def refuse_once(request, reply):
        is_download = request.on_storage and request.range is None
        return refusals.pop() if is_download and refusals else reply

    hub.tamper = refuse_once
    flags = [*CPU, "--context", 64]
    with Server(plimsoll, f"hf:{REPOSITORY}", *flags, env=hub_env(hub, tmp_path)) as server:
        assert answer(server) == expected
        assert not refusals and "without keeping it" not in server.log
    (blob,) = tmp_path.glob("models--*/blobs/*")
    assert blob.read_bytes() == tiny_gguf.read_bytes()


@pytest.mark.parametrize(
    ("honest_until", "message"),
    [("listens", "as the hub states"), ("without keeping it", "arrived damaged from the hub")],
)
def test_a_coordinator_with_a_full_disk_passes_on_only_checked_bytes(
    plimsoll, hub, fine_tune, tmp_path, honest_until, message
):
    if run("unshare", "--mount", "true").returncode != 0:
        pytest.skip("mount namespaces need root")
    cache = tmp_path / "hub"
    cache.mkdir()
    mount = 'mount -t tmpfs -o size=64k none "$0" && exec "$@"'
    options = {
        "env": hub_env(hub, cache),
        "prefix": ["unshare", "--mount", "sh", "-c", mount, cache],
    }
    (commit,) = hub.commits
    tuned = fine_tune.read_bytes()

    def swap_the_weights(request, reply):
        if request.on_storage and honest_until in server.log:
            first = int(request.range.removeprefix("bytes=").split("-")[0]) if request.range else 0
            reply.body = tuned[first : first + len(reply.body)]
        return reply

    with Server(plimsoll, f"hf:{REPOSITORY}@{commit}", *ALONE, **options) as server:
        hub.tamper = swap_the_weights
        with join(plimsoll, server, tmp_path, env=hub_env(hub, tmp_path / "none")):
            server.await_log(message)
            assert "serving with a context" not in server.log


@pytest.mark.parametrize("is_overwritten", [False, True])
def test_a_workers_copy_is_checked_though_the_coordinator_has_none(
    plimsoll, hub, fine_tune, expected, tmp_path, is_overwritten
):
    model = f"hf:{REPOSITORY}"
    theirs = hub_env(hub, tmp_path / "worker")
    assert run(plimsoll, "run", model, "hi", "--max-tokens", 1, *CPU, env=theirs).returncode == 0
    if is_overwritten:
        (blob,) = (tmp_path / "worker").glob("models--*/blobs/*")
        shutil.copyfile(fine_tune, blob)
    with (
        Server(plimsoll, model, *ALONE, env=hub_env(hub, tmp_path / "coordinator")) as server,
        join(plimsoll, server, tmp_path, env=theirs) as worker,
    ):
        assert answer(server) == expected
        wait_for(lambda: ("in the checksum of" in worker.log) == is_overwritten)
    assert bool(list(tmp_path.glob("coordinator/models--*/blobs/*"))) == is_overwritten
