"""Logs as text and as JSON."""

import json
import re
from datetime import UTC, datetime, timedelta

from support.clients import METADATA, http_request, inference, inference_stub, status_of
from support.cluster import API_KEY, JOIN_TOKEN, run

pytest_plugins = ["support.api_fixtures"]

PRIVATE = "my-private-words"
QUESTION = {"messages": [{"role": "user", "content": PRIVATE}], "temperature": 0}


def test_a_request_is_logged_under_the_id_that_its_client_saw(rig):
    response = http_request(rig, "/v1/chat/completions", QUESTION)
    reply = json.load(response)
    assert response.headers["X-Request-Id"] == reply["id"]
    record = rig.record_of(reply["id"])
    assert record["outcome"] == "ok"
    assert record["epoch"] == status_of(rig).epoch
    assert record["prompt_tokens"] == reply["usage"]["prompt_tokens"]
    assert record["generated_tokens"] == reply["usage"]["completion_tokens"]
    assert abs(datetime.fromisoformat(record["time"]) - datetime.now(UTC)) < timedelta(minutes=10)

    call = inference_stub(rig).Chat(
        inference.ChatRequest(messages=QUESTION["messages"]), metadata=METADATA
    )
    usage = list(call)[-1].usage
    record = rig.record_of(dict(call.initial_metadata())["x-request-id"])
    assert record["generated_tokens"] == usage.completion_tokens


def test_no_prompt_answer_or_secret_is_logged(rig):
    http_request(rig, "/v1/chat/completions", QUESTION).read()
    refusal = http_request(
        rig, "/v1/chat/completions", {"messages": [{"role": PRIVATE, "content": ""}]}
    )
    assert PRIVATE in json.load(refusal)["error"]["message"]
    assert rig.record_of(refusal.headers["X-Request-Id"])["outcome"] == "invalid"
    for process in (rig.coordinator, *rig.workers):
        assert not re.search(f"{PRIVATE}|Hmm|{API_KEY}|{JOIN_TOKEN}", process.log)


def test_device_processes_name_their_device_and_epoch(rig):
    status = status_of(rig)
    rig.coordinator.popen.kill()
    for worker in rig.workers:
        worker.await_log(r"keeps trying.*\n")
        last = rig.records(worker)[-1]
        assert (last["level"], last["device"], last["epoch"]) == ("warning", "cpu", status.epoch)
        assert last["pid"] in [joined.pid for joined in status.workers]


def test_the_last_error_is_json_too(plimsoll):
    name = 'no\n"such" \udcff model'
    result = run(plimsoll, "tokenize", name, env={"PLIMSOLL_LOG_FORMAT": "JSON"})
    assert result.returncode == 2
    record = json.loads(result.stderr)
    assert record["level"] == "error"
    assert '"such" \ufffd model' in record["message"]
    assert "'xml' is not text or json" in run(plimsoll, "status", "--log-format", "xml").stderr


def test_text_has_the_same_fields(reciter_server):
    reply = json.load(http_request(reciter_server, "/v1/chat/completions", QUESTION))
    fields = f"request_id={reply['id']} outcome=ok prompt_tokens={reply['usage']['prompt_tokens']} "
    reciter_server.await_log(rf"info \[epoch \d+\] request ended {fields}")
