"""Token ids against `tokenizers`, `sentencepiece` and llama.cpp's vocabulary suite."""

import base64
import io
import json
import random
import subprocess
import unicodedata

import gguf
import pytest
import sentencepiece
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer, GemmaTokenizer

WORDS = """
    the The HELLO camelCase 's 'S 'll 'RE n't 'ſ 3 42 1234567 3.14 ²½ ٣٤ ... ?! -> a/b $+^
    é e\u0301 a\u0323\u0307 q\u0307\u0323 \u212b ǅ 한글 \u1112\u1161\u11ab
    你好 カタカナ ไทย नमस्ते 🦙 👩\u200d👩\u200d👧
    ▁ <s> </s> <|im_end|> <|im_ <think> <mask> <0x41>
"""
FRAGMENTS = [
    *WORDS.split(),
    *[" ", " ", " ", "  ", "     ", "\n", "\n\n", "\r\n", "\t", " \n ", "\0", "\x1c", "\x7f"],
    *["\x85", "\xa0", "\u180e", "\u2003", "\u2028", "\u3000", "\ufeff"],
]


def random_character(rng):
    """From Unicode 3.2, because the libraries on the two sides follow different later versions."""
    while True:
        character = chr(rng.randrange(rng.choice([0x80, 0x800, 0x3400, 0x30000])))
        if unicodedata.ucd_3_2_0.category(character) not in ("Cn", "Cs"):
            return character


def random_texts(seed, count):
    rng = random.Random(seed)
    return [
        "".join(
            rng.choice(FRAGMENTS) if rng.random() < 0.8 else random_character(rng)
            for _ in range(rng.randrange(24))
        )
        for _ in range(count)
    ]


CORPUS = random_texts(seed=1, count=1500)
TEXTS = random_texts(seed=2, count=1000)


def encode(ask, model, texts, add_special=True, parse_special=True):
    options = {"add_special": add_special, "parse_special": parse_special}
    return ask([{"text": text, **options} for text in texts], model)


def assert_ids(answers, texts, reference):
    for text, answer in zip(texts, answers, strict=True):
        assert answer.get("ids", answer) == reference(text), ascii(text)


def assert_agrees(ask, model, tokenizer):
    def with_one_bos(text):
        ids, own = (tokenizer.encode(text, add_special_tokens=add).ids for add in (True, False))
        is_doubled = text.startswith("<s>") and ids == own[:1] + own
        return own if is_doubled else ids

    assert_ids(encode(ask, model, TEXTS), TEXTS, with_one_bos)
    tokenizer.encode_special_tokens = True
    assert_ids(
        encode(ask, model, TEXTS, add_special=False, parse_special=False),
        TEXTS,
        lambda text: tokenizer.encode(text, add_special_tokens=False).ids,
    )
    tokenizer.encode_special_tokens = False


def split(*patterns):
    return [pre.Split(Regex(pattern), "isolated") for pattern in patterns]


BYTES = pre.ByteLevel(add_prefix_space=False, use_regex=False)
GPT2 = pre.ByteLevel(add_prefix_space=False)
APOSTROPHE = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = rf"{APOSTROPHE}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}"


def cased_words(suffix, digits):
    words = f"{LEAD}{UPPER}*{LOWER}+{suffix}|{LEAD}{UPPER}+{LOWER}*{suffix}"
    return rf"{words}|\p{{N}}{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}"


QWEN35 = (
    rf"{APOSTROPHE}|{LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{SPACES}"
)
GPT4O = cased_words(f"{APOSTROPHE}?", "{1,3}")
KIMI = r"[\p{Han}]+|" + GPT4O.replace(r"\p{M}]", r"\p{M}&&[^\p{Han}]]").replace("/]", "]")
DEEPSEEK3 = [
    r"\p{N}{1,3}",
    "[一-龥぀-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    rf"| ?[\p{{P}}\p{{S}}]+[\r\n]*|{SPACES}",
]

