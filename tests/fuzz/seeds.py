"""Valid inputs for each fuzzer to start from. Each fuzzer's source gives its input's layout."""

import itertools
import json
import os
import re
import struct
import tempfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import gguf
import tokenizers
from tokenizers import normalizers, pre_tokenizers, processors, trainers

ROOT = Path(__file__).resolve().parents[2]
TEXT = "<s>It's 1234 °C in Tromsø,\r\n  the 🦙 said </s> then the other"


def joined(*parts: Any) -> bytes:
    """Texts as they are and anything else as JSON, with zero bytes between."""
    return "\0".join(part if isinstance(part, str) else json.dumps(part) for part in parts).encode()


def templates() -> Iterator[bytes]:
    texts = (ROOT / "tests/text/snippets.jinja").read_text().split("\n----\n")
    if outside := os.environ.get("PLIMSOLL_TEST_DATA"):
        texts += [path.read_text() for path in Path(outside).glob("chat-templates/*.jinja")]
    arguments = {
        "text": "héllo wörld 🦙",
        "data": {"n": 3, "f": 2.0, "s": 'é"\n', "list": [True, None, []], "huge": 2**64 - 1},
        "people": [{"name": "Cy", "age": 30, "pet": {"kind": "cat"}}, {"name": "al", "age": 20}],
    }
    return (joined(text, arguments, "And now?") for text in texts)


def replies() -> Iterator[bytes]:
    call = '{"name": "f", "arguments": {"a": "é\\n", "b": [1.5, null]}}'
    xml = "<function=f>\n<parameter=a>\nx\n</parameter>\n<parameter=b>[1]</parameter></function>"
    by_format = [
        "\x0eHm\x0f Yes",
        f"\x0eHm\x0fOn it.\n\x10\n{call}\n\x11",
        f"\x14{call}",
        f'\x12[{call}]\x12f\x13{{"a": "x"}}',
        f"\x10{xml}\x11",
        "\x15thought\nHm\x16\x17call:f{a:\x19x\x19,b:[1.5,{c:null,d:'y'}]}\x18",
        '\x1banalysis\x1dHm\x1e\x1aassistant\x1bcommentary to=functions.f \x1cjson\x1d{"a": "x"}',
        "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>Yes",
    ]
    deepseek = "<\uff5ctool▁call▁begin\uff5c>{}<\uff5ctool▁call▁end\uff5c>"
    starting_with_name = [
        "\x10f\n<arg_key>a</arg_key>\n<arg_value>x</arg_value>\n\x11",
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>"
        '{"a": "x"}<|tool_call_end|><|tool_calls_section_end|>',
        deepseek.format('f<\uff5ctool▁sep\uff5c>{"a": "x"}'),
        deepseek.format('function<\uff5ctool▁sep\uff5c>f\n```json\n{"a": "x"}\n```'),
    ]
    for index, reply in [*enumerate(by_format), *enumerate(starting_with_name, 64)]:
        for options, stop in [(0, ""), (8, "x"), (16, ""), (32, "<|other|>")]:
            yield bytes([index + options]) + joined(stop, reply)


def cluster_files() -> Iterator[bytes]:
    return (path.read_bytes() for path in ROOT.glob("examples/clusters/*.yaml"))


def tokenizer_folders() -> Iterator[bytes]:
    words = pre_tokenizers.Split(tokenizers.Regex(r" ?\p{L}+|\p{N}{1,3}|\s+(?!\S)"), "isolated")
    mark = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    spelled = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    pieces = [pre_tokenizers.Digits(True), pre_tokenizers.Punctuation("contiguous"), spelled]
    styles = [
        (None, pre_tokenizers.ByteLevel()),
        (normalizers.NFC(), pre_tokenizers.Sequence([words, spelled])),
        (None, pre_tokenizers.Sequence(pieces)),
        (mark, None),
        (None, pre_tokenizers.Metaspace(prepend_scheme="first")),
    ]
    settings = {
        "bos_token": "<s>",
        "eos_token": {"content": "</s>"},
        "add_bos_token": True,
        "added_tokens_decoder": {"1": {"content": "</s>", "special": True, "lstrip": True}},
        "chat_template": [{"name": "default", "template": "{{ messages }}"}],
    }
    for normalizer, pre_tokenizer in styles:
        model = tokenizers.models.BPE(unk_token="<unk>", byte_fallback=pre_tokenizer is None)
        tokenizer = tokenizers.Tokenizer(model)
        tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
        special = ["<s>", "</s>", "<unk>", "<0x0A>"]
        trainer = trainers.BpeTrainer(vocab_size=50, special_tokens=special, show_progress=False)
        tokenizer.train_from_iterator([TEXT], trainer)
        tokenizer.post_processor = processors.TemplateProcessing(
            single="<s> $A", special_tokens=[("<s>", 0)]
        )
        yield joined(TEXT, tokenizer.to_str())
        yield joined(TEXT, tokenizer.to_str(), settings, {"eos_token_id": [1], "top_p": 0.9})


