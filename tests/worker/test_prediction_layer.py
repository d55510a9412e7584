"""A wrong prediction layer would only be slow, so its logits are compared directly."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support.cluster import run
from support.prediction_layer import PredictingModel
from support.probing import FLOAT_TOLERANCE, error
from support.recent_shapes import RECENT, tiny

DRAFTS = 3  # In each round, as split_probe asks.


def draft_error(tools_dir, model, source, stages, *, device="cpu", prompt=150, rounds=5):
    """Over the first rounds, some of which follow accepted drafts and some rejected ones."""
    tokens = np.random.default_rng(1).integers(0, 256, prompt).tolist()
    new = (DRAFTS + 1) * (rounds + 1)
    devices = ",".join([device] * sum(map(int, stages.split(","))))
    path = model.root / "logits"
    arguments = [source, devices, stages, "f16", "-", prompt + new, path, new, *tokens]
    result = run(tools_dir / "split_probe", *arguments)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert all(w["held"] == w["planned"] and not w["late_allocations"] for w in report["workers"])
    tokens += report["tokens"]
    rows = np.fromfile(path, np.float32).reshape(-1, 2 + model.shape.vocab)[: DRAFTS * rounds]
    positions, drafts = rows[:, :2].astype(int).T.reshape(2, rounds, DRAFTS)
    assert (np.diff(positions) == 1).all()
    assert rounds < 5 or len(set(np.diff(positions[:, 0]))) > 1
    asked = [(tokens[: at[0]], ids) for at, ids in zip(positions, drafts.tolist(), strict=True)]
    measured = error(rows[:, 2:], model.draft_logits(asked))
    print(f"error {measured:.2e}")
    return measured


@pytest.mark.parametrize(
    "shape",
    [RECENT["qwen3.5"], replace(RECENT["qwen3.5-moe"], tied=True, experts=3)],
    ids=["dense", "tied-mixture"],
)
def test_its_logits_match_transformers_layers_from_every_source(tools_dir, tmp_path, shape):
    model = PredictingModel(tmp_path, shape)
    beside = model.layer_gguf("mtp-model.gguf", with_model=False)
    for source, stages in [
        (f"{model.folder} guessing ", "1"),
        (f"{model.layer_gguf('whole.gguf', with_model=True)} guessing ", "1,1"),
        (f"{model.gguf('model.gguf')} guessing {beside}", "1,2"),
    ]:
        assert draft_error(tools_dir, model, source, stages) < FLOAT_TOLERANCE["cpu"]


def test_cuda_kernels_run_it_on_the_host(tools_dir, tmp_path):
    model = PredictingModel(tmp_path, tiny(RECENT["qwen3.5"]))
    source = f"{model.folder} guessing "
    measured = draft_error(tools_dir, model, source, "1", device="emulated", prompt=9, rounds=1)
    assert measured < FLOAT_TOLERANCE["emulated"]
