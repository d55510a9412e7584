"""Flags, files and exit statuses, as a user meets them."""

import json
import subprocess
from pathlib import Path

import pytest
import tokenizers
from support.clients import METADATA, cluster, cluster_stub
from support.cluster import Server, run, split_flags

ROOT = Path(__file__).parents[2]


def plan(plimsoll, model, *flags, **options):
    result = run(plimsoll, "plan", model, "--json", *flags, **options)
    assert result.returncode in (0, 3), result.stderr
    report = json.loads(result.stdout)
    assert report["fits"] == (result.returncode == 0)
    return report


def test_answer_goes_to_stdout_and_the_rest_to_stderr(plimsoll, tiny_gguf):
    command = [plimsoll, "run", tiny_gguf, "hello", "--max-tokens", 20, "--devices", "cpu"]
    first, again, other = (run(*command, "--seed", seed) for seed in (1, 1, 2))
    assert first.returncode == 0 and "20 generated" in first.stderr
    assert first.stdout == again.stdout != other.stdout


def test_a_lone_argument_is_the_prompt_when_the_model_is_configured(plimsoll, tiny_gguf):
    flags = ["--max-tokens", 4, "--temperature", 0, "--devices", "cpu"]
    named = run(plimsoll, "run", tiny_gguf, "hello there", *flags)
    configured = run(plimsoll, "run", "hello there", *flags, env={"PLIMSOLL_MODEL": str(tiny_gguf)})
    assert configured.stdout == named.stdout != ""


def test_plan_json_has_the_documented_fields(plimsoll, tiny_gguf):
    report = plan(plimsoll, tiny_gguf, "--gpu", "2x3090", "--stages", "1,1", "--kv-type", "Q8_0")
    assert (report["context"], report["kv_type"], report["advice"]) == (2048, "q8_0", [])
    assert report["max_context"] >= 2048 and report["model"]["weight_bytes"] > 0
    assert report["predicted"]["decode_tokens_per_second"] > 0
    assert report["predicted"]["prefill_tokens_per_second"] > 0
    for device in report["devices"]:
        parts = sum(device[f"{part}_bytes"] for part in ("weight", "kv", "scratch", "runtime"))
        assert parts == device["total_bytes"] <= device["free_bytes"]
        assert "3090" in device["name"]


@pytest.mark.parametrize(
    "devices",
    [
        ["--gpu", "3060"],
        ["--devices", "cpu,cpu", "--memory-limit", "6G"],
        ["--cluster", min((ROOT / "examples" / "clusters").iterdir())],
    ],
    ids=["gpu", "host", "file"],
)
def test_every_advice_fits_when_appended(plimsoll, tiny_gguf, devices):
    flags = [*devices, "--context", 2048, "--concurrency", 4096, "--reserve", "5G"]
    refused = plan(plimsoll, tiny_gguf, *flags)
    if refused["fits"]:
        flags += ["--context", "64k"]
        refused = plan(plimsoll, tiny_gguf, *flags)
    assert not refused["fits"] and refused["advice"]
    for advice in refused["advice"]:
        assert plan(plimsoll, tiny_gguf, *flags, *advice["flags"])["fits"], advice


def test_plan_on_a_running_coordinator_counts_its_own_memory_as_free(plimsoll, tiny_gguf):
    with Server(plimsoll, tiny_gguf, *split_flags("1,1"), "--memory-limit", "8M") as server:
        serving = server.await_ready().status()["plan"]
        again = plan(plimsoll, tiny_gguf, "--coordinator", server.grpc, "--stages", "1,1")
        by_rpc = cluster_stub(server).Plan(cluster.PlanRequest(stages="1,1"), metadata=METADATA)
        table = run(plimsoll, "status", "--coordinator", server.grpc).stdout
    assert again["devices"] == serving["devices"]
    assert [d.total_bytes for d in by_rpc.devices] == [d["total_bytes"] for d in serving["devices"]]
    assert table.count("ready") == 2


def test_command_line_beats_environment_beats_config(plimsoll, tiny_gguf, tmp_path):
    config = tmp_path / "plimsoll.yaml"
    lines = [
        f"model: {tiny_gguf}",
        "Context: 100",
        "kv_type: BF16",
        "gpu: [3090, t4]",
        "http: none",
    ]
    config.write_bytes(b"\xef\xbb\xbf" + "\r\n".join([*lines, "stages: [1, 1]"]).encode())

    def planned(*flags, **env):
        result = run(plimsoll, "plan", "--json", "--config", config, *flags, env=env)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    assert (planned()["context"], planned()["kv_type"], len(planned()["stages"])) == (
        100,
        "bf16",
        2,
    )
    assert planned(PLIMSOLL_CONTEXT="200")["context"] == 200
    assert planned("--context", 250, "--context=300", PLIMSOLL_CONTEXT="200")["context"] == 300

    config.write_text("context: 100\ncontxet: 5\n")
    result = run(plimsoll, "plan", tiny_gguf, "--config", config)
    assert result.returncode == 2 and f"{config}:2: contxet" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a command"),
        (["run"], "name a MODEL"),
        (["run", "missing.gguf", "hi"], "missing.gguf"),
        (["run", "MODEL", "hi", "--bogus"], "--bogus"),
        (["run", "MODEL", "hi", "--devices", "gpu"], "cuda:0,cuda:1 or cpu,cpu"),
        (["run", "MODEL", "hi", "--devices", "cpu", "--stages", "2,1"], "takes 3 devices"),
        (["run", "MODEL", "hi", "--memory-limit", "24"], "--memory-limit: '24' is not a size"),
        (["run", "MODEL", "hi", "--temperature", "nan"], "--temperature"),
        (["run", "MODEL", "a b c d e f g h", "--context", "8"], "context of 8 tokens"),
        (["serve", "MODEL", "--listen", "0.0.0.0:0"], "--insecure"),
        (["serve", "MODEL", "--listen", "host:port"], "not an address"),
        (["worker"], "--join"),
    ],
)
def test_bad_usage_exits_2_and_says_why(plimsoll, tiny_gguf, arguments, message):
    arguments = [tiny_gguf if argument == "MODEL" else argument for argument in arguments]
    result = run(plimsoll, *arguments, env={"PLIMSOLL_API_KEY": "", "PLIMSOLL_JOIN_TOKEN": ""})
    assert (result.returncode, result.stdout) == (2, "") and message in result.stderr


def test_tokenize_agrees_with_tokenizers(plimsoll, smollm):
    reference = tokenizers.Tokenizer.from_file(str(smollm / "tokenizer.json"))
    text = "<|im_start|>Grüße, 世界! 12345\n"
    assert (
        json.loads(run(plimsoll, "tokenize", smollm, stdin=text).stdout)
        == reference.encode(text).ids
    )
    reference.encode_special_tokens = True
    plain = run(plimsoll, "tokenize", smollm, "--no-special", stdin=text)
    assert json.loads(plain.stdout) == reference.encode(text).ids


def test_installed_tree_runs_elsewhere(build_dir, tiny_gguf, tmp_path):
    subprocess.run(["cmake", "--install", build_dir, "--prefix", tmp_path / "a"], check=True)
    installed = (tmp_path / "a").rename(tmp_path / "b") / "bin" / "plimsoll"
    assert str(build_dir) not in run("readelf", "-d", installed).stdout
    result = run(installed, "run", tiny_gguf, "hi", "--max-tokens", 3, *split_flags("1,1"))
    assert result.returncode == 0, result.stderr
