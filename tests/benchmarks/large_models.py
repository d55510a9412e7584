"""Times planning, delivery and loading at the counts of the largest models.

    python tests/benchmarks/large_models.py build/plimsoll

Plans are for folders with the real shapes in FP8, whose weights are holes. What is delivered and
loaded has Kimi K2's layers, experts and files, but tiny matrices, so that the time is that of
handling so many tensors and not of a disk. Each line gives seconds of the clock.
"""

import json
import math
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.cluster import Process, Server  # noqa: E402
from support.models import Shape, save_tokenizer  # noqa: E402

DEEPSEEK: dict[str, Any] = {
    "model_type": "deepseek_v3",
    "num_hidden_layers": 61,
    "hidden_size": 7168,
    "num_attention_heads": 128,
    "intermediate_size": 18432,
    "moe_intermediate_size": 2048,
    "n_routed_experts": 256,
    "first_k_dense_replace": 3,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "v_head_dim": 128,
    "vocab_size": 129280,
    "max_position_embeddings": 163840,
    "quantization_config": {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]},
}
KIMI = DEEPSEEK | {"model_type": "kimi_k2", "num_attention_heads": 64, "n_routed_experts": 384}
KIMI |= {"first_k_dense_replace": 1, "n_group": 1, "topk_group": 1, "vocab_size": 163840}
THIN = KIMI | {key: 32 for key in KIMI if key.endswith(("_size", "_rank", "_dim"))}
THIN |= {"num_attention_heads": 2, "vocab_size": 515, "quantization_config": None}
DEVICE = ["--devices", "cpu", "--threads", 1, "--no-tune"]
BYTES = {"F8_E4M3": 1, "BF16": 2, "F32": 4}
Tensors = Iterator[tuple[str, str, list[int]]]


def tensors_of(config: dict[str, Any]) -> Tensors:
    hidden, heads = config["hidden_size"], config["num_attention_heads"]
    low, rank, dim = config["q_lora_rank"], config["kv_lora_rank"], config["v_head_dim"]

    def matrix(stem: str, rows: int, columns: int) -> Tensors:
        is_fp8 = config["quantization_config"] is not None
        yield f"{stem}.weight", "F8_E4M3" if is_fp8 else "BF16", [rows, columns]
        if is_fp8:
            yield f"{stem}.weight_scale_inv", "F32", [-(-rows // 128), -(-columns // 128)]

    def feed_forward(stem: str, width: int) -> Tensors:
        yield from matrix(f"{stem}.gate_proj", width, hidden)
        yield from matrix(f"{stem}.up_proj", width, hidden)
        yield from matrix(f"{stem}.down_proj", hidden, width)

    for name in ("model.embed_tokens", "lm_head"):
        yield f"{name}.weight", "BF16", [config["vocab_size"], hidden]
    yield "model.norm.weight", "BF16", [hidden]
    for index in range(config["num_hidden_layers"]):
        layer, experts = f"model.layers.{index}", config["n_routed_experts"]
        norms = {
            "input": hidden,
            "post_attention": hidden,
            "self_attn.q_a": low,
            "self_attn.kv_a": rank,
        }
        for role, size in norms.items():
            yield f"{layer}.{role}_layernorm.weight", "BF16", [size]
        yield from matrix(f"{layer}.self_attn.q_a_proj", low, hidden)
        yield from matrix(f"{layer}.self_attn.q_b_proj", heads * (dim + 64), low)
        yield from matrix(f"{layer}.self_attn.kv_a_proj_with_mqa", rank + 64, hidden)
        yield from matrix(f"{layer}.self_attn.kv_b_proj", heads * 2 * dim, rank)
        yield from matrix(f"{layer}.self_attn.o_proj", hidden, heads * dim)
        if index < config["first_k_dense_replace"]:
            yield from feed_forward(f"{layer}.mlp", config["intermediate_size"])
            continue
        yield f"{layer}.mlp.gate.weight", "BF16", [experts, hidden]
        yield f"{layer}.mlp.gate.e_score_correction_bias", "F32", [experts]
        for owner in ("shared_experts", *(f"experts.{i}" for i in range(experts))):
            yield from feed_forward(f"{layer}.mlp.{owner}", config["moe_intermediate_size"])


def write_folder(folder: Path, config: dict[str, Any], files: int = 200) -> Path:
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    tensors, places = list(tensors_of(config)), {}
    for part in range(files):
        name, header, end = f"model-{part + 1:05}-of-{files:05}.safetensors", {}, 0
        for tensor, kind, sizes in tensors[
            part * len(tensors) // files : (part + 1) * len(tensors) // files
        ]:
            start, end = end, end + BYTES[kind] * math.prod(sizes)
            header[tensor] = {"dtype": kind, "shape": sizes, "data_offsets": [start, end]}
            places[tensor] = name
        text = json.dumps(header).encode()
        with (folder / name).open("wb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            file.truncate(8 + len(text) + end)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return folder


def time_plan(plimsoll: Path, model: Path, gpu: str) -> None:
    cluster = model.with_suffix(".yaml")
    host = {"name": "node", "count": 2, "memory": "2TiB", "link": "nvlink"}
    host["gpus"] = [{"name": gpu, "count": 8}]
    cluster.write_text(json.dumps({"version": 1, "network": "infiniband", "hosts": [host]}))
    start = time.monotonic()
    subprocess.run(
        [plimsoll, "plan", model, "--cluster", cluster], check=True, stdout=subprocess.DEVNULL
    )
    print(f"plan {model.name} on two hosts of 8x{gpu}: {time.monotonic() - start:.2f}", flush=True)


def time_load(plimsoll: Path, model: Path) -> None:
    save_tokenizer(model, Shape())
    start = time.monotonic()
    with Server(plimsoll, model, *DEVICE, "--context", 64) as server:
        server.await_ready()
        print(f"serve {model.name}: {time.monotonic() - start:.2f}", flush=True)


def time_delivery(plimsoll: Path, model: Path) -> None:
    save_tokenizer(model, Shape())
    with Server(plimsoll, model, "--devices", "none", "--context", 64) as server:
        shutil.rmtree(model)  # The coordinator has it open, and the worker must ask for it.
        start = time.monotonic()
        with Process(plimsoll, "worker", "--join", server.grpc, *DEVICE, "--cache-dir", model):
            server.await_ready()
            print(f"deliver and load {model.name}: {time.monotonic() - start:.2f}", flush=True)


def main() -> None:
    plimsoll = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as root:
        time_plan(plimsoll, write_folder(Path(root, "deepseek-v3"), DEEPSEEK), "h100")
        time_plan(plimsoll, write_folder(Path(root, "kimi-k2"), KIMI), "h200")
        time_load(plimsoll, write_folder(Path(root, "thin-kimi-k2"), THIN))
        eighth = THIN | {"num_hidden_layers": 8}
        time_delivery(plimsoll, write_folder(Path(root, "thin-kimi-k2-8-layers"), eighth))


if __name__ == "__main__":
    main()
