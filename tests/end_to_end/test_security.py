"""Who is let in, what is encrypted, and what stays out of the logs."""

import http.client
import json
import re
import socket
import ssl
import threading
from dataclasses import dataclass
from pathlib import Path

import grpc
import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from support.certificates import Authority, identity_flags, openssl
from support.clients import METADATA, PROTO_DIR, inference
from support.cluster import API_KEY, JOIN_TOKEN, PATIENCE_S, Process, Server, run

ROOT = PROTO_DIR.parent
# Whatever is not listed here must take the API key, and nothing else.
WORKERS_METHODS = {"Coordination/Join", "Delivery/Describe", "Delivery/Read", "Doctor/Attend"}
OPEN_ROUTES = {"/health", "/healthz", "/readyz"}
TLS_HINT = "both ends use TLS or neither does"
CPU = ["--devices", "cpu", "--threads", 1]


def methods():
    for path in sorted(PROTO_DIR.rglob("*.proto")):
        descriptor = grpc.protos(str(path.relative_to(PROTO_DIR))).DESCRIPTOR
        for service in descriptor.services_by_name.values():
            yield from (f"{service.name}/{method.name}" for method in service.methods)


def routes():
    """The rows of the route tables in the coordinator's source."""
    for path in sorted((ROOT / "coordinator").rglob("*.cc")):
        yield from re.findall(
            r'"(GET|POST|PUT|PATCH|DELETE)",\s*(?:\.path = )?"(/[^"]*)"', path.read_text()
        )


@dataclass
class Pki:
    ca: Authority  # Signs the coordinator's certificate.
    workers_ca: Authority
    server: tuple[Path, Path]
    worker: tuple[Path, Path]


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pki")
    ca, workers_ca = Authority(folder, "ca"), Authority(folder, "workers-ca")
    server = ca.issue("server", "IP:127.0.0.1,DNS:plimsoll.test")
    return Pki(ca, workers_ca, server, workers_ca.issue("worker"))


@pytest.fixture(scope="module")
def cluster(plimsoll, tiny_gguf, pki):
    """Under mutual TLS, with a worker of the coordinator's own and one that joins."""
    debug = ["--log-level", "debug"]
    tls = [*identity_flags(pki.server), "--tls-worker-ca", pki.workers_ca.cert]
    flags = [*CPU, *debug, *tls, "--wait-for", 2, "--stages", "1,1"]
    with Server(plimsoll, tiny_gguf, *flags) as server:
        tls = ["--tls-ca", pki.ca.cert, *identity_flags(pki.worker)]
        with Process(plimsoll, "worker", "--join", server.grpc, *CPU, *debug, *tls) as worker:
            yield server.await_ready(), worker


@pytest.fixture
def server(cluster):
    return cluster[0]


def dial(server, pki, identity=None):
    cert, key = (path.read_bytes() for path in identity) if identity else (None, None)
    credentials = grpc.ssl_channel_credentials(pki.ca.cert.read_bytes(), key, cert)
    return grpc.secure_channel(server.grpc, credentials, [("grpc.enable_http_proxy", 0)])


def outcome(channel, method, secret):
    """Of a call with one empty message."""
    metadata = [("authorization", f"Bearer {secret}")] if secret else []
    stub = channel.stream_stream(f"/plimsoll.v1.{method}")
    call = stub(iter([b""]), metadata=metadata, timeout=PATIENCE_S)
    try:
        list(call)
    except grpc.RpcError as error:
        return error.code()
    return call.code()


def https(server, pki, method, path, key=API_KEY, body=None):
    context = ssl.create_default_context(cafile=pki.ca.cert)
    connection = http.client.HTTPSConnection(server.http, context=context, timeout=PATIENCE_S)
    headers = {"Connection": "close"} | ({"Authorization": f"Bearer {key}"} if key else {})
    connection.request(method, path, body and json.dumps(body), headers)
    return connection.getresponse()


@pytest.mark.parametrize("method", list(methods()))
def test_each_rpc_takes_its_own_credential_alone(server, pki, method):
    refused = grpc.StatusCode.UNAUTHENTICATED
    is_workers = method in WORKERS_METHODS
    right, other = (JOIN_TOKEN, API_KEY) if is_workers else (API_KEY, JOIN_TOKEN)
    with dial(server, pki, pki.worker) as certified, dial(server, pki) as anonymous:
        for channel in [certified, anonymous]:
            for secret in [None, "wrong", right[:-1], right + "x", other]:
                assert outcome(channel, method, secret) == refused
        assert (outcome(anonymous, method, right) == refused) == is_workers
        assert outcome(certified, method, right) not in [refused, grpc.StatusCode.UNIMPLEMENTED]


