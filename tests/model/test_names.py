"""Models as publishers cut and name them, and as Ollama stores them."""

import shutil
import subprocess

import pytest
from support.ollama import add_model, rewrite_gguf

LIBRARY = "registry.ollama.ai/library"


@pytest.fixture
def store(tool, tmp_path):
    tool.environment["OLLAMA_MODELS"] = str(tmp_path / "store")
    return tmp_path / "store"


def test_ollamas_names(tool, store, llama_gguf):
    for manifest in [f"{LIBRARY}/m/latest", f"{LIBRARY}/m/8b-q8_0", "registry.ollama.ai/me/m/v1"]:
        add_model(store, manifest, llama_gguf.read_bytes(), template="{{ .Prompt }}")
    add_model(store, "hf.co/org/repo/Q8_0", llama_gguf.read_bytes())
    tool.environment["HF_HUB_OFFLINE"] = "1"
    for name, listed in {
        "m": "m:latest",
        "M:8B-Q8_0": "m:8b-q8_0",
        f"{LIBRARY}/m": "m:latest",
        "me/m:v1": "me/m:v1",
        "hf.co/org/repo:q8_0": "hf.co/org/repo:Q8_0",
    }.items():
        model = tool("open", name)
        assert model["name"] == listed
        assert model["fingerprint"] == tool("open", model["source"])["fingerprint"]
    tool.refuses("open", "m:70b", "NOT_FOUND", "Ollama has", "m:8b-q8_0, m:latest, me/m:v1")


def test_the_users_own_store_needs_no_variable(tool, tmp_path, llama_gguf):
    add_model(tmp_path / ".ollama" / "models", f"{LIBRARY}/m/latest", llama_gguf.read_bytes())
    tool.environment["HOME"] = str(tmp_path)
    assert tool("open", "m")["name"] == "m:latest"


def test_an_ollama_model_that_cannot_be_run_says_why(tool, store, llama_gguf):
    tool.refuses("open", "m:1b", "NOT_FOUND", "ollama pull")
    add_model(store, f"{LIBRARY}/m/tuned", llama_gguf.read_bytes(), adapter="GGUF")
    tool.refuses("open", "m:tuned", "INVALID_ARGUMENT", "LoRA")
    add_model(store, f"{LIBRARY}/m/cloud", None)
    tool.refuses("open", "m:cloud", "UNIMPLEMENTED", "cloud")
    add_model(store, f"{LIBRARY}/m/latest", llama_gguf.read_bytes())
    shutil.rmtree(store / "blobs")
    tool.refuses("open", "m", "NOT_FOUND", "`ollama pull` it again")
    (store / "manifests" / LIBRARY / "m" / "latest").write_text('{"layers": [1]}')
    tool.refuses("open", "m", "INVALID_ARGUMENT", "malformed")


@pytest.mark.parametrize(
    "names",
    [
        ["m.gguf.part1of2", "m.gguf.part2of2"],
        ["m.gguf-split-a", "m.gguf-split-b"],
        ["m.gguf.aa", "m.gguf.ab"],
        ["m.gguf.001", "m.gguf.002"],
        ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"],
    ],
)
def test_pieces_of_a_file_get_the_command_that_joins_them(tool, tmp_path, llama_gguf, names):
    data = llama_gguf.read_bytes()
    folder = tmp_path / "it's here"
    folder.mkdir()
    (folder / names[0]).write_bytes(data[:200_000])
    (folder / names[1]).write_bytes(data[200_000:])
    for source in [folder, *(folder / name for name in names)]:
        tool.refuses("open", source, "INVALID_ARGUMENT", "cat ")
    subprocess.run(tool.log[tool.log.index("cat ") :], shell=True, cwd=folder, check=True)
    assert (folder / "m.gguf").read_bytes() == data


@pytest.mark.parametrize("name", ["m.gguf.1", "m.gguf.bak", "m (1).GGUF", "best-1-of-5.gguf"])
def test_a_whole_file_opens_under_any_name(tool, tmp_path, llama_gguf, name):
    assert tool("open", shutil.copy(llama_gguf, tmp_path / name))["files"] == 1


@pytest.mark.parametrize("pattern", ["m-{}-of-3.gguf", "m.{:03}-of-003.gguf"])
def test_parts_may_be_numbered_in_any_width(tool, tmp_path, gguf_parts, pattern):
    for number, part in enumerate(gguf_parts, start=1):
        shutil.copy(part, tmp_path / pattern.format(number))
    assert tool("open", tmp_path)["files"] == 3


def test_a_folder_names_the_models_below_it(tool, tmp_path, llama_gguf):
    (tmp_path / "Q8_0").mkdir()
    shutil.copy(llama_gguf, tmp_path / "Q8_0" / "m.gguf")
    tool.refuses("open", tmp_path, "NOT_FOUND", "name one below it: Q8_0/m.gguf")


def test_what_is_published_beside_a_model_is_told_apart(tool, tmp_path, llama_gguf):
    shutil.copy(llama_gguf, tmp_path / "m.gguf")
    rewrite_gguf(llama_gguf, tmp_path / "mtp-m.gguf", {"general.type": "imatrix"})
    assert tool("open", tmp_path)["source"].endswith("/m.gguf")
    tool.refuses("open", tmp_path / "mtp-m.gguf", "UNIMPLEMENTED", "importance matrix")