# By the name that a GGUF gives each.
NAMED = {
    "gpt-2": {"steps": [GPT2]},
    "smollm": {"steps": [pre.Digits(individual_digits=True), GPT2]},
    "llama-bpe": {"steps": [*split(LLAMA3), BYTES], "whole_words": True, "bos": True},
    "glm4": {"steps": [*split(LLAMA3), BYTES], "whole_words": True},
    "qwen2": {"steps": [*split(LLAMA3.replace("{1,3}", "")), BYTES], "nfc": True},
    "qwen35": {"steps": [*split(QWEN35), BYTES], "nfc": True},
    "dbrx": {"steps": [pre.Split(Regex(LLAMA3), "removed", invert=True), BYTES]},  # And Phi-4.
    "tekken": {"steps": [*split(cased_words("", "")), BYTES], "whole_words": True, "bos": True},
    "gpt-4o": {"steps": [pre.Split(Regex(GPT4O), "removed", invert=True), BYTES]},
    "deepseek-v3": {"steps": [*split(*DEEPSEEK3), BYTES]},
    "kimi-k2": {"steps": [*split(KIMI), BYTES]},
}
ALIASES = {
    "gpt-2": ["phi-2", "olmo", "mpt", "mellum", "roberta-bpe"],
    "smollm": ["starcoder", "command-r"],
    "llama-bpe": ["llama3", "llama-v3", "falcon3"],
    "qwen2": ["deepseek-r1-qwen"],
    "gpt-4o": ["llama4"],
}
UNNAMED = {
    "prefix-space": {"steps": [pre.ByteLevel(add_prefix_space=True)]},
    "split-after-bytes": {"steps": [pre.Punctuation("contiguous"), GPT2, pre.Digits()]},
}


def add_bos(tokenizer):
    bos = ("<s>", tokenizer.token_to_id("<s>"))
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[bos])


def train(tokenizer, **options):
    trainer = trainers.BpeTrainer(vocab_size=1500, show_progress=False, **options)
    tokenizer.train_from_iterator((text.replace("<", "") for text in CORPUS), trainer)
    return json.loads(tokenizer.to_str())


def byte_level(steps, whole_words=False, bos=False, nfc=False):
    # Trained across word boundaries, so that a wrong split changes the ids.
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = BYTES
    model = train(learner, initial_alphabet=pre.ByteLevel.alphabet())["model"]
    # With some merges missing, only `whole_words` reaches their tokens.
    merges = [tuple(merge) for rank, merge in enumerate(model["merges"]) if rank % 20 != 19]
    tokenizer = Tokenizer(models.BPE(model["vocab"], merges, ignore_merges=whole_words))
    tokenizer.pre_tokenizer = pre.Sequence(steps)
    if nfc:
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_special_tokens(["<s>", "<|im_end|>"])
    tokenizer.add_tokens([AddedToken("<think>", normalized=False)])
    if bos:
        add_bos(tokenizer)
    return tokenizer