def test_no_other_service_is_open_but_health_and_reflection(server, pki):
    with dial(server, pki) as channel:
        served = ProtoReflectionDescriptorDatabase(channel).get_services()
    others = set(served) - {f"plimsoll.v1.{method.split('/')[0]}" for method in methods()}
    assert others == {"grpc.health.v1.Health", "grpc.reflection.v1alpha.ServerReflection"}


def test_each_route_takes_the_api_key_alone(server, pki):
    found = list(routes())
    assert ("POST", "/v1/chat/completions") in found and ("GET", "/readyz") in found
    for method, path in found:
        for key in [None, "wrong", API_KEY[:-1], JOIN_TOKEN]:
            status = https(server, pki, method, path, key).status
            assert status == (200 if path in OPEN_ROUTES else 401), path
        assert https(server, pki, method, path).status != 401, path


def test_https_carries_large_requests_and_streams_on_one_connection(server, pki):
    context = ssl.create_default_context(cafile=pki.ca.cert)
    connection = http.client.HTTPSConnection(server.http, context=context, timeout=PATIENCE_S)
    for stream in [False, True, False]:
        body = json.dumps({"prompt": "once", "max_tokens": 5, "stream": stream}) + " " * 300_000
        connection.request("POST", "/v1/completions", body, {"Authorization": f"Bearer {API_KEY}"})
        response = connection.getresponse()
        assert response.status == 200 and not response.will_close
        assert (b"data: [DONE]" if stream else b'"choices"') in response.read()


def test_plain_http_gets_no_answer(server):
    connection = http.client.HTTPConnection(server.http, timeout=PATIENCE_S)
    connection.request("GET", "/healthz")
    with pytest.raises((ConnectionError, http.client.BadStatusLine)):
        connection.getresponse()


def test_commands_reach_a_coordinator_over_tls(plimsoll, tiny_gguf, server, pki):
    flags = ["--coordinator", server.grpc, "--tls-ca", pki.ca.cert]
    for command in [["status"], ["plan", tiny_gguf], ["chat", "--max-tokens", 3]]:
        result = run(plimsoll, *command, *flags, stdin="hello\n")
        assert result.returncode == 0 and result.stdout, result.stderr
    assert run(plimsoll, "status", *flags, "--tls-server-name", "plimsoll.test").returncode == 0
    system_cas = {"SSL_CERT_FILE": str(pki.ca.cert)}
    assert run(plimsoll, "status", *flags[:2], "--tls", env=system_cas).returncode == 0


def assert_both_give_the_hint(plimsoll, address, flags):
    result = run(plimsoll, "status", "--coordinator", address, *flags)
    assert result.returncode == 1 and TLS_HINT in result.stderr, result.stderr
    with Process(plimsoll, "worker", *CPU, "--join", address, *flags) as worker:
        worker.await_log(f"keeps trying.*{TLS_HINT}")


def test_a_failed_handshake_gets_the_hint(plimsoll, server, pki):
    for flags in [
        [],
        ["--tls"],
        ["--tls-ca", pki.workers_ca.cert],
        ["--tls-ca", pki.ca.cert, "--tls-server-name", "other"],
    ]:
        assert_both_give_the_hint(plimsoll, server.grpc, flags)


def test_tls_against_a_plain_port_gets_the_hint(plimsoll, tiny_gguf, pki):
    with Server(plimsoll, tiny_gguf, "--devices", "none") as plain:
        assert_both_give_the_hint(plimsoll, plain.grpc, ["--tls-ca", pki.ca.cert])


def test_a_certificate_that_expires_in_service_gets_the_hint(plimsoll, pki):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*pki.ca.issue("lapsed", "IP:127.0.0.1", days=-1))

    def shake_hands():
        while listener.fileno() >= 0:
            try:
                listener.accept()[0].close()
            except OSError:
                continue

    with context.wrap_socket(socket.create_server(("127.0.0.1", 0)), server_side=True) as listener:
        listener.settimeout(0.2)
        threading.Thread(target=shake_hands, daemon=True).start()
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        assert_both_give_the_hint(plimsoll, address, ["--tls-ca", pki.ca.cert])


