"""Clients of a `Server`."""

import functools
import http.client
import json
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc
import openai
from support.cluster import API_KEY, PATIENCE_S, Server, wait_for

METADATA = [("authorization", f"Bearer {API_KEY}")]
PROTO_DIR = Path(__file__).parents[2] / "proto"

sys.path.append(str(PROTO_DIR))  # Where grpc.protos looks.
inference, _inference_services = grpc.protos_and_services("plimsoll/v1/inference.proto")
cluster, _cluster_services = grpc.protos_and_services("plimsoll/v1/cluster.proto")


def openai_client(server: Server) -> openai.OpenAI:
    return openai.OpenAI(
        base_url=f"http://{server.http}/v1",
        api_key=API_KEY,
        max_retries=0,
        http_client=openai.DefaultHttpxClient(trust_env=False),
    )


def open_http(
    server: Server, path: str, body: Any = None, *, key: str | None = API_KEY
) -> http.client.HTTPConnection:
    """Sends a GET, or a POST of `body` as JSON or bytes, and reads nothing."""
    connection = http.client.HTTPConnection(server.http, timeout=PATIENCE_S)
    # So the response owns the socket, and closing one closes the other.
    headers = {"Connection": "close"} | ({"Authorization": f"Bearer {key}"} if key else {})
    data = json.dumps(body) if isinstance(body, dict) else body
    connection.request("GET" if body is None else "POST", path, data, headers)
    return connection


def http_request(
    server: Server, path: str, body: Any = None, *, key: str | None = API_KEY
) -> http.client.HTTPResponse:
    return open_http(server, path, body, key=key).getresponse()


def post_json(server: Server, path: str, body: Any) -> Any:
    response = http_request(server, path, body)
    reply = json.load(response)
    assert response.status == 200, reply
    return reply


def assert_same_prompt(
    server: Server, chat: dict[str, Any], path: str, body: dict[str, Any]
) -> None:
    """That `body` has the prompt of the chat completion: as long, and found in its cached pages."""
    salt = {"cache_salt": uuid.uuid4().hex, "max_tokens": 1}
    size = post_json(server, "/v1/chat/completions", chat | salt)["usage"]["prompt_tokens"]
    usage = post_json(server, path, body | salt)["usage"]
    if "input_tokens_details" in usage:
        total, cached = usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]
    else:
        cached = usage["cache_read_input_tokens"]
        total = usage["input_tokens"] + cached
    assert (total, cached) == (size, (size - 1) // 16 * 16)


def streamed_choices(response: http.client.HTTPResponse) -> Iterator[dict[str, Any]]:
    for line in response:
        if line == b"data: [DONE]\n":
            return
        if line.startswith(b"data: "):
            yield from json.loads(line.removeprefix(b"data: "))["choices"]
    raise ConnectionError(f"a stream with status {response.status} ended without [DONE]")


@functools.cache
def _channel(address: str) -> grpc.Channel:
    return grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)])


def channel_to(server: Server) -> grpc.Channel:
    return _channel(server.grpc)


def inference_stub(server: Server) -> Any:
    return _inference_services.InferenceStub(channel_to(server))


def cluster_stub(server: Any) -> Any:
    return _cluster_services.ClusterStub(channel_to(server))


def status_of(server: Server) -> Any:
    stub = cluster_stub(server)
    return stub.GetStatus(cluster.GetStatusRequest(), metadata=METADATA, timeout=PATIENCE_S)


def activity(server: Server) -> Any:
    return status_of(server).activity


def await_idle(server: Server) -> None:
    """Until no sequence runs or waits, and no page is held."""

    def is_idle() -> bool:
        now = activity(server)
        return not (now.running_sequences or now.waiting_sequences or now.used_kv_pages)

    wait_for(is_idle)