def save_folder(tokenizer, folder):
    (folder / "config.json").write_text("{}")
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def save_gguf(path, architecture="llama", **fields):
    writer = gguf.GGUFWriter(path, architecture)
    for name, value in fields.items():
        getattr(writer, f"add_{name}")(value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("name", NAMED | UNNAMED)
def test_byte_level_agrees_with_tokenizers_from_both_formats(ask, tmp_path, name):
    tokenizer = byte_level(**(NAMED | UNNAMED)[name])
    assert_agrees(ask, save_folder(tokenizer, tmp_path), tokenizer)
    for alias in [name, *ALIASES.get(name, [])] if name in NAMED else []:
        tokens = [tokenizer.id_to_token(id) for id in range(tokenizer.get_vocab_size())]
        kinds = gguf.TokenType
        path = save_gguf(
            tmp_path / "vocabulary.gguf",
            tokenizer_model="gpt2",
            tokenizer_pre=alias,
            token_list=tokens,
            token_types=[kinds.NORMAL] * (len(tokens) - 3)
            + [kinds.CONTROL, kinds.CONTROL, kinds.USER_DEFINED],
            token_merges=[" ".join(m) for m in json.loads(tokenizer.to_str())["model"]["merges"]],
            bos_token_id=tokenizer.token_to_id("<s>"),
        )
        assert_agrees(ask, path, tokenizer)


def test_kimis_ranks_are_read_in_place_of_tokenizer_json(ask, tmp_path):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre.Sequence(NAMED["kimi-k2"]["steps"])
    vocab = train(tokenizer, initial_alphabet=pre.ByteLevel.alphabet())["model"]["vocab"]
    byte_of = {spelling: byte for byte, spelling in gguf.vocab.bytes_to_unicode().items()}
    tokens = {rank: base64.b64encode(bytes(map(byte_of.get, word))) for word, rank in vocab.items()}
    (tmp_path / "tiktoken.model").write_bytes(
        b"".join(b"%s %d\n" % (t, r) for r, t in tokens.items())
    )
    (tmp_path / "config.json").write_text("{}")
    texts = [text.replace("<", "") for text in CORPUS[:40]]
    expected = [tokenizer.encode(text).ids for text in texts]
    assert [answer["ids"] for answer in encode(ask, tmp_path, texts)] == expected


def assert_llama_cpp_agrees(ask, llama_cpp, path, text):
    command = [llama_cpp / "llama-tokenize", "-m", path, "--ids", "--stdin", "--log-disable"]
    expected = json.loads(subprocess.check_output([*command, "--no-escape"], input=text.encode()))
    assert encode(ask, path, [text])[0]["ids"] == expected


MARK_SPACES = normalizers.Replace(" ", "▁")
SENTENCEPIECE_STYLES = {
    "llama-2": (normalizers.Sequence([normalizers.Prepend("▁"), MARK_SPACES]), None, True),
    "mistral": (None, pre.Metaspace(prepend_scheme="first", split=False), True),
    "gemma": (MARK_SPACES, pre.Split(" ", "merged_with_previous"), True),
    "no-byte-fallback": (None, pre.Metaspace(prepend_scheme="always", split=True), False),
}


@pytest.mark.parametrize("style", SENTENCEPIECE_STYLES)
def test_sentencepiece_folder_agrees_with_tokenizers(ask, tmp_path, style):
    normalizer, pre_tokenizer, byte_fallback = SENTENCEPIECE_STYLES[style]
    learner = Tokenizer(models.BPE())
    learner.normalizer = MARK_SPACES
    reserved = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    model = train(learner, limit_alphabet=200, special_tokens=reserved)["model"]
    merges = [tuple(merge) for merge in model["merges"]]
    tokenizer = Tokenizer(
        models.BPE(
            model["vocab"], merges, unk_token="<unk>", fuse_unk=True, byte_fallback=byte_fallback
        )
    )
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.add_special_tokens(
        ["<unk>", "<s>", AddedToken("</s>", rstrip=True), AddedToken("<mask>", lstrip=True)]
    )
    add_bos(tokenizer)
    assert_agrees(ask, save_folder(tokenizer, tmp_path), tokenizer)


def train_sentencepiece(**options):
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=proto,
        model_type="bpe",
        vocab_size=2500,
        character_coverage=0.98,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())


def save_sentencepiece_gguf(path, reference, architecture="llama", user_defined=(), **fields):
    def kind(id):
        kinds = gguf.TokenType
        if reference.is_unknown(id) or reference.is_control(id):
            return kinds.CONTROL if reference.is_control(id) else kinds.UNKNOWN
        if reference.id_to_piece(id) in user_defined:
            return kinds.USER_DEFINED
        return kinds.BYTE if reference.is_byte(id) else kinds.NORMAL

    ids = range(reference.vocab_size())
    return save_gguf(
        path,
        architecture,
        tokenizer_model="llama",
        # llama.cpp's converter spells a user-defined token with plain spaces.
        token_list=[
            piece.replace("▁", " ") if piece in user_defined else piece
            for piece in map(reference.id_to_piece, ids)
        ],
        token_scores=[reference.get_score(id) for id in ids],
        token_types=[kind(id) for id in ids],
        **fields,
    )


def test_sentencepiece_gguf_agrees_with_sentencepiece(ask, tmp_path):
    reference = train_sentencepiece()
    path = save_sentencepiece_gguf(tmp_path / "vocabulary.gguf", reference)
    answers = encode(ask, path, TEXTS, parse_special=False)
    assert_ids(answers, TEXTS, lambda text: reference.encode(text, add_bos=True))
    for text, answer in zip(TEXTS, answers, strict=True):
        expected = f"<s> {text}".replace("▁", " ") if text else "<s>"
        assert bytes.fromhex(answer["pieces_hex"]).decode() == expected


def end_tokens(ask, model):
    conversation = {"messages": [{"role": "user", "content": "a"}]}
    return ask([{"conversation": conversation}], model)[0]["end_tokens"]


