"""Embeddings and a reranker's scores, against `transformers`."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
import openai
import pytest
import tokenizers
import torch
import transformers
from support.clients import METADATA, await_idle, inference, inference_stub, openai_client
from support.cluster import Server, split_flags
from support.models import Shape, make_model, reference_logits, to_gguf

SHAPE = Shape("qwen3", layers=3, context=2048)
# The last takes several steps.
TEXTS = ["a", "the quick brown fox", "Größe ☀\n", "the quick brown fox, " * 55]
OPENING = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    'the Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
    "<|im_start|>user\n<Instruct>: Given a web search query, retrieve relevant passages that "
    "answer the query\n"
)
CLOSING = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"


@pytest.fixture(scope="module")
def causal(tmp_path_factory):
    """With tokens for yes and no in place of its last two words."""
    folder = make_model(tmp_path_factory.mktemp("causal") / "hf", SHAPE)
    text = (folder / "tokenizer.json").read_text()
    data = json.loads(text)
    vocab, merges = data["model"]["vocab"], data["model"]["merges"]
    for pair in (["y", "e"], ["ye", "s"], ["n", "o"]):
        vocab["".join(pair)] = vocab.pop("".join(merges.pop()))
        merges.insert(0, pair)
    (folder / "tokenizer.json").write_text(json.dumps(data))
    return folder


def embedder(causal, folder, **pooling):
    """As Qwen3-Embedding is saved: the decoder alone, and a tokenizer that adds an end token."""
    transformers.AutoModel.from_pretrained(causal).save_pretrained(folder)
    tokenizer = tokenizers.Tokenizer.from_file(str(causal / "tokenizer.json"))
    end = ("<|endoftext|>", tokenizer.token_to_id("<|endoftext|>"))
    template = tokenizers.processors.TemplateProcessing(f"$A {end[0]}", special_tokens=[end])
    tokenizer.post_processor = tokenizers.processors.Sequence(
        [tokenizers.processors.ByteLevel(), template]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    return folder


def ids_of(folder, text):
    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids


def hidden_states(folder, texts):
    model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        return [
            model(torch.tensor([ids_of(folder, t)])).last_hidden_state[0].numpy() for t in texts
        ]


def assert_alike(vectors, expected):
    vectors, expected = np.array(vectors), np.array(expected)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    cosines = (vectors * expected).sum(axis=1) / np.linalg.norm(expected, axis=1)
    print("least cosine:", cosines.min())
    assert cosines.min() >= 0.9999


def embed(server, inputs, **fields):
    reply = openai_client(server).embeddings.create(model="", input=inputs, **fields)
    assert [item.index for item in reply.data] == list(range(len(reply.data)))
    return [item.embedding for item in reply.data]


@pytest.fixture(scope="module")
def last_token(causal, tmp_path_factory):
    folder = tmp_path_factory.mktemp("last")
    return embedder(causal, folder, pooling_mode_lasttoken=True, pooling_mode_mean_tokens=False)


@pytest.fixture(scope="module")
def server(plimsoll, last_token):
    with Server(plimsoll, last_token, *split_flags("1,2"), "--max-queue", 8) as running:
        yield running.await_ready()


def test_every_form_of_request_gives_the_last_hidden_state(server, last_token):
    expected = [states[-1] for states in hidden_states(last_token, TEXTS)]
    ids = [ids_of(last_token, text) for text in TEXTS]
    assert_alike(embed(server, TEXTS), expected)  # The client asks for base64.
    assert_alike(embed(server, ids, encoding_format="float"), expected)
    assert_alike(embed(server, TEXTS[1]) + embed(server, ids[2]), expected[1:3])
    assert_alike(embed(server, TEXTS, dimensions=20), [vector[:20] for vector in expected])

    request = inference.EmbedRequest(inputs=[{"text": TEXTS[3]}, {"token_ids": {"ids": ids[0]}}])
    reply = inference_stub(server).Embed(request, metadata=METADATA)
    assert_alike([one.values for one in reply.embeddings], [expected[3], expected[0]])
    assert reply.usage.prompt_tokens == len(ids[3]) + 2 and reply.usage.cached_tokens > 500


def test_a_request_may_have_more_inputs_than_the_queue(server):
    vectors = embed(server, [TEXTS[i % 3] for i in range(300)])
    assert vectors == vectors[:3] * 100
    await_idle(server)


@pytest.mark.parametrize("stages", ["1", "2,1"])
def test_a_mean_counts_each_token_once(plimsoll, causal, tmp_path, stages):
    folder = embedder(causal, tmp_path, pooling_mode="mean")
    expected = [states.mean(axis=0) for states in hidden_states(folder, TEXTS)]
    with Server(plimsoll, folder, *split_flags(stages), "--concurrency", 1) as server:
        server.await_ready()
        with ThreadPoolExecutor(3) as pool:  # Equal texts, and too many for the KV pool.
            for vectors in pool.map(lambda _: embed(server, TEXTS[::-1]), range(3)):
                assert_alike(vectors, expected[::-1])


def test_a_real_model_matches_when_split(plimsoll, smollm):
    texts = ["The capital of France is Paris.", "def add(a, b):\n    return a + b"]
    with Server(plimsoll, smollm, *split_flags("2,1"), "--context", 256) as server:
        vectors = embed(server.await_ready(), texts)
        assert "names no pooling" in server.log
    assert_alike(vectors, [states[-1] for states in hidden_states(smollm, texts)])


@pytest.mark.parametrize(
    ("path", "body", "param", "words"),
    [
        ("/embeddings", {}, "input", "required"),
        ("/embeddings", {"input": []}, "input", "from 1"),
        ("/embeddings", {"input": ["a"] * 2049}, "input", "2048"),
        ("/embeddings", {"input": ["a", ""]}, "input[1]", "empty"),
        ("/embeddings", {"input": ["a", 1]}, "input[1]", "string"),
        ("/embeddings", {"input": [[99999]]}, "input[0]", "not a token"),
        ("/embeddings", {"input": ["a", "1" * 2048]}, "input[1]", "2049 tokens"),
        ("/embeddings", {"input": "a", "dimensions": 97}, "dimensions", "96"),
        ("/embeddings", {"input": "a", "encoding_format": "int8"}, "encoding_format", "base64"),
        ("/embeddings", {"input": "a", "normalize": False}, "normalize", "true"),
        ("/rerank", {"documents": ["a"]}, "query", "required"),
        ("/rerank", {"query": "a", "documents": []}, "documents", "from 1"),
        ("/rerank", {"query": "a", "documents": ["a"]}, None, "no reranker"),
        ("/completions", {"prompt": "a"}, None, "/v1/embeddings"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_requests_are_named(server, path, body, param, words):
    with pytest.raises(openai.BadRequestError) as caught:
        openai_client(server).post(path, body=body, cast_to=str)
    assert caught.value.param == param and words in caught.value.body["message"]


@pytest.mark.parametrize(
    ("name", "contents", "words"),
    [
        ("1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "max_tokens"),
        ("modules.json", [{"type": "sentence_transformers.models.Dense"}], "Dense"),
    ],
)
def test_what_would_change_the_vectors_is_refused(
    plimsoll, last_token, tmp_path, name, contents, words
):
    folder = shutil.copytree(last_token, tmp_path / "model")
    (folder / name).write_text(json.dumps(contents))
    with (
        Server(plimsoll, folder, *split_flags("1")) as server,
        pytest.raises(openai.BadRequestError, match=words),
    ):
        embed(server.await_ready(), "a")


def as_reranker_gguf(causal, answers):
    """As llama.cpp converts one: of the output head, only the rows for yes and no are kept."""
    whole = gguf.GGUFReader(to_gguf(causal, causal.parent / "whole.gguf"))
    writer = gguf.GGUFWriter(causal.parent / "reranker.gguf", "qwen3")
    for name, field in whole.fields.items():
        if not name.startswith("GGUF.") and name != "general.architecture":
            writer.add_key_value(name, field.contents(), *field.types)
    writer.add_pooling_type(gguf.PoolingType.RANK)
    for tensor in whole.tensors:
        if tensor.name == "output.weight":
            writer.add_tensor("cls.output.weight", tensor.data[answers])
        else:
            writer.add_tensor(tensor.name, tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return causal.parent / "reranker.gguf"


@pytest.mark.parametrize("is_gguf", [False, True])
def test_scores_are_the_chance_of_yes_against_no(plimsoll, causal, is_gguf):
    answers = ids_of(causal, "yes") + ids_of(causal, "no")
    documents = TEXTS[:3]
    expected = []
    for document in documents:
        prompt = ids_of(causal, f"{OPENING}<Query>: a fox\n<Document>: {document}{CLOSING}")
        logits = torch.tensor(reference_logits(causal, prompt)[-1, answers])
        expected.append(float(logits.softmax(0)[0]))
    model = as_reranker_gguf(causal, answers) if is_gguf else causal
    body = {"query": "a fox", "documents": [documents[0], {"text": documents[1]}, documents[2]]}
    with Server(plimsoll, model, *split_flags("1,2")) as server:
        body |= {"top_n": 2, "return_documents": True}
        reply = openai_client(server.await_ready()).post("/rerank", body=body, cast_to=object)
        request = inference.RerankRequest(query="a fox", documents=documents)
        scores = inference_stub(server).Rerank(request, metadata=METADATA).scores
    np.testing.assert_allclose(scores, expected, rtol=5e-3)
    best = np.argsort(expected)[::-1][:2]
    assert reply["results"] == [
        {
            "index": i,
            "relevance_score": pytest.approx(scores[i]),
            "document": {"text": documents[i]},
        }
        for i in best
    ]
