import json

import pytest
from support.cluster import run, split_flags

WORK = ["--prompt-tokens", 40, "--max-tokens", 12, "--repeat", 2]


@pytest.mark.parametrize(("stages", "streams"), [("1", 1), ("2,1", 3)])
def test_figures_are_consistent_with_each_other(plimsoll, tiny_gguf, device, stages, streams):
    flags = [*WORK, "--streams", streams, *split_flags(stages, device), "--json", "--profile"]
    result = run(plimsoll, "bench", tiny_gguf, *flags)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    for rate in ("prefill_tokens_per_second", "decode_tokens_per_second"):
        assert report[rate] == min(report["samples"][rate]) > 0 < report["predicted"][rate]
    assert 0 < report["inter_token_seconds_median"] <= report["inter_token_seconds_p99"]
    assert report["bandwidth_share"] > 0
    assert len(report["devices"]) == sum(map(int, stages.split(",")))
    # The embedding is in the file and is not read; a few KV heads and norms are read twice.
    read_bytes = sum(device["bytes_per_step"] for device in report["devices"])
    assert 0.8 < read_bytes / tiny_gguf.stat().st_size < 1.6
    for phase in ("prefill", "decode"):
        assert {"attention", "norm, gate, up", "sample"} <= report["profile"][phase].keys()


def test_table(plimsoll, tiny_gguf):
    result = run(plimsoll, "bench", tiny_gguf, *WORK, "--devices", "cpu", "--profile")
    assert all(label in result.stdout for label in ("Prefill", "Decode", "Bandwidth", "attention"))


def test_cached_tokens_are_whole_pages_and_are_read_in_decode(plimsoll, tiny_gguf):
    without, after = (
        json.loads(
            run(
                plimsoll,
                "bench",
                tiny_gguf,
                *WORK,
                "--devices",
                "cpu",
                "--json",
                "--cached-tokens",
                count,
            ).stdout
        )
        for count in (0, 500)
    )
    assert (after["cached_tokens"], after["prompt_tokens"]) == (512, 40)
    assert after["devices"][0]["bytes_per_step"] > without["devices"][0]["bytes_per_step"]


def test_context_too_short_for_the_work_is_refused(plimsoll, tiny_gguf):
    result = run(plimsoll, "bench", tiny_gguf, *WORK, "--devices", "cpu", "--context", 48)
    assert result.returncode == 2 and "come to 52" in result.stderr
