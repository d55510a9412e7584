"""Weights that change form as they load, on workers that have only what the coordinator sends."""

import pytest
from support.clients import METADATA, inference, inference_stub
from support.cluster import Process, Server, run
from support.gptq import Packing, to_gptq
from support.models import Shape, longrope_scaling, make_model

CASES = {
    "gptq": (
        Shape(family="phi3", layers=2, hidden=192, rope_scaling=longrope_scaling(16)),
        Packing(group_size=64, desc_act=True, sym=False, old_style=True),
        [],
    ),
    "experts": (Shape(family="qwen3_moe", layers=2, ffn=64), None, ["--quantize", "q4_0"]),
    "gemma3": (
        Shape(family="gemma3_text", layers=2, window=4, tied=True, multimodal=True),
        None,
        [],
    ),
}


def answer(server):
    options = {"max_tokens": 6, "temperature": 0, "ignore_eos": True, "top_logprobs": 1}
    request = inference.GenerateRequest(text="ONCE UPON", options=options)
    stream = inference_stub(server.await_ready()).Generate(request, metadata=METADATA)
    return [(token.id, token.logprob) for response in stream for token in response.tokens]


@pytest.mark.parametrize("name", CASES)
def test_a_delivered_shard_equals_one_read_from_the_files(plimsoll, tmp_path, name):
    shape, packing, flags = CASES[name]
    model = make_model(tmp_path / "hf", shape)
    if packing:
        model = to_gptq(model, tmp_path / "gptq", packing)
    flags = [*flags, "--context", 128, "--stages", 2]
    devices = ["--devices", "cpu,cpu", "--threads", 1]
    with Server(plimsoll, model, *flags, *devices) as server:
        expected = answer(server)
    assert len(expected) == 6

    with Server(plimsoll, model, *flags, "--devices", "none", "--wait-for", 2) as server:
        model.rename(tmp_path / "gone")
        cache = ["--cache-dir", tmp_path / "cache"]
        with Process(plimsoll, "worker", "--join", server.grpc, *devices, *cache):
            assert answer(server) == expected


def test_an_unsupported_model_exits_2_and_names_what_is_supported(plimsoll, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "gemma2"}')
    (tmp_path / "model.safetensors").touch()
    result = run(plimsoll, "plan", tmp_path, "--gpu", "3090")
    assert result.returncode == 2
    assert "'gemma2' is not supported" in result.stderr and "qwen3_moe" in result.stderr