def test_gemma_gguf_agrees_with_sentencepiece(ask, tmp_path):
    """No space goes in front, and runs of white space and the turn markers are user-defined."""
    symbols = ["<start_of_turn>", "<end_of_turn>", "<think>", "\n", "\n\n", "▁▁", "▁▁▁"]
    reference = train_sentencepiece(add_dummy_prefix=False, user_defined_symbols=symbols)
    path = save_sentencepiece_gguf(
        tmp_path / "vocabulary.gguf",
        reference,
        "gemma3",
        symbols,
        add_space_prefix=False,
        chat_template="a",
    )
    texts = ["<start_of_turn>user\nthe  HELLO<end_of_turn>\n"]
    texts += [text for text in TEXTS if not any(mark in text for mark in ("▁", "<s>", "</s>"))]
    assert_ids(encode(ask, path, texts), texts, lambda text: reference.encode(text, add_bos=True))
    assert end_tokens(ask, path) == [reference.eos_id(), reference.piece_to_id("<end_of_turn>")]


def test_phi3_gguf_agrees_with_llama_cpp(ask, llama_cpp, tmp_path):
    """Its turn markers swallow the white space after them."""
    markers = ["<|endoftext|>", "<|user|>", "<|end|>", "<|assistant|>"]
    reference = train_sentencepiece(control_symbols=markers)
    path = save_sentencepiece_gguf(
        tmp_path / "vocabulary.gguf",
        reference,
        "phi3",
        name="Phi3",
        eos_token_id=reference.piece_to_id(markers[0]),
        chat_template="a",
    )
    text = "<|user|>\nthe  HELLO <|end|>\n<|assistant|>\n 42<|endoftext|>\n你好</s> a"
    assert_llama_cpp_agrees(ask, llama_cpp, path, text)
    assert end_tokens(ask, path) == reference.piece_to_id(["</s>", "<|endoftext|>", "<|end|>"])


GEMMA4_SPECIAL = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "<|turn>", "<turn|>"]
# Special to `transformers`, and user-defined in a GGUF.
GEMMA4_VISIBLE = ["<|channel>", "<channel|>", "<|tool_call>", "<|tool_response>", '<|"|>']
GEMMA4_TEXTS = ['<|turn>model\n\n<|channel>thought <channel|> <|"|>a<|"|><turn|>\n', *TEXTS]


@pytest.fixture(scope="module")
def gemma4():
    """As in the real one, no merge joins a line end to anything else."""
    learner = Tokenizer(models.BPE())
    # llama.cpp reads a token only up to a zero byte.
    learner.normalizer = normalizers.Sequence([MARK_SPACES, normalizers.Replace("\0", "")])
    learner.pre_tokenizer = split(r"\n+")[0]
    reserved = [*GEMMA4_SPECIAL, *GEMMA4_VISIBLE, *(f"<0x{byte:02X}>" for byte in range(256))]
    model = train(learner, limit_alphabet=200, special_tokens=reserved)["model"]
    return GemmaTokenizer(
        model["vocab"],
        [tuple(merge) for merge in model["merges"]],
        extra_special_tokens=GEMMA4_SPECIAL[5:] + GEMMA4_VISIBLE,
    )


def save_gemma4_gguf(path, tokenizer, **fields):
    def kind(token):
        kinds = gguf.TokenType
        if token in GEMMA4_SPECIAL + GEMMA4_VISIBLE:
            return kinds.CONTROL if token in GEMMA4_SPECIAL else kinds.USER_DEFINED
        return kinds.BYTE if token.startswith("<0x") else kinds.NORMAL

    tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    return save_gguf(
        path,
        token_list=tokens,
        token_types=[kind(token) for token in tokens],
        token_merges=[" ".join(merge) for merge in merges],
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        chat_template="a",
        **{"tokenizer_model": "gemma4", **fields},
    )


def test_gemma4_agrees_with_transformers_from_both_formats(ask, gemma4, tmp_path):
    gemma4.save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text("{}")
    assert_ids(encode(ask, tmp_path, GEMMA4_TEXTS), GEMMA4_TEXTS, gemma4.encode)
    ollama = {"tokenizer_model": "llama", "tokenizer_pre": "gemma4"}
    for fields in [{}, {"add_bos_token": False}, ollama]:
        path = save_gemma4_gguf(tmp_path / "vocabulary.gguf", gemma4, **fields)
        answers = encode(ask, path, GEMMA4_TEXTS)
        assert_ids(answers, GEMMA4_TEXTS, lambda text: [gemma4.bos_token_id, *gemma4.encode(text)])
        assert bytes.fromhex(answers[0]["pieces_hex"]).decode() == "<bos>" + GEMMA4_TEXTS[0]
        assert_ids(
            encode(ask, path, GEMMA4_TEXTS[:1], add_special=False, parse_special=False),
            GEMMA4_TEXTS[:1],
            lambda text: gemma4.encode(text, split_special_tokens=True),
        )
        ends = gemma4.convert_ids_to_tokens(end_tokens(ask, path))
        assert ends == ["<eos>", "<turn|>", "<|tool_response>"]


