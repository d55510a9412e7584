"""A CPU's measured rates. No speed is checked here, only that everything uses the same ones."""

import json

import pytest
from support.cluster import Server, run


def test_rates_are_measured_once_and_reach_every_plan(plimsoll, tiny_gguf, tmp_path):
    env = {"XDG_CACHE_HOME": str(tmp_path), "PLIMSOLL_NO_TUNE": ""}
    devices = ["--devices", "cpu", "--threads", 1]

    def plan(*flags):
        result = run(plimsoll, "plan", tiny_gguf, "--json", "--context", 256, *flags, env=env)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)["predicted"]["decode_tokens_per_second"]

    from_table = plan(*devices, "--no-tune")
    assert not (tmp_path / "plimsoll").exists()

    with Server(plimsoll, tiny_gguf, *devices, "--context", 256, env=env) as server:
        status = server.await_ready().status()
        assert "measuring the speed" in server.log
        run(plimsoll, "doctor", "--coordinator", server.grpc, "--save-cluster", tmp_path / "a")
    assert {"Q4_K", "BF16", "IQ1_M"} < status["workers"][0]["device"]["rates"]["products"].keys()
    served = status["plan"]["predicted"]["decode_tokens_per_second"]
    assert plan(*devices) == served != from_table
    assert plan(*devices, "--no-tune") == from_table

    run(plimsoll, "doctor", *devices, "--save-cluster", tmp_path / "b", env=env)
    for saved in ("a", "b"):
        assert plan("--cluster", tmp_path / saved) == pytest.approx(served, rel=2e-3)

    # Too little memory to measure in is no error.
    (kept,) = (tmp_path / "plimsoll" / "tuning").iterdir()
    kept.write_bytes(b"\xff damaged\nQ4_K 1e9\n")
    assert plan(*devices, "--memory-limit", "60MiB") == from_table