def test_a_worker_needs_a_certificate_from_the_workers_ca(plimsoll, server, pki):
    command = [plimsoll, "worker", "--join", server.grpc, *CPU, "--tls-ca", pki.ca.cert]
    for flags, message in [
        ([], "the worker's certificate is missing"),
        (["--tls-ca", pki.server[1]], "is not a certificate"),
        (identity_flags(pki.workers_ca.issue("old-worker", days=-1)), "expired on"),
    ]:
        result = run(*command, *flags)
        assert result.returncode == 2 and message in result.stderr, result.stderr
    with Process(*command, *identity_flags(pki.server)) as from_another_ca:
        from_another_ca.await_log("keeps trying")
        assert "joined" not in from_another_ca.log


def test_bad_certificate_files_are_named(plimsoll, tiny_gguf, pki, tmp_path):
    cert, key = pki.server
    binary, locked, cut = tmp_path / "binary.crt", tmp_path / "locked.key", tmp_path / "cut.crt"
    openssl("x509", "-in", cert, "-outform", "der", "-out", binary)
    openssl("pkey", "-in", key, "-aes128", "-passout", "pass:secret", "-out", locked)
    cut.write_bytes(cert.read_bytes() + pki.ca.cert.read_bytes()[:200])
    for flags, message in [
        (["--tls-cert", cert], "go together"),
        (["--tls-worker-ca", cert], "needs --tls-cert"),
        (identity_flags((tmp_path / "absent", key)), "absent: No such file"),
        (identity_flags((key, cert)), f"{key} is not a certificate"),
        (identity_flags((binary, key)), f"{binary} is not a certificate"),
        (identity_flags((cut, key)), f"{cut} is not a certificate"),
        (identity_flags((cert, cert)), f"{cert} is not a private key"),
        (identity_flags((cert, locked)), "needs a passphrase"),
        (identity_flags((cert, pki.worker[1])), "does not match"),
        (identity_flags(pki.ca.issue("old", days=-1)), "expired on"),
    ]:
        result = run(plimsoll, "serve", tiny_gguf, "--listen", 0, "--http", 0, *flags)
        assert result.returncode == 2 and message in result.stderr, result.stderr


def test_certificates_saved_on_windows_work(plimsoll, tiny_gguf, pki, tmp_path):
    cert, key, ca = (tmp_path / path.name for path in [*pki.server, pki.ca.cert])
    for path in [cert, key, ca]:
        text = pki.ca.cert.with_name(path.name).read_bytes()
        path.write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    with Server(plimsoll, tiny_gguf, "--devices", "none", *identity_flags((cert, key))) as server:
        assert run(plimsoll, "status", "--coordinator", server.grpc, "--tls-ca", ca).returncode == 0
        assert https(server, pki, "GET", "/healthz").status == 200


def test_debug_logs_hold_no_secret_and_no_prompt(cluster, pki):
    server, worker = cluster
    prompt, mistyped = "the-private-prompt", "a-mistyped-secret"
    messages = [{"role": "user", "content": prompt}]
    for path, body, key in [
        ("/v1/chat/completions", {"messages": messages, "max_tokens": 4}, API_KEY),
        ("/v1/chat/completions", {"messages": [{"role": prompt, "content": prompt}]}, API_KEY),
        ("/v1/completions", {"prompt": prompt, "max_tokens": 4, "stream": True}, API_KEY),
        ("/v1/completions", {"prompt": prompt, "temperature": prompt}, API_KEY),
        ("/v1/completions", {"prompt": prompt * 2000}, API_KEY),
        (f"/v1/completions?key={API_KEY}", {"prompt": prompt}, mistyped),
    ]:
        https(server, pki, "POST", path, key, body).read()
    with dial(server, pki, pki.worker) as channel:
        request = inference.GenerateRequest(text=prompt, options={"max_tokens": 4})
        generate = channel.unary_stream("/plimsoll.v1.Inference/Generate")
        assert list(generate(request.SerializeToString(), metadata=METADATA))
        for method in methods():
            outcome(channel, method, mistyped)
    log = server.log + worker.log
    assert "the join token is wrong" in log
    key_lines = [key.read_text().splitlines()[1] for _, key in [pki.server, pki.worker]]
    for private in [prompt, mistyped, API_KEY, JOIN_TOKEN, *key_lines]:
        assert private not in log
    for pid in server.children() + worker.children():
        assert JOIN_TOKEN not in Path(f"/proc/{pid}/cmdline").read_text()