def test_gemma4_gguf_agrees_with_llama_cpp(ask, llama_cpp, gemma4, tmp_path):
    path = save_gemma4_gguf(tmp_path / "vocabulary.gguf", gemma4)
    assert_llama_cpp_agrees(ask, llama_cpp, path, "<turn|>".join(GEMMA4_TEXTS[:300]))


def test_tokens_added_in_tokenizer_config_agree_with_transformers(ask, tmp_path):
    tokenizer = byte_level(**NAMED["gpt-2"])
    size = tokenizer.get_vocab_size()
    decoder = {
        size: {"content": "<mask>", "special": True, "lstrip": True, "normalized": False},
        size + 1: {"content": "camelCase!", "special": False, "normalized": False},
    }
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "added_tokens_decoder": decoder}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    reference = AutoTokenizer.from_pretrained(save_folder(tokenizer, tmp_path))
    texts = ["a <mask>camelCase!", *TEXTS[:200]]
    assert reference.encode(texts[0])[-2:] == [size, size + 1]
    assert_ids(encode(ask, tmp_path, texts), texts, reference.encode)


def test_smollm_agrees_with_tokenizers(ask, smollm):
    assert_agrees(ask, smollm, Tokenizer.from_file(str(smollm / "tokenizer.json")))


def test_long_runs_agree_and_spell_the_text_again(ask, tmp_path):
    tokenizer = byte_level(**NAMED["tekken"])
    texts = [unit * 30_000 + "x" for unit in ["the", "A", " ", "\n", "你", "7", "\u0301", "<|im_"]]
    answers = encode(ask, save_folder(tokenizer, tmp_path), texts, add_special=False)
    for text, answer in zip(texts, answers, strict=True):
        agrees = answer["ids"] == tokenizer.encode(text, add_special_tokens=False).ids
        assert agrees and bytes.fromhex(answer["pieces_hex"]).decode() == text, ascii(text[:9])


def test_llama_cpp_vocabulary_suite(ask, outside_data):
    inputs = sorted((outside_data / "tokenizers").glob("*.gguf.inp"))
    assert inputs
    for path in inputs:
        texts = path.read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
        lines = path.with_suffix(".out").read_text().splitlines()
        answers = encode(ask, path.with_suffix(""), texts, add_special=False, parse_special=False)
        for text, line, answer in zip(texts, lines, answers, strict=True):
            assert answer.get("ids", answer) == [int(id) for id in line.split()], (path.name, text)


@pytest.mark.parametrize(
    ("part", "value", "name"),
    [
        ("pre_tokenizer", pre.Whitespace(), '"Whitespace"'),
        ("pre_tokenizer", pre.Split("-", "merged_with_next"), "MergedWithNext"),
        ("normalizer", normalizers.Lowercase(), '"Lowercase"'),
        ("model", models.WordPiece({"a": 0}, unk_token="a"), '"WordPiece"'),
    ],
)
def test_unsupported_part_is_refused_by_name(ask, tmp_path, part, value, name):
    tokenizer = Tokenizer(models.BPE({"a": 0}, []))
    setattr(tokenizer, part, value)
    assert name in encode(ask, save_folder(tokenizer, tmp_path), ["a"])[0]["error"]


@pytest.mark.parametrize(
    ("name", "contents", "phrase"),
    [
        ("tokenizer.json", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("tokenizer.json", "", "is empty"),
        ("tokenizer_config.json", "<!DOCTYPE html><style>p {}</style>", "a web page"),
    ],
)
def test_a_file_that_did_not_download_names_the_cause(ask, tmp_path, name, contents, phrase):
    save_folder(Tokenizer(models.BPE({"a": 0}, [])), tmp_path)
    (tmp_path / name).write_text(contents)
    error = encode(ask, tmp_path, ["a"])[0]["error"]
    assert name in error and phrase in error
