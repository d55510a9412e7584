"""The real executable and the real calls to CUDA, cuBLAS and NCCL, on simulated cards."""

import json
import os
import re
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from support.clients import METADATA, inference, inference_stub, status_of
from support.cluster import API_KEY, Process, Server, run, wait_for
from support.models import Shape, make_model, reference_logits, to_gguf
from support.recent_shapes import LARGE, RECENT, tiny

TESTS = Path(__file__).parents[1]
PROMPT = list(range(40, 52))
SMALL = Shape(layers=2, hidden=64, heads=4, kv_heads=2, head_dim=32, ffn=96, vocab=260)
# Two pages hold two sequences, and so there are two graphs where there could be eight.
BRIEF = ["--context", 32]
ONCE = ["once upon a time there", "--raw", "--temperature", 0, "--max-tokens", 3, *BRIEF]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("small"), SMALL)


@pytest.fixture(scope="module")
def quantised(folder):
    return to_gguf(folder, folder.parent / f"{folder.name}.gguf", "Q8_0")


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    shape = Shape("mixtral", 1, hidden=64, heads=2, kv_heads=1, ffn=32, vocab=260, experts=4)
    return make_model(tmp_path_factory.mktemp("mixture"), shape, dtype="float16")


def generate(server, count=4):
    request = inference.GenerateRequest(
        token_ids={"ids": PROMPT},
        options={"max_tokens": count, "temperature": 0, "ignore_eos": True, "top_logprobs": 3},
    )
    for response in inference_stub(server).Generate(request, metadata=METADATA):
        yield from response.tokens


def assert_like_transformers(folder, tokens):
    """Each token is the likeliest, to within what rounding to 8 bits can change."""
    ids = [token.id for token in tokens]
    logits = torch.tensor(reference_logits(folder, PROMPT + ids))
    expected = torch.log_softmax(logits, -1).numpy()[len(PROMPT) - 1 :]
    assert tokens
    for row, token in zip(expected, tokens, strict=False):
        assert row[token.id] > row.max() - 0.3
        top = token.top_logprobs
        np.testing.assert_allclose([t.logprob for t in top], row[[t.id for t in top]], atol=0.3)


def assert_masks_and_readouts(server, folder):
    stub = inference_stub(server)
    options = {"regex": r"\d[A-F]\d", "temperature": 1, "top_k": 40}
    request = inference.GenerateRequest(token_ids={"ids": PROMPT}, options=options)
    text = "".join(response.text for response in stub.Generate(request, metadata=METADATA))
    assert re.fullmatch(options["regex"], text)
    request = inference.EmbedRequest(inputs=[{"token_ids": {"ids": PROMPT}}])
    vector = torch.tensor(stub.Embed(request, metadata=METADATA).embeddings[0].values)
    states = transformers.AutoModel.from_pretrained(folder)(torch.tensor([PROMPT]))[0]
    assert torch.cosine_similarity(vector, states[0, -1], dim=0) > 0.999


def answer(host, model, *flags):
    return run(host.plimsoll, "run", model, *ONCE, *flags, env=host.env)


def assert_right(host, model, *flags):
    result = answer(host, model, *flags)
    assert result.returncode == 0, result.stderr
    assert result.stdout == answer(host, model, "--devices", "cpu").stdout != ""
    return result.stderr


@pytest.mark.parametrize(
    ("gpus", "driver", "stages", "devices"),
    [
        ("3090", 550, "1", "auto"),
        ("p40", 535, "1", "auto"),
        ("2xh100", 580, "2", "auto"),
        ("4060ti,p40", 570, "1,1", "auto"),
        ("3x3090", 535, "2,1", "auto"),
        ("t4", 580, "1,2", "cuda:0,cuda:0,cuda:0"),
        ("t4", 580, "1,1", "cuda:0,cpu"),
    ],
)
def test_every_split_agrees_with_transformers(
    simulated, folder, quantised, gpus, driver, stages, devices
):
    host = simulated(gpus, driver=driver)
    flags = ["--devices", devices, "--stages", stages, *BRIEF]
    with Server(host.plimsoll, quantised, *flags, env=host.env) as server:
        assert_like_transformers(folder, list(generate(server.await_ready())))
        assert "checked its kernels" in server.log
        assert re.search(r"warm-up and [1-8] graphs", server.log)
        assert " warning " not in server.log
        assert_masks_and_readouts(server, folder)


