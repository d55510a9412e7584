"""`plan --replicas`, `plan --rate` and `bench --rate`. No measured speed is checked here."""

import json
import re
import xml.etree.ElementTree as ET

import pytest
import yaml
from support.cluster import run

LOAD = ["--prompt-tokens", 64, "--max-tokens", 8, "--requests", 40]


def test_replicas_are_in_the_json_and_the_values(plimsoll, tiny, tmp_path):
    cluster = tmp_path / "cluster.yaml"
    cluster.write_text("hosts: [{name: Big Tower, count: 2, gpus: [2x3090]}]")
    command = [plimsoll, "plan", tiny, "--cluster", cluster, "--objective", "throughput"]
    plan = json.loads(run(*command, "--json").stdout)
    places = {(d["host"], d["id"]) for replica in plan["replicas"] for d in replica["devices"]}
    assert len(plan["replicas"]) == len(places) == 4 and len(plan["hosts"]) == 2
    assert json.loads(run(*command, "--json", "--replicas", 1).stdout)["replicas"] == []
    (pool,) = yaml.safe_load(run(*command, "--helm-values").stdout)["pools"]
    assert (pool["name"], pool["nodes"], len(pool["hosts"])) == ("big-tower", 2, 2)


def test_a_cpu_pool_asks_for_the_threads_that_were_planned(plimsoll, tiny, tmp_path):
    command = [plimsoll, "plan", tiny, "--devices", "cpu"]
    (device,) = json.loads(run(*command, "--json").stdout)["devices"]
    threads = re.search(r"(\d+) thread", device["name"])[1]
    (pool,) = yaml.safe_load(run(*command, "--helm-values").stdout)["pools"]
    assert pool["flags"] == {"threads": threads}
    assert pool["resources"]["requests"]["cpu"] == f"{800 * int(threads)}m"
    cluster = tmp_path / "cluster.yaml"
    cluster.write_text("hosts: [{name: a, cpus: [{free: 8GiB, bandwidth: 50GB/s, tflops: 1}]}]")
    described = run(plimsoll, "plan", tiny, "--cluster", cluster, "--helm-values")
    assert "Plan with --threads N" in described.stdout, described.stderr


def test_advice_for_a_load_meets_it_and_gives_values_and_a_page(plimsoll, tiny, tmp_path):
    command = [plimsoll, "plan", tiny, "--gpu", "t4", *LOAD, "--ttft", "1s"]
    easy = json.loads(run(*command, "--rate", "60/min", "--json").stdout)["traffic"]
    assert easy["asked"]["meets"] and easy["asked"]["rate"] == 1
    command += ["--rate", 1.3 * easy["highest_rate"]]
    short = run(*command, "--helm-values")
    assert (short.returncode, short.stdout) == (3, "") and "Falls short" in short.stderr
    (advice,) = json.loads(run(*command, "--json").stdout)["traffic"]["advice"]

    enough = run(*command, *advice["flags"], "--helm-values", "--html", tmp_path / "plan.html")
    values = yaml.safe_load(enough.stdout)
    cards = 1 + int(advice["flags"][1].split("x")[0])
    assert values["coordinator"]["flags"] == {"objective": "throughput", "replicas": str(cards)}
    assert values["pools"][0]["gpus"] == cards
    page = (tmp_path / "plan.html").read_text()
    charts = [ET.fromstring(svg) for svg in re.findall(r'<svg [^>]*rate">.*?</svg>', page, re.S)]
    assert [len(chart.findall("polyline")) for chart in charts] == [3, 3]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--rate", "nan"], "is not a rate"),
        (["--rate", 0], "is not a rate"),
        (["--ttft", "1s"], "give its --rate"),
        (["--rate", 1, "--itl", "fast"], "is not a time"),
        (["--rate", 1, "--context", 64], "raise --context"),
        (["--replicas", 0], "number of replicas"),
        (["--replicas", 2], "needs 2 devices"),
    ],
)
def test_mistakes_are_named(plimsoll, tiny, flags, complaint):
    result = run(plimsoll, "plan", tiny, "--gpu", "t4", *flags)
    assert result.returncode == 2 and complaint in result.stderr


def test_bench_reports_what_plan_does(plimsoll, tiny):
    flags = [tiny, "--devices", "cpu", "--threads", 1, "--rate", 1e6, "--ttft", "1h", "--json"]
    flags += ["--prompt-tokens", 20, "--max-tokens", 3, "--requests", 4]
    bench, plan = run(plimsoll, "bench", *flags), run(plimsoll, "plan", *flags)
    assert "Trial 2: 4 requests at 1e+06 a second, for 1s or more" in bench.stderr
    assert all("trials of 4 requests are short" in each.stderr for each in (bench, plan))
    measured, predicted = json.loads(bench.stdout), json.loads(plan.stdout)["traffic"]
    for report in (measured, predicted):
        asked = report["asked"]
        assert report["highest_rate"] == report["capacity"] > 0 and not asked["meets"]
        assert 0 < asked["first_token"]["p50"] <= asked["whole_request"]["p99"]
        assert [trial["meets"] for trial in report["trials"]] == [True, False]


def test_bench_fills_the_slots_twice_by_default(plimsoll, tiny):
    flags = [tiny, "--devices", "cpu", "--threads", 1, "--rate", 1e6, "--json"]
    flags += ["--prompt-tokens", 1, "--max-tokens", 1]
    slots = json.loads(run(plimsoll, "plan", *flags, "--requests", 2).stdout)["max_sequences"]
    assert json.loads(run(plimsoll, "bench", *flags).stdout)["requests"] == max(100, 2 * slots)