def agent_bodies() -> Iterator[dict[str, Any]]:
    """For /v1/responses, /v1/messages, the tokenizer's routes, and other servers' spellings."""
    schema = {"type": "object", "properties": {"x": {"type": "integer"}}}
    function = {"type": "function", "name": "g", "parameters": schema, "strict": True}
    custom = {"type": "custom", "name": "f", "format": {"type": "grammar", "definition": "a"}}
    space = {"type": "namespace", "name": "n", "description": "All", "tools": [function]}
    responses = {
        "instructions": TEXT,
        "input": [
            {"role": "developer", "content": [{"type": "input_text", "text": "Hi"}]},
            {"type": "additional_tools", "tools": [function]},
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]},
            {"type": "function_call", "call_id": "a", "namespace": "n", "name": "g"},
            {"type": "custom_tool_call", "call_id": "b", "name": "f", "input": "x"},
            {"type": "function_call_output", "call_id": "a", "output": [{"type": "input_image"}]},
        ],
        "tools": [custom, space, {"type": "web_search"}],
        "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [custom]},
        "text": {"format": {"type": "json_schema", "name": "a", "schema": schema}},
        "reasoning": {"effort": "low"},
    }
    text = {"type": "text", "text": "x-anthropic-billing-header: a\nb"}
    use = {"type": "tool_use", "id": "a", "name": "f", "input": {"x": 1}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [text], "is_error": True}
    messages = {
        "system": [text],
        "messages": [
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm"}, use]},
            {"role": "user", "content": [result, text]},
            {"role": "assistant", "content": "So"},
        ],
        "tools": [{"name": "f", "input_schema": schema}],
        "tool_choice": {"type": "tool", "name": "f", "disable_parallel_tool_use": True},
        "thinking": {"type": "enabled", "budget_tokens": 9},
        "output_config": {"effort": "high", "format": {"type": "json_schema", "schema": schema}},
        "stop_sequences": ["a"],
    }
    for stream in [False, True]:
        yield responses | {"stream": stream}
        yield messages | {"stream": stream}
    yield {"content": "aa", "with_pieces": True, "return_token_strs": True, "tokens": [0, 0]}
    yield {"prompt": "a", "suffix": "b", "repeat_penalty": 1.1, "n_predict": 2, "do_sample": False}
    yield {"messages": [{"role": "assistant", "content": "a", "prefix": True}], "think": "low"}


def requests() -> Iterator[bytes]:
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": '{"x": 1}'}}
    bodies: list[dict[str, Any]] = [
        {"prompt": "Hi", "max_tokens": 5, "echo": True, "logprobs": 2, "stop": ["a"], "seed": -1},
        {"input": ["a", [1]], "dimensions": 1, "encoding_format": "base64"},
        {"query": "a", "documents": ["b", {"text": "c"}], "top_n": 1, "return_documents": True},
        {"prompt": "a", "structured_outputs": {"choice": ["a"]}, "stop_token_ids": [1]},
        {
            "messages": [{"role": "user", "content": "a"}],
            "response_format": {"type": "json_schema", "json_schema": {"schema": {}}},
            "tool_choice": {"type": "function", "function": {"name": "f"}},
            "reasoning_budget": 5,
        },
        {"prompt": [[1, 2], [3]], "n": 2, "logit_bias": {"7": -1.5}, "top_p": 0.5, "top_k": 4},
        {
            "messages": [{"role": "user", "content": [{"type": "text", "text": TEXT}]}],
            "stream": True,
            "stream_options": {"include_usage": True},
            "chat_template_kwargs": {"enable_thinking": False},
            "response_format": {"type": "text"},
        },
        {
            "messages": [
                {"role": "assistant", "content": None, "tool_calls": [call]},
                {"role": "tool", "tool_call_id": "a", "content": "2"},
            ],
            "tools": [{"type": "function", "function": {"name": "f", "parameters": {}}}],
            "tool_choice": "auto",
            "reasoning_effort": "none",
        },
    ]
    head = b"POST /v1/completions?a=b HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
    for body in map(joined, bodies):
        yield body
        yield head + b"Content-Length: %d\r\n\r\n%bHEAD / HTTP/1.0\r\n\r\n" % (len(body), body)
        yield head + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
    yield from map(joined, agent_bodies())
    yield b"POST /v1/messages HTTP/1.1\r\nX-Api-Key: a\r\nContent-Length: 2\r\n\r\n{}"
    yield (
        b"OPTIONS /v1/models/a%20 HTTP/1.1\r\nHost: [::1]:1\r\nOrigin: http://page\r\n"
        b"Access-Control-Request-Headers: x\r\n\r\nGET /v1/models HTTP/1.1\r\nHost: a.b\r\n\r\n"
    )
    # A ChatRequest with a message, a tool and a stop string; a GenerateRequest with token ids.
    chat = b'\n\n\n\x04user\x12\x02Hi\x1a\x0c\n\x01f\x1a\x07{"a":1}\x12\x03Z\x01a'
    for message in [chat, zlib.compress(chat), b"\x12\x04\n\x02\x01\x02"]:
        yield b"\0" + message