def test_drafts_are_made_and_checked_on_cards(simulated, folder, quantised):
    host = simulated("2x3090")
    flags = ["--stages", "1,1", *BRIEF, "--speculate", "draft", "--draft", folder]
    with Server(host.plimsoll, quantised, *flags, "--draft-tokens", 2, env=host.env) as server:
        assert_like_transformers(folder, list(generate(server.await_ready(), count=6)))
        assert status_of(server).activity.accepted_tokens > 0
        assert " warning " not in server.log


@pytest.mark.parametrize(
    ("name", "gpus", "stages"),
    [
        ("qwen3.5-moe", "2x3090", "2"),
        ("gemma4-e", "p40", "1"),
        ("gemma4-moe", "2x3090", "1,1"),
        ("gpt-oss", "3090", "1"),
    ],
)
def test_each_recent_family_agrees_with_transformers(simulated, tmp_path, name, gpus, stages):
    model = make_model(tmp_path, tiny(RECENT[name]), dtype="float16")
    host = simulated(gpus, driver=550)
    with Server(host.plimsoll, model, "--stages", stages, *BRIEF, env=host.env) as server:
        assert_like_transformers(model, list(generate(server.await_ready())))
        assert "checked its kernels" in server.log
        assert " warning " not in server.log


def test_ranks_with_different_drivers_agree_on_their_graphs(simulated, folder, quantised):
    host = simulated("2x3090", driver=550)
    older = host.env | {"SIMULATED_GPU": host.env["SIMULATED_GPU"].replace("550", "535")}
    flags = ["--devices", "cuda:0", "--wait-for", 2, "--stages", 2, *BRIEF, "--concurrency", 3]
    with (
        Server(host.plimsoll, quantised, *flags, env=host.env) as server,
        Process(host.plimsoll, "worker", "--join", server.grpc, "--devices", "cuda:1", env=older),
    ):
        assert_like_transformers(folder, list(generate(server.await_ready())))
        assert "warm-up and 4 graphs" in server.log


def test_peer_lost_during_the_check_turns_no_kernel_off(simulated, quantised):
    host = simulated("2x3090")
    with Server(host.plimsoll, quantised, "--stages", 2, *BRIEF, env=host.env) as server:
        wait_for(lambda: re.search("WORKER_STATE_(LOADING|READY)", str(status_of(server))))
        os.kill(status_of(server).workers[0].pid, signal.SIGKILL)
        assert "more slowly" not in server.await_ready().log


def test_the_script_runs_it(build_dir, simulated, quantised):
    host = simulated()
    script = [TESTS / "simulated_gpu", "--gpu", "2x3090", "--driver", 535, "--"]
    env = {"PLIMSOLL_TEST_BUILD": str(build_dir)}
    result = run(*script, "plan", quantised, "--stages", 2, "--json", env=env)
    assert [device["name"] for device in json.loads(result.stdout)["devices"]] == [
        "NVIDIA GeForce RTX 3090"
    ] * 2
    assert run(*script, "plan", host.folder / "absent.gguf", env=env).returncode == 2
    assert "'4090' is not one of" in run(script[0], "--gpu", 4090, "--", "doctor", env=env).stderr


@pytest.mark.parametrize(
    ("gpus", "driver", "nccl"), [("3090", 535, "2.28.9"), ("2xt4", 550, "2.21.5")]
)
def test_plan_at_max_context_has_room_for_its_graphs(simulated, tmp_path, gpus, driver, nccl):
    model = make_model(tmp_path, replace(SMALL, context=1 << 24), dtype="float16")
    host = simulated(gpus, driver=driver, nccl=nccl, held_mib=14200 if "t4" in gpus else 23400)
    flags = ["--reserve", 0, "--stages", 2 if "2x" in gpus else 1]
    plan = json.loads(run(host.plimsoll, "plan", model, "--json", *flags, env=host.env).stdout)
    assert plan["max_context"] < 1 << 24
    flags += ["--context", plan["max_context"]]
    with Server(host.plimsoll, model, *flags, env=host.env) as server:
        assert_like_transformers(model, list(generate(server.await_ready())))
        report = r"warm-up and (\d+) graphs took (\S+) MiB, and the plan allows (\S+) MiB"
        ranks = 2 if "2x" in gpus else 1
        server.await_log("(?s)" + ".*".join([report] * ranks))
        reports = re.findall(report, server.log)
    for graphs, taken, allowed in reports:
        assert int(graphs) >= 2
        # The rest of the allowance is for libraries, and would hide what a deep model's graphs
        # lack. Only the kernels outside the layers may draw on it: ten in a graph at most, and with
        # several ranks the three of the embedding's all-reduce.
        kernels = 10 + (3 if ranks > 1 else 0)
        outside_layers = int(graphs) * kernels * (64 if driver < 550 else 10) / 1024
        assert float(taken) <= float(allowed) - 64 + outside_layers


