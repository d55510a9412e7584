"""The coordinator's memory, threads and descriptors stay bounded, whatever clients send."""

import contextlib
import http.client
import json
import os
import re
import resource
import signal
import socket
import threading
from pathlib import Path

import grpc
import pytest
from support.clients import METADATA, channel_to, http_request, inference, inference_stub, open_http
from support.cluster import PATIENCE_S, Server, proc_number, run, wait_for

MIB = 1 << 20
CPU = ["--devices", "cpu", "--threads", 1]
SMALL = {"prompt": "a", "max_tokens": 1}
CHAT = "/plimsoll.v1.Inference/Chat"
HEALTH = "/grpc.health.v1.Health/Check"
REFLECTION = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
EXHAUSTED = grpc.StatusCode.RESOURCE_EXHAUSTED
# Shows tools by name alone, and asks for calls in the XML whose parser needs their schemas.
XML_TOOLS = (
    "{% for tool in tools %}{{ tool.function.name }}{% endfor %}"
    "<tool_call><function=f><parameter=a>{% for m in messages %}{{ m.content }}{% endfor %}"
)


@pytest.fixture(scope="module")
def server(plimsoll, tiny_gguf, tmp_path_factory):
    template = tmp_path_factory.mktemp("template") / "tools.jinja"
    template.write_text(XML_TOOLS)
    flags = [*CPU, "--request-memory", "128MiB", "--max-queue", 8, "--chat-template", template]
    with Server(plimsoll, tiny_gguf, *flags) as server:
        yield server.await_ready()
        wait_for(lambda: pool_bytes(server) == 0)


def pool_bytes(server):
    metrics = http_request(server, "/metrics").read().decode()
    return float(re.search(r"^plimsoll_request_pool_used_bytes (\S+)", metrics, re.MULTILINE)[1])


@contextlib.contextmanager
def growing_less_than(server, mib):
    pid = server.popen.pid
    Path(f"/proc/{pid}/clear_refs").write_text("5")  # Forgets the peak so far.
    before = proc_number(pid, "status", "VmRSS")
    yield
    assert proc_number(pid, "status", "VmHWM") - before < mib * 1024
    assert http_request(server, "/v1/completions", SMALL).status == 200


def new_channel(server):
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    return grpc.insecure_channel(server.grpc, options)


def refusal(server, method, message, **options):
    with new_channel(server) as channel, pytest.raises(grpc.RpcError) as caught:
        list(channel.unary_stream(method)(message, timeout=PATIENCE_S, **options))
    return caught.value.code()


def dial(address):
    host, _, port = address.rpartition(":")
    return socket.create_connection((host, int(port)), timeout=PATIENCE_S)


@pytest.mark.parametrize("method", [CHAT, "/plimsoll.v1.Delivery/Read"])
@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
def test_a_message_without_a_credential_is_not_taken_in(server, method, compression):
    with growing_less_than(server, 8):
        code = refusal(server, method, b"\n\0" * 7 * MIB, compression=compression)
    assert code == grpc.StatusCode.UNAUTHENTICATED


@pytest.mark.parametrize("method", [CHAT, HEALTH, REFLECTION])
def test_a_message_far_past_the_limit_is_cut_off_on_its_way(server, method):
    with growing_less_than(server, 128):
        code = refusal(server, method, bytes(256 * MIB), metadata=METADATA)
    assert code == (grpc.StatusCode.UNAVAILABLE if method == REFLECTION else EXHAUSTED)


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_compression_works_up_to_the_limit_and_no_further(server, compression):
    tokenize = inference_stub(server).Tokenize
    request = inference.TokenizeRequest(text="a1 " * 5000)
    plain = tokenize(request, metadata=METADATA)
    assert b"".join(plain.pieces).decode() == request.text and len(plain.ids) > 4096
    assert tokenize(request, metadata=METADATA, compression=compression) == plain
    with growing_less_than(server, 64):
        bomb = bytes(96 * MIB)
        assert refusal(server, CHAT, bomb, metadata=METADATA, compression=compression) == EXHAUSTED


def test_a_text_too_costly_to_tokenise_is_refused(server):
    request = inference.TokenizeRequest(text="1" * 8 * MIB)
    with growing_less_than(server, 64), pytest.raises(grpc.RpcError, match="--request-memory"):
        inference_stub(server).Tokenize(request, metadata=METADATA)


def test_clients_that_stop_reading_still_count_in_the_queue(server):
    body = {"prompt": "a", "n": 128, "max_tokens": 2000, "logprobs": 20, "stream": True}
    counts = []

    def has_stalled():
        counts.append(json.load(http_request(server, "/status"))["activity"]["generated_tokens"])
        return int(counts[-1]) > int(counts[0]) and counts[-20:] == counts[-1:] * 20

    has_stalled()
    with contextlib.closing(open_http(server, "/v1/completions", body | {"ignore_eos": True})):
        wait_for(has_stalled)
        assert http_request(server, "/v1/completions", body).status == 429
    wait_for(lambda: pool_bytes(server) == 0)


