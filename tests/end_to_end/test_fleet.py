"""Several models, replicas, and restarts that read no weight, with real processes."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import grpc
import pytest
from support.clients import (
    METADATA,
    cluster,
    cluster_stub,
    http_request,
    inference,
    inference_stub,
    post_json,
    status_of,
)
from support.cluster import Process, Server, proc_number, run, wait_for
from support.fleet import (
    ADMIN_KEY,
    ONE_THREAD,
    SteadyLoad,
    admin_flags,
    administer,
    await_replicas,
    free_port,
    greedy,
    join_worker,
    responses,
)
from support.models import Shape, make_model, to_gguf

PROMPT = [3, 1, 4, 1, 5]
CHAT = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}
ROUTES = {
    "/v1/chat/completions": CHAT,
    "/v1/completions": {"prompt": "a", "max_tokens": 2},
    "/v1/responses": {"input": "Hi", "max_output_tokens": 16},
    "/v1/messages": CHAT,
    "/v1/embeddings": {"input": "a"},
    "/v1/messages/count_tokens": CHAT,
    "/v1/fim/completions": {"prompt": "a"},
    "/v1/rerank": {"query": "a", "documents": ["b"]},
    "/tokenize": {"prompt": "a"},
    "/detokenize": {"tokens": [5]},
}


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture(scope="module")
def other_gguf(tmp_path_factory):
    folder = tmp_path_factory.mktemp("other")
    return to_gguf(
        make_model(folder / "hf", Shape(layers=2), seed=1), folder / "other.gguf", "Q8_0"
    )


@pytest.fixture(scope="module")
def shared(plimsoll, tiny_gguf, other_gguf, tmp_path_factory):
    """Two models on one device, which has room for one more small one."""
    folder = tmp_path_factory.mktemp("shared")
    shutil.copy(other_gguf, folder)
    (folder / "models.yaml").write_text(
        "- {model: other.gguf, name: b, context: 64, max-tokens: 3}"
    )
    flags = ["--name", "a", "--context", 2048, "--models", folder / "models.yaml", *ONE_THREAD]
    with Server(
        plimsoll, tiny_gguf, *flags, "--memory-limit", "24M", *admin_flags(folder)
    ) as server:
        await_replicas(server, 2)
        yield server


def names(server):
    return [model["id"] for model in json.load(http_request(server, "/v1/models"))["data"]]


def test_model_chooses_on_every_route(shared):
    assert names(shared) == ["a", "b"]
    for index, (path, body) in enumerate(ROUTES.items()):
        refusal = http_request(shared, path, body | {"model": "hf:org/unknown"})
        assert refusal.status == 404 and "has 'a', 'b'" in refusal.read().decode(), path
        for model in "ab" if index < 5 else "":
            assert post_json(shared, path, body | {"model": model})["model"] == model
    assert post_json(shared, "/tokenize", {"prompt": "a", "model": "b"})["max_model_len"] == 64
    # Only the outermost field counts, and each model has its own defaults.
    nested = {"metadata": {"model": "a"}, "prompt": "a", "ignore_eos": True, "model": "b"}
    assert post_json(shared, "/v1/completions", nested)["usage"]["completion_tokens"] == 3
    assert post_json(shared, "/v1/chat/completions", CHAT)["model"] == "a"
    assert http_request(shared, "/v1/completions", b'{"model": ').status == 400
    assert [http_request(shared, f"/v1/models/{name}").status for name in "bc"] == [200, 404]
    metrics = http_request(shared, "/metrics").read().decode()
    assert 'plimsoll_serving_replicas{model="b"} 1' in metrics
    assert 'plimsoll_requests_total{model="",outcome="invalid"}' in metrics
    assert metrics.count("# TYPE plimsoll_requests_total") == 1


def test_model_chooses_on_every_rpc(shared):
    stub = inference_stub(shared)
    assert (
        greedy(shared, PROMPT, 8)
        == greedy(shared, PROMPT, 8, "a")
        != greedy(shared, PROMPT, 8, "b")
    )
    assert stub.GetModel(inference.GetModelRequest(model="b"), metadata=METADATA).context == 64
    plan = cluster_stub(shared).Plan
    assert plan(cluster.PlanRequest(model="b"), metadata=METADATA).model.name == "b"
    calls = [(plan, cluster.PlanRequest)]
    for name in ["Generate", "Chat", "Embed", "Rerank", "Tokenize", "GetModel"]:
        calls.append((getattr(stub, name), getattr(inference, f"{name}Request")))
    for call, request in calls:
        with pytest.raises(grpc.RpcError) as error:
            next(call(request(model="c"), metadata=METADATA))
        assert error.value.code() == grpc.StatusCode.NOT_FOUND


def test_loads_and_unloads_disturb_no_request_and_leave_nothing(plimsoll, shared, other_gguf):
    processes = sorted(shared.children())
    expected = greedy(shared, PROMPT, 8, "b")
    with SteadyLoad(shared, "a", pause_s=0.05):
        for _ in range(2):
            loaded = administer(
                plimsoll, shared, "load", other_gguf, "--name", "c", "--context", 32
            )
            assert loaded.stdout == "c: serving with a context of 32 tokens\n", loaded.stderr
            assert greedy(shared, PROMPT, 8, "c") == expected
            assert administer(plimsoll, shared, "unload", "c").returncode == 0
    wait_for(lambda: sorted(shared.children()) == processes)
    assert status_of(shared).recoveries == 0
    listed = run(plimsoll, "list", "--coordinator", shared.grpc).stdout
    assert [line.split()[0] for line in listed.splitlines()] == ["MODEL", "a", "b"]
    assert "b #0" in run(plimsoll, "status", "--coordinator", shared.grpc).stdout


def test_a_load_that_is_refused_says_why_and_changes_nothing(plimsoll, shared, tiny_gguf):
    def refusal(*arguments):
        result = administer(plimsoll, shared, *arguments)
        return result.returncode, result.stderr

    load = ["load", tiny_gguf, "--name", "c"]
    code, text = refusal(*load, "--context", 2048, "--concurrency", 8)
    assert code == 3 and "it would after 'plimsoll unload a'" in text
    code, text = refusal(*load, "--context", 2048, "--concurrency", 64)
    assert code == 3 and "nor would it with the other models unloaded" in text
    code, text = refusal(*load, "--context", 2048, "--concurrency", 64, "--on-demand")
    assert code == 3 and "even with the devices to itself" in text
    for arguments, says in [
        (["load", tiny_gguf, "--name", "b"], "called 'b' already"),
        (["load", tiny_gguf, "--name", "c\n"], "printable"),
        (["load", "/no/such.gguf"], "/no/such.gguf"),
        ([*load, "--replicas", 2], "needs 2 devices"),
        ([*load, "--context", "long"], "--context"),
        (["unload", "c"], "has 'a', 'b'"),
    ]:
        code, text = refusal(*arguments)
        assert code == 2 and says in text, text
    request = cluster.LoadModelRequest(source=str(tiny_gguf), flags={"listen": "0"})
    with pytest.raises(grpc.RpcError, match="no model has 'listen'"):
        cluster_stub(shared).LoadModel(request, metadata=[("authorization", f"Bearer {ADMIN_KEY}")])
    for arguments in (load, ["unload", "b"]):  # With a client's key.
        assert "administrator" in run(plimsoll, *arguments, "--coordinator", shared.grpc).stderr
    assert names(shared) == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("model: x", "expected a list"),
        ("- name: x", "needs a line such as 'model:"),
        ("- {model: x, listen: 0}", "no model has that flag"),
        ("- {model: GGUF}\n- {model: GGUF}", "two models are called"),
        ("- {model: GGUF, idle-timeout: 1s}", "--on-demand"),
    ],
)
def test_a_wrong_list_is_refused(plimsoll, tiny_gguf, tmp_path, text, says):
    (tmp_path / "models.yaml").write_text(text.replace("GGUF", str(tiny_gguf)))
    result = run(
        plimsoll, "serve", "--models", tmp_path / "models.yaml", "--listen", 0, *ONE_THREAD
    )
    assert result.returncode == 2 and says in result.stderr, result.stderr


def test_models_on_demand_take_turns_and_leave_when_idle(plimsoll, tiny_gguf, tmp_path):
    entry = {"model": str(tiny_gguf), "on-demand": True, "context": 2048, "concurrency": 4}
    entries = [entry | {"name": "a"}, entry | {"name": "b", "idle-timeout": "0.3s"}]
    (tmp_path / "models.yaml").write_text(json.dumps(entries))
    flags = [*ONE_THREAD, "--memory-limit", "20M"]  # Room for one.
    with Server(plimsoll, f"--models={tmp_path}/models.yaml", *flags) as server:
        assert [model.state for model in status_of(server).models] == [cluster.STATE_ASLEEP] * 2
        wait_for(lambda: http_request(server, "/readyz").status == 200)
        assert greedy(server, PROMPT, 4, "a") == greedy(server, PROMPT, 4, "b")
        server.await_log("a gives up its memory: b needs it")
        server.await_log("b gives up its memory: it has been idle")
        too_long = {"model": "a", "prompt": [1] * 3000}
        assert http_request(server, "/v1/completions", too_long).status == 400


def test_a_lost_replicas_streams_go_on_on_the_other(plimsoll, tiny_gguf, stack):
    flags = ["--devices", "none", "--replicas", 2, "--speculate", "none"]
    server = stack.enter_context(Server(plimsoll, tiny_gguf, *flags))
    workers = [join_worker(stack, plimsoll, server.grpc) for _ in range(2)]
    await_replicas(server, 2)
    streams = [responses(server, [first] * 5, 1200) for first in (7, 7)]
    heads = [next(stream) for stream in streams]
    workers[0].signal_group(signal.SIGKILL)
    answers = [
        [token.id for part in itertools.chain([head], stream) for token in part.tokens]
        for head, stream in zip(heads, streams, strict=True)
    ]
    assert answers[0] == answers[1] and len(answers[0]) == 1200
    (model,) = status_of(server).models
    assert model.moved_requests == 1 and model.detail.endswith("on 1 of 2 replicas")
    join_worker(stack, plimsoll, server.grpc)
    await_replicas(server, 2)


def test_a_restart_keeps_the_weights_unless_their_file_has_changed(
    plimsoll, tiny_gguf, tmp_path, stack
):
    model = shutil.copy(tiny_gguf, tmp_path)
    address = f"127.0.0.1:{free_port()}"
    workers = [join_worker(stack, plimsoll, address) for _ in range(2)]

    def serve(*flags):
        """Returns an answer, and whether a worker read anything of size."""
        pids = [wait_for(worker.children)[0] for worker in workers]
        before = sum(proc_number(pid, "io", "rchar") for pid in pids)
        flags = ["--devices", "none", "--stages", "1,1", "--listen", address, *flags]
        with Server(plimsoll, model, *flags, "--state-file", "none") as server:
            answer = greedy(server.await_ready(), PROMPT, 20)
        read = sum(proc_number(pid, "io", "rchar") for pid in pids) - before
        return answer, read > os.path.getsize(model) / 4

    answer, has_read = serve("--context", 256)
    assert has_read
    assert serve("--context", 256) == (answer, False)
    assert serve("--context", 1024, "--concurrency", 3) == (answer, False)
    shutil.copy(tiny_gguf, model)
    assert serve("--context", 256) == (answer, True)


def test_what_was_loaded_and_unloaded_survives_a_restart(
    plimsoll, tiny_gguf, other_gguf, tmp_path, stack
):
    address = f"127.0.0.1:{free_port()}"
    worker = join_worker(stack, plimsoll, address, "--log-level", "info")
    flags = ["--devices", "none", "--listen", address, "--name", "a", "--context", 64]
    flags += admin_flags(tmp_path)
    with Server(plimsoll, tiny_gguf, *flags) as server:
        administer(
            plimsoll, server.await_ready(), "load", other_gguf, "--name", "b", "--context", 32
        )
        answers = [greedy(server, PROMPT, 8, name) for name in "ab"]
    with Server(plimsoll, tiny_gguf, *flags) as server:
        await_replicas(server, 2)
        assert [greedy(server, PROMPT, 8, name) for name in "ab"] == answers
        assert worker.log.count("keeping its shard") == 2
        assert administer(plimsoll, server, "unload", "a").returncode == 0
        assert greedy(server, PROMPT, 8, "any name") == answers[1]
    with Server(plimsoll, tiny_gguf, *flags) as server:
        assert names(server) == ["b"]
    (tmp_path / "state.json").write_text("{")
    with Process(plimsoll, "serve", tiny_gguf, *flags) as damaged:
        assert damaged.popen.wait() == 2 and "state.json is damaged" in damaged.log


def test_no_model_answers_for_a_recorded_one_that_cannot_be_opened(plimsoll, tiny_gguf, tmp_path):
    state = tmp_path / "state.json"
    record = {
        "configured": [{"source": "old.gguf", "name": "a"}],
        "unloaded": [],
        "loaded": [{"source": str(tmp_path / "away.gguf"), "name": "b", "flags": {}}],
    }
    state.write_text(json.dumps(record))
    flags = ["--name", "a", "--context", 64, *ONE_THREAD, *admin_flags(tmp_path)]
    with Server(plimsoll, tiny_gguf, *flags) as server:
        server.await_ready()
        for model, status in {"a": 200, "b": 503, "c": 404}.items():
            reply = http_request(server, "/v1/chat/completions", CHAT | {"model": model})
            assert reply.status == status
        # The record follows the command, so that the next is compared with this one.
        now = record | {"configured": [{"source": str(tiny_gguf), "name": "a"}]}
        wait_for(lambda: json.loads(state.read_text()) == now)
        assert administer(plimsoll, server, "unload", "b").returncode == 0
        assert post_json(server, "/v1/chat/completions", CHAT | {"model": "c"})["model"] == "a"


def test_a_servers_settings_name_no_model_to_load_or_unload(plimsoll, shared, tiny_gguf, tmp_path):
    (tmp_path / "serve.yaml").write_text(f"model: {tiny_gguf}\nname: b\n")
    for command in ("load", "unload"):
        result = administer(plimsoll, shared, command, "--config", tmp_path / "serve.yaml")
        assert result.returncode == 2 and "name" in result.stderr, result.stderr
        assert "already" not in result.stderr
    result = run(plimsoll, "unload", "--coordinator", shared.grpc, env={"PLIMSOLL_NAME": "b"})
    assert "name the model to unload" in result.stderr
    assert names(shared) == ["a", "b"]


def test_bench_refuses_several_replicas(plimsoll, tiny_gguf):
    result = run(plimsoll, "bench", tiny_gguf, "--replicas", 2)
    assert result.returncode == 2 and "measures one replica" in result.stderr


def test_short_chaos(plimsoll, tiny):
    if run("unshare", "--map-root-user", "--net", "true").returncode != 0:
        pytest.skip("this user may not make network namespaces")
    flags = ["--plimsoll", plimsoll, "--model", tiny, "--faults", 2, "--kinds", "kill", "crash"]
    # SIGTERM, which lets it end its workers, comes before run() loses patience.
    command = ["timeout", 280, sys.executable, "-m", "chaos.replica_chaos", *flags]
    result = run(*command, env={"PYTHONPATH": str(Path(__file__).parents[1])})
    assert result.returncode == 0 and "none lost or changed" in result.stdout, result.stderr