@pytest.mark.parametrize(("driver", "graphs"), [(545, 4), (550, 8)])
def test_old_driver_gets_only_the_small_graphs(simulated, mixture, driver, graphs):
    log = assert_right(simulated(driver=driver), mixture, "--concurrency", 4, "--log-level", "info")
    assert f"warm-up and {graphs} graphs" in log


@pytest.mark.parametrize(
    ("name", "gpus", "stages"),
    [
        (None, "2x3090", "1,1"),
        ("qwen3.5", "t4", "1"),
        ("deepseek-v3", "t4", "1"),
        ("flash-next", "t4", "1"),
    ],
)
def test_padded_steps_agree_with_transformers(simulated, tmp_path, name, gpus, stages):
    """Scoring the prompt samples every token, as verifying a draft does. It is padded to 16 rows,
    and so are the steps of several choices."""
    model = make_model(tmp_path, tiny((RECENT | LARGE)[name]) if name else SMALL, dtype="float16")
    host = simulated(gpus)
    flags = ["--stages", stages, "--context", 16, "--concurrency", 20]
    options = {"max_tokens": 3, "n": 20 if "," in stages else 10, "ignore_eos": True, "seed": 1}
    request = inference.GenerateRequest(
        token_ids={"ids": PROMPT}, prompt_logprobs=True, options=options | {"top_logprobs": 0}
    )
    with Server(host.plimsoll, model, *flags, env=host.env) as server:
        responses = list(inference_stub(server.await_ready()).Generate(request, metadata=METADATA))
        assert "warm-up and 9 graphs" in server.log
    for choice in range(options["n"]):
        own = [response for response in responses if response.choice == choice]
        tokens = [token for one in own for token in one.tokens]
        scored = [token for one in own for token in one.prompt_tokens][1:] + tokens
        ids = PROMPT + [token.id for token in tokens]
        expected = torch.log_softmax(torch.tensor(reference_logits(model, ids)), -1)[:-1]
        expected = expected.gather(1, torch.tensor(ids[1:])[:, None])[-len(scored) :, 0]
        assert len(tokens) == 3
        np.testing.assert_allclose([token.logprob for token in scored], expected, atol=0.05)


@pytest.mark.parametrize("stages", ["2", "1,1"])
def test_survivor_of_a_killed_worker_gives_its_links_up(simulated, folder, stages):
    """With float weights, since rounding to 8 bits would depend on when the worker is lost."""
    host = simulated("2x3090")
    with Server(host.plimsoll, folder, "--stages", stages, *BRIEF, env=host.env) as server:
        stream = generate(server.await_ready(), count=16)
        tokens = [next(stream)]
        victim, survivor = (worker.pid for worker in status_of(server).workers)
        os.kill(victim, signal.SIGKILL)
        tokens += stream
        assert len(tokens) == 16
        assert_like_transformers(folder, tokens)
        assert survivor in [worker.pid for worker in status_of(server).workers]
        assert "stuck" not in server.log


def test_network_error_is_named_and_every_shard_is_kept(simulated, folder, quantised):
    host = simulated("3xt4")
    with Server(host.plimsoll, quantised, "--stages", "2,1", *BRIEF, env=host.env) as server:
        server.await_ready()
        host.inject("nccl-async")
        assert_like_transformers(folder, list(generate(server)))
        assert "Connection reset by peer" in server.log
        assert server.log.count("keeping its shard") == 3
        assert "restarting" not in server.log


def test_card_that_faults_is_opened_again(simulated, folder, quantised):
    host = simulated()
    with Server(host.plimsoll, quantised, *BRIEF, env=host.env) as server:
        server.await_ready()
        host.inject("illegal-address")
        assert_like_transformers(folder, list(generate(server)))
        assert "cudaErrorIllegalAddress" in server.log and "restarting" in server.log
        assert server.log.count("checked its kernels") == 1, "the verdict is remembered"


@pytest.mark.parametrize(
    ("fault", "stages", "warning"),
    [
        ("graph-memory", 2, "a larger --reserve leaves them room"),
        ("capture", 1, "cudaErrorStreamCaptureInvalidated"),
        ("nccl-capture", 2, "NCCL failed"),
    ],
)
def test_graph_that_cannot_be_made_costs_only_speed(simulated, quantised, fault, stages, warning):
    host = simulated(f"{stages}x3090", faults=[fault])
    log = assert_right(host, quantised, "--stages", stages, "--concurrency", 2)
    assert re.search(f"will be slower, without graphs: .*{warning}", log)