def constraints() -> Iterator[bytes]:
    from support.random_schemas import PATTERNS, random_schema

    for seed, kind in zip(range(40), itertools.cycle([0, 0, 0, 0, 3, 4, 5, 6, 7, 8])):
        yield bytes([kind]) + joined(random_schema(seed))
    for regex in [*PATTERNS, r"(?<n>\x41|\u{1F600}.*?){2,}[^\W\d]+"]:
        yield b"\1" + regex.encode()
    yield b'\2root ::= item ("," item){0,4}\nitem ::= [a-c]+ | "(" root ")"'
    yield b'\2start: "n=" INT*\nINT: /[0-9]/'


def model_folders() -> Iterator[Path]:
    """A tiny model of each family and each kind of RoPE scaling."""
    from support import models, recent_shapes  # Here, because PyTorch takes seconds to load.

    tiny = models.Shape(layers=1, hidden=64, heads=2, kv_heads=1, ffn=64, vocab=262, experts=3)
    variations: list[dict[str, Any]] = [
        {"rope_scaling": models.LLAMA3_SCALING, "tied": True, "layers": 2},
        {"family": "mistral", "window": 32, "rope_scaling": models.LINEAR_SCALING},
        {"family": "qwen2", "rope_scaling": models.YARN_SCALING},
        {"family": "qwen3"},
        {"family": "phi3", "rope_scaling": models.longrope_scaling(16)},
        {"family": "gemma3_text", "window": 32, "tied": True},
        {"family": "mixtral"},
        {"family": "qwen3_moe"},
    ]
    for variation in variations:
        with tempfile.TemporaryDirectory() as folder:
            yield models.make_model(Path(folder, "hf"), replace(tiny, **variation), dtype="float16")
    for shape in recent_shapes.RECENT.values():
        with tempfile.TemporaryDirectory() as folder:
            small = recent_shapes.tiny(shape)
            if shape.options.get("enable_moe_block"):  # A seed's weights take at most 512 KiB.
                small = recent_shapes.with_options(small, num_experts=3, moe_intermediate_size=32)
            yield models.make_model(Path(folder, "hf"), small, dtype="float16")
    for name in ("glm4.5", "deepseek-v3", "flash-next"):
        with tempfile.TemporaryDirectory() as folder:
            small = replace(recent_shapes.tiny(recent_shapes.LARGE[name]), hidden=32, ffn=32)
            yield models.make_model(Path(folder, "hf"), small, dtype="float16")


