"""/metrics against what clients saw; promtool checks the format, the rules and the dashboard."""

import json
import re
import shutil
import signal
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.clients import await_idle, http_request, openai_client, status_of, streamed_choices
from support.cluster import run, wait_for

pytest_plugins = ["support.api_fixtures"]

ROOT = Path(__file__).parents[2]
MONITORING = ROOT / "deploy" / "monitoring"
ENDLESS = [{"role": "system", "content": "Go"}, {"role": "user", "content": "on " * 40}]


@pytest.fixture(scope="module")
def promtool():
    if not shutil.which("promtool"):
        pytest.skip("promtool is not on PATH")

    def check(*arguments, stdin=""):
        result = run("promtool", *arguments, stdin=stdin)
        assert result.returncode == 0, result.stdout + result.stderr

    return check


class Scrape:
    def __init__(self, rig):
        self.text = http_request(rig, "/metrics").read().decode()
        self.families = list(text_string_to_metric_families(self.text))
        self.samples = [sample for family in self.families for sample in family.samples]

    def all(self, name, **labels):
        named = (sample for sample in self.samples if sample.name == f"plimsoll_{name}")
        return [sample.value for sample in named if labels.items() <= sample.labels.items()]

    def __call__(self, name, **labels):
        (value,) = self.all(name, **labels)
        return value


def dashboard_queries():
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    return [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]


@pytest.mark.parametrize("path", ["/", "/status", "/metrics"])
def test_the_key_is_needed(rig, path):
    model = status_of(rig).model
    for key in (None, "wrong"):
        refusal = http_request(rig, path, key=key)
        assert refusal.status == 401
        assert model not in refusal.read().decode()
    assert http_request(rig, path).status == 200


def test_counts_equal_what_clients_were_told(rig):
    before = Scrape(rig)
    create = openai_client(rig).chat.completions.create
    usages = [create(model="", messages=ENDLESS, max_tokens=9, n=n).usage for n in (1, 2)]
    after = Scrape(rig)

    def gain(name, **labels):
        return after(name, **labels) - before(name, **labels)

    cached = sum(usage.prompt_tokens_details.cached_tokens for usage in usages)
    assert gain("cached_tokens_total") == cached > 0
    assert gain("prompt_tokens_total") == sum(usage.prompt_tokens for usage in usages)
    assert gain("generated_tokens_total") == sum(usage.completion_tokens for usage in usages) == 27
    assert gain("requests_total", outcome="ok") == 2
    assert gain("time_to_first_token_seconds_count") == 2
    assert gain("inter_token_latency_seconds_count") == 3 * 8
    assert gain("request_duration_seconds_sum") > gain("time_to_first_token_seconds_sum") > 0


def test_refused_and_abandoned_requests_are_counted(rig):
    before = Scrape(rig)
    for body in (b"{", {"prompt": "a", "temperature": -1}):
        assert http_request(rig, "/v1/completions", body).status == 400
    with http_request(rig, "/v1/chat/completions", {"messages": ENDLESS, "stream": True}) as stream:
        choices = streamed_choices(stream)
        next(choices)
        during = Scrape(rig)
    assert during("running_sequences") == 1
    assert 0 < during("kv_used_pages", pool="full") < during("kv_pages", pool="full")
    assert (
        during("requests_total", outcome="invalid") - before("requests_total", outcome="invalid")
        == 2
    )
    await_idle(rig)
    assert Scrape(rig)("requests_total", outcome="cancelled") == 1


def test_each_device_has_its_memory_and_step_time(rig):
    http_request(rig, "/v1/completions", {"prompt": "*", "max_tokens": 3}).read()
    wait_for(lambda: all(Scrape(rig).all("device_steps_total")))  # They come with heartbeats.
    scrape = Scrape(rig)
    for index, worker in enumerate(status_of(rig).workers):
        labels = {"host": worker.host, "device": "cpu", "index": str(index)}
        assert scrape("device_planned_bytes", **labels) == worker.planned_bytes > 0
        assert scrape("device_allocated_bytes", **labels) == worker.planned_bytes
        assert scrape("device_available_bytes", **labels) == 128 << 20
        assert scrape("device_step_seconds_total", **labels) > 0


def test_every_query_names_metrics_that_exist(rig):
    served = {sample.name for sample in Scrape(rig).samples}
    states = {value for sample in Scrape(rig).samples for value in sample.labels.values()}
    for query in [*dashboard_queries(), (MONITORING / "alerts.yaml").read_text()]:
        named = set(re.findall(r"plimsoll_\w+", query))
        assert named and named <= served, query
        for values in re.findall(r'(?:state|outcome)=~?"(.*?)"', query):
            assert set(values.split("|")) <= states


def test_the_manual_lists_every_metric_and_alert(rig):
    manual = (ROOT / "docs" / "monitoring.md").read_text()
    names = re.findall(r"# TYPE plimsoll_(\w+)", Scrape(rig).text)
    names += re.findall(r"alert: (\w+)", (MONITORING / "alerts.yaml").read_text())
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_promtool_accepts_the_rules_and_the_dashboard(promtool, tmp_path):
    promtool("check", "rules", MONITORING / "alerts.yaml")
    promtool("test", "rules", Path(__file__).with_name("alerts_test.yaml"))
    rules = [
        {"record": f"query:{index}", "expr": re.sub(r"\$__\w+", "5m", query)}
        for index, query in enumerate(dashboard_queries())
    ]
    (tmp_path / "queries.yaml").write_text(json.dumps({"groups": [{"name": "a", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "queries.yaml")


def test_promtool_accepts_the_metrics(rig, promtool):
    promtool("check", "metrics", stdin=Scrape(rig).text)


def test_a_recovery_is_counted(rig):
    assert Scrape(rig)("recoveries_total") == 0
    rig.workers[0].signal_group(signal.SIGKILL)
    wait_for(lambda: Scrape(rig)("recoveries_total") == 1)
    scrape = Scrape(rig)
    assert scrape("workers", state="ready") == scrape("state", state="serving") == 1
    assert len(scrape.all("device_planned_bytes")) == 1


def test_a_host_name_stays_one_label(rig):
    host = rig.add_markup_host()
    assert Scrape(rig)("device_available_bytes", host=host) > 0


def test_a_request_that_waits_for_its_grammar_is_counted_once(rig):
    before = sum(Scrape(rig).all("requests_total"))
    body = {"prompt": "a", "max_tokens": 1, "response_format": {"type": "json_object"}}
    assert http_request(rig, "/v1/completions", body).status == 200
    await_idle(rig)
    assert sum(Scrape(rig).all("requests_total")) == before + 1
