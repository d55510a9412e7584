"""The wheel's Python package, against a real server.

Scripts run in a process of their own: in this one, `plimsoll.v1` is what support.clients compiles.
"""

import json
import sys
import textwrap
from pathlib import Path

import pytest
from support.certificates import Authority, identity_flags
from support.clients import openai_client
from support.cluster import Server, run, split_flags

ROOT = Path(__file__).parents[2]
QUESTION = "What is the capital of France?"


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site-packages")
    result = run(ROOT / "deploy/wheel/write_client", folder)
    assert result.returncode == 0, result.stderr
    return folder


@pytest.fixture(scope="module")
def server(plimsoll, smollm):
    with Server(plimsoll, smollm, *split_flags("1"), "--context", 4096) as running:
        yield running.await_ready()


@pytest.fixture
def python(package):
    """Runs a script in which `address` is the server's, and returns the `result` that it sets."""

    def evaluate(address, script):
        lines = [
            "import json, time",
            "from plimsoll import Client, Error, Tls",
            f"address = {address!r}",
            textwrap.dedent(script),
            "print(json.dumps(result))",
        ]
        # A proxy that does not exist, which the client must ignore.
        env = {"PYTHONPATH": str(package), "http_proxy": "http://127.0.0.1:1", "no_proxy": ""}
        done = run(sys.executable, "-c", "\n".join(lines), env=env)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return evaluate


def test_chat_agrees_with_the_openai_client(python, server):
    messages = [{"role": "user", "content": QUESTION}]
    script = f"""
        with Client(address) as client:
            result = [
                "".join(reply.text for reply in client.chat(m, temperature=0, max_tokens=8, **more))
                for m, more in [({QUESTION!r}, {{}}), ({messages}, {{"stop": " Paris"}})]
            ]
            result.append(client.get_model().name)"""
    whole, stopped, model = python(server.grpc, script)
    expected = openai_client(server).chat.completions.create(
        model=model, messages=messages, temperature=0, max_tokens=8
    )
    assert whole == expected.choices[0].message.content and " Paris" in whole
    assert stopped == whole.partition(" Paris")[0]


def test_text_and_its_ids_continue_alike(python, server):
    script = """
        client, text = Client(address), "Once upon a time"
        result = [
            "".join(reply.text for reply in client.generate(prompt, temperature=0, max_tokens=4))
            for prompt in (text, client.tokenize(text).ids)
        ]"""
    from_text, from_ids = python(server.grpc, script)
    assert from_text == from_ids != ""


def test_constraints_embeddings_and_scores(python, server):
    script = """
        client = Client(address)
        result = [
            "".join(r.text for r in client.generate("Once", predicted_token_ids=[7], **constraint))
            for constraint in ({"choices": ["up"]}, {"json_schema": {"const": 7}})
        ]
        vectors = client.embed(["Once", client.tokenize("Once").ids], dimensions=8).embeddings
        result += [list(vector.values) for vector in vectors]
        result.append(list(client.rerank("Where?", ["Here."]).scores))"""
    choice, number, from_text, from_ids, (score,) = python(server.grpc, script)
    assert (choice, number) == ("up", "7") and 0 < score < 1
    assert from_text == from_ids and len(from_text) == 8


def test_leaving_a_stream_stops_the_work(python, server):
    script = """
        client = Client(address)
        before = client.get_status().activity.generated_tokens
        for reply in client.generate("Once", max_tokens=4000, ignore_eos=True):
            break
        while client.get_status().activity.running_sequences:
            time.sleep(0.02)
        after = client.get_status().activity.generated_tokens
        result = [after - before, len(client.plan().devices)]"""
    tokens, devices = python(server.grpc, script)
    assert tokens < 2000 and devices == 1


def test_failures_say_why(python, server):
    script = """
        result = []
        for attempt in [
            lambda: Client(address, api_key="wrong").get_model(),
            lambda: list(Client(address).chat("Hello", top_p=2)),
            lambda: Client("127.0.0.1:1").get_status(),
            lambda: Client(address).chat("Hello", max_token=1),
            lambda: Client("http://" + address),
            lambda: Client(address, api_key="two\\nlines"),
        ]:
            try:
                attempt()
            except (Error, ValueError) as error:
                result.append(str(error))"""
    expected = ["UNAUTHENTICATED", "top_p", "no coordinator answers", "max_token", "URL", "ASCII"]
    for message, part in zip(python(server.grpc, script), expected, strict=True):
        assert part in message


def test_tls(python, plimsoll, smollm, tmp_path):
    ca = Authority(tmp_path, "ca")
    flags = identity_flags(ca.issue("server", "DNS:plimsoll.test"))
    script = f"""
        tls = Tls({str(ca.cert)!r}, server_name="plimsoll.test")
        result = [Client(address, tls=tls).get_model().family]
        try:
            Client(address, tls=Tls(server_name="plimsoll.test")).get_model()
        except Error as error:
            result.append(error.code.name)"""
    with Server(plimsoll, smollm, "--devices", "none", *flags) as server:
        assert python(server.grpc, script) == ["llama", "UNAVAILABLE"]


def test_every_generation_option_is_a_typed_keyword(python):
    script = """
        from plimsoll import GenerationOptions
        from plimsoll.v1 import inference_pb2
        fields = inference_pb2.GenerationOptions.DESCRIPTOR.fields_by_name
        result = [sorted(GenerationOptions.__annotations__), sorted(fields)]"""
    keywords, fields = python("", script)
    assert keywords == fields