def wide_folders(side: int = 256) -> Iterator[Path]:
    """A dense model and a mixture, whose rows hold one block of `side` values."""
    from support import models

    shape = models.Shape(layers=1, hidden=side, heads=side // 128, kv_heads=1, head_dim=128)
    for family in ("llama", "qwen3_moe"):
        with tempfile.TemporaryDirectory() as folder:
            sized = replace(shape, family=family, ffn=side, vocab=262, experts=2, tied=True)
            yield models.make_model(Path(folder, "hf"), sized)


def shrunk(weights: bytes, header_bytes: int) -> bytes:
    """For ExpandWeights. As GPTQ's group indices, the pattern alternates between two groups."""
    count = -(-(len(weights) - header_bytes) // 8)
    return struct.pack("<Hii", count, 0, 1) + weights[:header_bytes]


def gguf_files() -> Iterator[bytes]:
    from support.models import to_gguf
    from support.random_blocks import CODEBOOK_TYPES, with_random_blocks

    for folder, tensor_type in zip(model_folders(), itertools.cycle(["F16", "Q8_0", "Q4_0"])):
        has_experts = "expert" in (folder / "config.json").read_text()
        for stacked in [True, False] if has_experts else [True]:
            path = to_gguf(folder, folder / "model.gguf", tensor_type, stacked=stacked)
            yield shrunk(path.read_bytes(), gguf.GGUFReader(path).data_offset)

    for folder in wide_folders():
        floats = to_gguf(folder, folder / "model.gguf")
        path, _ = with_random_blocks(floats, ["NVFP4", *CODEBOOK_TYPES, "NVFP4", "MXFP4"])
        yield shrunk(path.read_bytes(), gguf.GGUFReader(path).data_offset)

    # A SentencePiece vocabulary with no weights.
    with tempfile.NamedTemporaryFile() as file:
        writer = gguf.GGUFWriter(file.name, "llama")
        writer.add_tokenizer_model("llama")
        writer.add_token_list(["<unk>", "<s>", "<0x0A>", "▁", "a", "b", "ab", "▁ab"])
        writer.add_token_types([2, 3, 6, 1, 1, 1, 1, 1])
        writer.add_token_scores([0.0, 0.0, 0.0, -1.0, -2.0, -3.0, -4.0, -5.0])
        writer.add_bos_token_id(1)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        vocabulary = file.read()
    yield shrunk(vocabulary, len(vocabulary))


def safetensors_seed(folder: Path, *, indexed: bool = False) -> bytes:
    weights = (folder / "model.safetensors").read_bytes()
    header_bytes = 8 + int.from_bytes(weights[:8], "little")
    names = json.loads(weights[8:header_bytes]).keys() - {"__metadata__"}
    index = {"weight_map": dict.fromkeys(sorted(names), "model.safetensors")} if indexed else ""
    config, packing = (
        json.loads(path.read_text()) if path.exists() else ""
        for path in (folder / "config.json", folder / "quantize_config.json")
    )
    return joined(config, index, packing, "") + shrunk(weights, header_bytes)


def safetensors_folders() -> Iterator[bytes]:
    from support.checkpoints import METHODS, quantised
    from support.gptq import Packing, to_gptq

    packings = [
        Packing(desc_act=True),
        Packing(old_style=True),
        Packing(64, False, False, "gptq_v2"),
        Packing(auto_round=True, down_bits=8),
    ]
    for folder, packing in zip(model_folders(), itertools.cycle(packings)):
        yield safetensors_seed(folder, indexed=packing.old_style)
        # The tests' packer cannot take the narrow matrices and the stacks of these.
        if not re.search(
            "qwen3_5|qwen3_next|qwen4|gemma4|gpt_oss|glm4|deepseek",
            (folder / "config.json").read_text(),
        ):
            yield safetensors_seed(to_gptq(folder, folder.with_name("gptq"), packing))
    by_folder = [[method for method in METHODS if method != "mxfp4"], ["NVFP4", "fp8", "mxfp4"]]
    for folder, methods in zip(wide_folders(128), by_folder, strict=True):
        for method in methods:
            stacked = "mxfp4" in methods and method != "NVFP4"
            yield safetensors_seed(quantised(folder, method, stacked=stacked)[0])


def adapters() -> Iterator[bytes]:
    from support import models, recent_shapes
    from support.adapters import adapt
    from support.converter import adapter_to_gguf

    def shrunk_gguf(path: Path) -> bytes:
        return shrunk(path.read_bytes(), gguf.GGUFReader(path).data_offset)

    llama = models.Shape(layers=1, hidden=64, heads=2, kv_heads=1, ffn=64, vocab=262)
    hybrid = recent_shapes.tiny(recent_shapes.RECENT["qwen3.5"])
    for shape in (llama, replace(llama, family="phi3"), hybrid):
        with tempfile.TemporaryDirectory() as folder:
            base, adapter, _ = adapt(Path(folder), shape, alpha_pattern={"down_proj": 3})
            model = shrunk_gguf(models.to_gguf(base, base / "model.gguf", "F16"))
            weights = (adapter / "adapter_model.safetensors").read_bytes()
            peft = shrunk(weights, 8 + int.from_bytes(weights[:8], "little"))
            settings = json.loads((adapter / "adapter_config.json").read_text())
            yield joined(settings, len(peft), "") + peft + model
            converted = shrunk_gguf(adapter_to_gguf(base, adapter, adapter / "adapter.gguf"))
            yield joined("", len(converted), "") + converted + model