@pytest.mark.parametrize(
    ("fault", "cure"),
    [
        ("old-driver", "CUDA driver version is insufficient"),
        ("no-fabric-manager", "needs nvidia-fabricmanager running"),
        ("no-symbol", "-DPLIMSOLL_CUDA_ARCHITECTURES=75"),
        ("refused:cublas", "cuBLAS failed while multiplying"),
        ("out-of-memory", "raise --reserve"),
        ("nccl-for-cuda-13", "ends in +cuda12.x"),
        ("full-shm", "--shm-size 1g"),
        ("nccl-cuda", "NCCL_DEBUG=INFO"),
        ("wrong:sample", "no simpler kernel does better"),
    ],
)
def test_error_names_its_own_cure(simulated, quantised, fault, cure):
    result = answer(simulated("2xt4", driver=550, faults=[fault]), quantised, "--stages", 2)
    assert result.returncode != 0 and result.stdout == ""
    assert cure in result.stderr
    assert "any TCP port" not in result.stderr


@pytest.mark.parametrize(
    ("gpu", "model", "fault", "without"),
    [
        ("3090", "quantised", "wrong:matvec", "matrix-vector products"),
        ("3090", "quantised", "wrong:int8_matmul", "int8 products"),
        ("t4", "quantised", "wrong:round_inputs", "int8 products"),
        ("3090", "quantised", "wrong:matmul", "tensor-core products"),
        ("p40", "mixture", "wrong:cublas", "cuBLAS products"),
        ("3090", "quantised", "wrong:attend_tiles", "tiled attention"),
        ("p40", "quantised", "wrong:attend_split", "split attention"),
        ("3090", "quantised", "wrong:sieve_slices", "sampling in slices"),
        ("3090", "mixture", "wrong:experts_matvec", "experts by token"),
        ("3090", "mixture", "wrong:experts_matmul", "tensor-core experts, fp32 experts"),
        ("h100", "quantised", "wrong:overlap", "overlapped launches"),
        ("h100", "quantised", "wrong:graph", "graphs"),
        ("3090", "quantised", "crash:int8_matmul", "int8 products"),
        ("3090", "quantised", "hang:matmul", "tensor-core products"),
        ("3090", "quantised", "refused:attend_tiles", "tiled attention"),
    ],
)
def test_faulty_kernel_is_replaced(simulated, request, gpu, model, fault, without):
    log = assert_right(simulated(gpu, faults=[fault]), request.getfixturevalue(model))
    assert set(re.findall(r"more slowly, without (.*?);", log)) == {without}


def test_faulty_int8_kernel_is_replaced_for_experts_too(simulated, mixture):
    log = assert_right(simulated(faults=["wrong:int8_matmul"]), mixture, "--quantize", "q8_0")
    assert set(re.findall(r"more slowly, without (.*?);", log)) == {"int8 products", "int8 experts"}


def test_verdict_is_for_one_card_and_driver(simulated, quantised):
    host = simulated(faults=["wrong:matmul"])
    info = ["--log-level", "info"]
    assert "checked its kernels" in answer(host, quantised, *info).stderr
    host.mend("wrong:matmul")
    again = answer(host, quantised, *info).stderr
    assert "checked its kernels" not in again and "without tensor-core products" in again

    updated = simulated(driver=575)
    updated.env["XDG_CACHE_HOME"] = host.env["XDG_CACHE_HOME"]
    anew = answer(updated, quantised, *info).stderr
    assert "checked its kernels" in anew and "more slowly" not in anew


def test_report_has_every_path_and_nothing_of_the_users(simulated, tmp_path):
    host = simulated(driver=535, faults=["wrong:attend_tiles"])
    path = tmp_path / "report.txt"
    result = run(host.plimsoll, "doctor", "--report", path, env=host.env)
    assert result.returncode == 0, result.stdout
    report = path.read_text()
    assert "driver 535.0 (CUDA 12.2), module for CUDA 12.9, NCCL 2.28.9" in report
    assert "must do without tiled attention" in report
    assert re.search(r"125.0 MiB +125.0 MiB +a graph of 2000 kernels", report)
    for case in ("IQ4_XS product of 129 tokens", "IQ1_M experts for 1 token", "sampler"):
        assert re.search(rf"[\d.]+ +{case}\n", report)

    own = tmp_path / "My Tools" / "acme"
    own.mkdir(parents=True)
    (own / "libplimsoll_cuda.so").write_text("damaged")
    result = run(shutil.copy(host.plimsoll, own), "doctor", "--report", path, env=host.env)
    assert "acme" in result.stdout
    report = path.read_text()
    assert ".../libplimsoll_cuda.so" in report
    assert not [word for word in (tmp_path.name, "Tools", "acme", API_KEY) if word in report]
