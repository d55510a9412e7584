"""Many clients, and clients that misbehave, against a model split over two workers."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import grpc
import openai
import pytest
from support.clients import (
    METADATA,
    activity,
    await_idle,
    http_request,
    inference,
    inference_stub,
    open_http,
    openai_client,
    streamed_choices,
)
from support.cluster import PATIENCE_S, wait_for

pytest_plugins = ["support.api_fixtures"]

GREEDY = {"temperature": 0, "ignore_eos": True}
# Long enough, in the reciter's context, to outlast any test. It has no text, so nothing is written.
ENDLESS = {"prompt": "a", "max_tokens": None, **GREEDY}


def open_grpc(server, ids, max_tokens=None, timeout=None):
    options = {"max_tokens": max_tokens, **GREEDY}
    request = inference.GenerateRequest(token_ids={"ids": ids}, options=options)
    return inference_stub(server).Generate(request, metadata=METADATA, timeout=timeout)


def test_256_streams_that_overflow_the_pool_all_finish_while_health_answers(api_server):
    # The shared opening makes them too long to be given all their pages at the start.
    prompts = [[99] * 208 + [100 + i % 16] * 14 for i in range(256)]
    output_tokens = 40

    def begin(index):
        if index % 3 == 0:
            return (r.text for r in open_grpc(api_server, prompts[index], output_tokens))
        body = {"prompt": prompts[index], "max_tokens": output_tokens, "stream": True, **GREEDY}
        response = http_request(api_server, "/v1/completions", body)
        return (choice["text"] for choice in streamed_choices(response))

    def text_of(index):
        pieces = begin(index)
        all_open.wait(PATIENCE_S)
        return "".join(pieces)

    all_open = threading.Barrier(len(prompts))
    alone = ["".join(begin(index)) for index in range(16)]
    before = activity(api_server)
    assert before.kv_pages * 16 < len(prompts) * output_tokens
    most_waiting = 0
    with ThreadPoolExecutor(len(prompts)) as pool:
        streams = [pool.submit(text_of, index) for index in range(len(prompts))]
        while wait(streams, timeout=0.05).not_done:
            assert http_request(api_server, "/healthz").status == 200
            most_waiting = max(most_waiting, activity(api_server).waiting_sequences)
    assert [stream.result() for stream in streams] == alone * 16
    assert most_waiting > 0 and activity(api_server).preemptions > before.preemptions
    await_idle(api_server)


@pytest.mark.parametrize("stream", [False, True])
def test_a_vanished_http_client_frees_its_pages(reciter_server, stream):
    before = activity(reciter_server).generated_tokens
    connection = open_http(reciter_server, "/v1/completions", ENDLESS | {"stream": stream})
    wait_for(lambda: activity(reciter_server).used_kv_pages > 0)
    connection.close()
    await_idle(reciter_server)
    after = activity(reciter_server)
    assert after.generated_tokens - before < after.kv_pages * 16 / 2


@pytest.mark.parametrize("deadline", [False, True])
def test_a_cancelled_or_expired_call_frees_its_pages(reciter_server, deadline):
    before = activity(reciter_server).generated_tokens
    call = open_grpc(reciter_server, [5], timeout=0.5 if deadline else None)
    with pytest.raises(grpc.RpcError):
        for _ in call:
            if not deadline:
                call.cancel()
    await_idle(reciter_server)
    after = activity(reciter_server)
    assert after.generated_tokens - before < after.kv_pages * 16 / 2


def test_a_slow_reader_is_paused_while_others_go_on_and_loses_nothing(api_server):
    # Each of these tokens is a kilobyte of JSON, so the whole is far more than sockets hold.
    body = {"prompt": "a", "n": 8, "max_tokens": 500, "logprobs": 20, "stream": True, **GREEDY}
    start = activity(api_server).generated_tokens
    slow = open_http(api_server, "/v1/completions", body)
    counts = [start]

    def has_stalled():
        counts.append(activity(api_server).generated_tokens)
        return counts[-1] > start and counts[-20:] == counts[-1:] * 20

    wait_for(has_stalled)
    assert counts[-1] - start < 8 * 500 / 2
    other = http_request(api_server, "/v1/completions", body | {"n": 1, "stream": False})
    expected = json.load(other)["choices"][0]["text"]

    texts = [""] * 8
    for choice in streamed_choices(slow.getresponse()):
        texts[choice["index"]] += choice["text"]
    assert texts == [expected] * 8


def test_a_full_queue_is_refused_in_each_protocols_form_and_then_drains(reciter_server):
    crowd = ENDLESS | {"n": 128, "stream": True}
    held = []
    while (response := http_request(reciter_server, "/v1/completions", crowd)).status == 200:
        held.append(response)
        assert len(held) < 20
        # A few steps, for all that can run to leave the queue.
        settled = activity(reciter_server).generated_tokens + 1000
        wait_for(lambda goal=settled: activity(reciter_server).generated_tokens > goal)
    assert (response.status, response.headers["Retry-After"]) == (429, "2")
    with pytest.raises(openai.RateLimitError, match="queue"):
        openai_client(reciter_server).chat.completions.create(
            model="any", messages=[{"role": "user", "content": "a"}]
        )
    with pytest.raises(grpc.RpcError) as caught:
        next(open_grpc(reciter_server, [5]))
    assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED

    for response in held:
        response.close()
    await_idle(reciter_server)
    assert len(list(open_grpc(reciter_server, [5], max_tokens=2))) == 2