def test_open_calls_without_a_key_take_few_threads(server):
    release = threading.Event()

    def silence():
        release.wait(PATIENCE_S)
        yield from ()

    before = proc_number(server.popen.pid, "status", "Threads")
    with new_channel(server) as channel:
        calls = [channel.stream_stream(REFLECTION)(silence()) for _ in range(60)]
        wait_for(lambda: sum(call.done() for call in calls) >= 60 - 16)
        assert proc_number(server.popen.pid, "status", "Threads") < before + 30
        release.set()


def test_health_is_watched(server):
    watch = channel_to(server).unary_stream("/grpc.health.v1.Health/Watch")
    for service, status in [(b"", 1), (b"plimsoll.v1.Inference", 1), (b"other", 3)]:
        call = watch(bytes([10, len(service)]) + service, timeout=PATIENCE_S)
        assert next(call) == bytes([8, status])
        call.cancel()


def test_clients_cannot_take_the_descriptors_that_workers_and_probes_need(plimsoll, tiny_gguf):
    limit = ["prlimit", "--nofile=256"]
    with Server(plimsoll, tiny_gguf, *CPU, prefix=limit) as server, contextlib.ExitStack() as stack:
        server.await_ready()
        for _ in range(200):  # Each has the key, and a body that never comes.
            stack.enter_context(dial(server.http)).sendall(
                b"POST /v1/completions HTTP/1.1\r\nAuthorization: %b\r\nContent-Length: 9\r\n\r\n"
                % METADATA[0][1].encode()
            )
        wait_for(lambda: http_request(server, "/v1/completions", SMALL).status == 429)
        for address in [server.grpc, server.http] * 100:
            stack.enter_context(dial(address))
        assert http_request(server, "/healthz").status == 200
        with new_channel(server) as channel:
            assert channel.unary_unary(HEALTH)(b"", timeout=PATIENCE_S) == b"\x08\x01"
        os.kill(server.children()[0], signal.SIGKILL)
        wait_for(lambda: int(json.load(http_request(server, "/status"))["recoveries"]) == 1)


def test_both_ports_outlive_a_lack_of_descriptors(plimsoll, tiny_gguf):
    with Server(plimsoll, tiny_gguf, "--devices", "none") as server:
        pid = server.popen.pid
        limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        with dial(server.grpc), dial(server.http):
            wait_for(lambda: server.log.count("new connections must wait") == 2)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
        assert server.status()["model"] and http_request(server, "/healthz").status == 200


def test_the_flags_let_in_a_page_and_a_proxy(plimsoll, tiny_gguf):
    flags = ["--devices", "none", "--allow-origin", "HTTP://Page.test/", "--allow-host", "a.test"]
    with Server(plimsoll, tiny_gguf, *flags, env={"PLIMSOLL_API_KEY": ""}) as server:
        for headers, status in [
            ({"Origin": "http://page.test", "Host": "a.test:443"}, 200),
            ({"Origin": "http://other.test"}, 403),
            ({"Host": "other.test"}, 403),
        ]:
            connection = http.client.HTTPConnection(server.http, timeout=PATIENCE_S)
            connection.request("GET", "/status", headers=headers)
            assert connection.getresponse().status == status
    for flag, value in [("--allow-origin", "page.test"), ("--request-memory", "1MiB")]:
        result = run(plimsoll, "serve", tiny_gguf, flag, value)
        assert result.returncode == 2 and flag in result.stderr


def test_a_wildcard_answers_both_families(plimsoll, tiny_gguf, hosts):
    flags = ["--devices", "none", "--listen", "0.0.0.0:7470", "--http", "0.0.0.0:7480"]
    with Server(plimsoll, tiny_gguf, *flags, prefix=hosts[0]):
        for host in ["127.0.0.1", "[::1]"]:
            probe = run(*hosts[0], "curl", "-sg", "--noproxy", "*", f"http://{host}:7480/healthz")
            assert probe.stdout == "ok\n"
            assert run(*hosts[0], plimsoll, "status", "--coordinator", host).returncode == 0


def test_a_name_that_means_loopback_is_logged_as_that(plimsoll, tiny_gguf):
    # Like a host's own name on Debian, this is loopback only once it has been resolved.
    with Server(plimsoll, tiny_gguf, "--devices", "none", "--listen", "0x7f000101:0") as server:
        assert server.grpc.startswith("127.0.1.1:") and "no other host can reach" in server.log
        # Only the system's resolver knows that spelling, as only it knows mDNS names.
        address = server.grpc.replace("127.0.1.1", "0x7f000101")
        assert run(plimsoll, "status", "--coordinator", address).returncode == 0


def test_choices_share_their_tools(server):
    tool = {"type": "function", "function": {"name": "f"}, "notes": "a" * MIB}
    body = {"messages": [{"role": "user", "content": "a"}], "tools": [tool]}
    with growing_less_than(server, 32):
        reply = http_request(server, "/v1/chat/completions", body | {"n": 128, "max_tokens": 1})
        assert len(json.load(reply)["choices"]) == 128
