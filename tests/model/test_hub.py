"""hf: models, against a mock hub. `huggingface_hub` checks the cache."""

import hashlib
import shutil
import ssl
import subprocess
import threading
from dataclasses import replace
from pathlib import Path

import filelock
import huggingface_hub
import pytest
from support.mock_hub import REPOSITORY, MockHub, Reply

MODEL = f"hf:{REPOSITORY}"
FOLDER = "models--org--repo"


@pytest.fixture
def hub(tool, tmp_path):
    hub = MockHub()
    tool.environment |= {"HF_ENDPOINT": hub.url + "/", "HF_HOME": str(tmp_path / "home")}
    yield hub
    hub.close()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home" / "hub"


@pytest.fixture
def weights(hub, llama_gguf):
    """The bytes of the repository's only file."""
    data = llama_gguf.read_bytes()
    hub.publish({"m-Q8_0.gguf": data})
    return data


@pytest.fixture
def blob(cache, weights):
    return cache / FOLDER / "blobs" / hashlib.sha256(weights).hexdigest()


def files_of(paths, prefix=""):
    return {prefix + path.name: path.read_bytes() for path in paths}


def storage_ranges(hub):
    return [request.range for request in hub.requests if request.on_storage]


def on_storage(change):
    return lambda request, reply: change(reply) if request.on_storage else reply


def test_opening_reads_only_headers_and_writes_nothing(tool, hub, cache, sharded_folder):
    commit = hub.publish(files_of(sharded_folder.iterdir()))
    model, local = tool("open", MODEL), tool("read", sharded_folder)
    assert (model["source"], model["name"]) == (f"{MODEL}@{commit}", REPOSITORY)
    assert model["fingerprint"] == local["fingerprint"]
    assert storage_ranges(hub) == ["bytes=0-131071"] * local["files"]
    assert tool("read", MODEL)["tensors"] == local["tensors"]
    assert tool("text", MODEL) == tool("text", sharded_folder)
    assert not cache.exists()


def test_parts_are_read_in_parallel(tool, hub, gguf_parts):
    hub.publish(files_of(gguf_parts, "Q8_0/"))
    later_parts = threading.Barrier(2, timeout=30)

    def meet(request, reply):
        if request.on_storage and "00001-of" not in request.path:
            later_parts.wait()
        return reply

    hub.tamper = meet
    assert tool("open", f"{MODEL}:q8_0")["files"] == 3
    assert not later_parts.broken


def test_huggingface_hub_uses_what_we_fetch(tool, hub, cache, sharded_folder):
    files = files_of(sharded_folder.iterdir())
    hub.publish(files | {"original/weights.safetensors": b"unwanted"})
    progress = tool("fetch", MODEL)
    assert progress == sorted(progress)
    assert progress[-1] == [sum(map(len, files.values()))] * 2
    for name, data in files.items():
        path = huggingface_hub.hf_hub_download(
            REPOSITORY, name, cache_dir=cache, endpoint=hub.url, token=False, local_files_only=True
        )
        assert Path(path).read_bytes() == data
    scan = huggingface_hub.scan_cache_dir(cache)
    assert (scan.warnings, [repo.nb_files for repo in scan.repos]) == ([], [len(files)])


@pytest.mark.parametrize("saved_listing", [True, False])
def test_we_use_what_huggingface_hub_fetched(tool, hub, cache, sharded_folder, saved_listing):
    commit = hub.publish(files_of(sharded_folder.iterdir()))
    huggingface_hub.snapshot_download(REPOSITORY, cache_dir=cache, endpoint=hub.url, token=False)
    if not saved_listing:
        shutil.rmtree(cache / FOLDER / "trees", ignore_errors=True)
    hub.requests.clear()
    assert tool("read", f"{MODEL}@{commit}")["tensors"] == tool("read", sharded_folder)["tensors"]
    assert tool("fetch", MODEL) == []
    assert all(request.path.startswith("/api/") for request in hub.requests)


@pytest.mark.parametrize("kind", ["gguf", "safetensors"])
def test_a_pinned_cached_model_needs_no_request(tool, hub, gguf_parts, sharded_folder, kind):
    gguf = kind == "gguf"
    hub.publish(files_of(gguf_parts, "Q8 0#/") if gguf else files_of(sharded_folder.iterdir()))
    model = tool("read", MODEL)
    tool("fetch", model["source"])
    hub.requests.clear()
    assert tool("read", model["source"]) == model
    assert tool("text", model["source"])
    assert tool("fetch", model["source"]) == []
    tool.environment["HF_HUB_OFFLINE"] = "True"
    assert tool("read", MODEL) == model
    assert hub.requests == []


def test_a_cached_folder_may_have_kimis_ranks_for_a_tokenizer(tool, hub, cache, sharded_folder):
    files = files_of(sharded_folder.iterdir())
    del files["tokenizer.json"]
    commit = hub.publish(files | {"tiktoken.model": b"YQ== 0\n"})
    model = tool("read", MODEL)
    tool("fetch", MODEL)
    tool.environment["HF_HUB_OFFLINE"] = "1"
    assert tool("read", MODEL) == model
    (cache / FOLDER / "snapshots" / commit / "tiktoken.model").resolve().unlink()
    tool.refuses("open", MODEL, "NOT_FOUND", "not in the cache")


def test_offline_mode_without_a_copy(tool, hub, weights):
    tool.environment["HF_HUB_OFFLINE"] = "1"
    tool.refuses("open", MODEL, "NOT_FOUND", "not in the cache", "HF_HUB_OFFLINE")
    assert hub.requests == []


def test_the_cache_stands_in_for_a_hub_that_is_down(tool, hub, weights):
    tool("fetch", MODEL)
    hub.tamper = lambda request, reply: None
    assert tool("read", MODEL)["quantisation"] == "Q8_0"
    assert "using the cached copy" in tool.log
    tool.refuses("open", f"{MODEL}:Q4_0", "UNAVAILABLE", "cannot reach the hub")


def test_a_new_commit_reuses_unchanged_files(tool, hub, cache, weights):
    tool("fetch", MODEL)
    commit = hub.publish({"m-Q8_0.gguf": weights, "README.md": b"new"})
    assert tool("fetch", MODEL) == []
    assert (cache / FOLDER / "refs" / "main").read_text() == commit
    assert (cache / FOLDER / "snapshots" / commit / "m-Q8_0.gguf").read_bytes() == weights


def test_revisions(tool, hub, weights):
    commit = hub.publish({"other.gguf": weights}, "refs/pr/1")
    assert tool("open", f"{MODEL}@refs/pr/1")["source"] == f"{MODEL}@{commit}:other.gguf"
    tool.refuses("open", f"{MODEL}@v9", "NOT_FOUND", "no such revision")
    tool.refuses("open", "hf:org/typo", "NOT_FOUND", "hf:org/typo", "no such repository")


@pytest.mark.parametrize("name", ["hf:", "hf:repo", "hf:../repo", "hf:a/b c", f"{MODEL}@../x"])
def test_malformed_names(tool, hub, name):
    tool.refuses("open", name, "INVALID_ARGUMENT", "hf:ORG/REPO")
    assert hub.requests == []


def test_choosing_a_file(tool, hub, weights):
    quants = ["BF16", "fp16", "IQ4_XS", "Q4_0", "Q4_0_4_4", "Q4_K_M", "Q4_K_S", "Q5_K_M-imat"]
    names = [f"m-{quant}.gguf" for quant in quants] + ["mmproj-F16.gguf", "Q8_0/m.gguf"]
    names += ["a.Q6_K.gguf", "b.Q6_K.gguf", "m-Q4_K_M-00001-of-00002.gguf"]
    hub.publish(dict.fromkeys(names, weights))
    hub.page_size = 3
    for quant, expected in {
        "": "m-Q4_K_M.gguf",
        ":q4_k_m": "m-Q4_K_M.gguf",
        ":Q4_0": "m-Q4_0.gguf",
        ":F16": "m-fp16.gguf",
        ":bf16": "m-BF16.gguf",
        ":Q5_K_M": "m-Q5_K_M-imat.gguf",
        ":q8_0": "Q8_0/m.gguf",
        ":B.q6_k.gguf": "b.Q6_K.gguf",
    }.items():
        assert tool("open", MODEL + quant)["source"].endswith(f":{expected}")
        assert ("using m-Q4_K_M.gguf" in tool.log) == (quant == "")
    tool.refuses("open", f"{MODEL}:Q6_K", "INVALID_ARGUMENT", "a.Q6_K.gguf, b.Q6_K.gguf")
    tool.refuses("open", f"{MODEL}:Q4_K", "NOT_FOUND", "m-Q4_K_M.gguf, m-Q4_K_S.gguf")


def test_variants_drafts_and_pieces_do_not_confuse_the_choice(tool, hub, weights):
    names = ["m-Q4_K_M", "m-UD-Q4_K_M", "m-Q8_0", "mtp-m-Q8_0", "dflash-m-BF16", "m-f16-Q5_K_M"]
    pieces = ["m-Q6_K.gguf.part1of2", "m-Q6_K.gguf.part2of2"]
    hub.publish(dict.fromkeys([*(f"{name}.gguf" for name in names), *pieces], weights))
    for quant in ["", ":Q4_K_M", ":UD-Q4_K_M", ":Q8_0"]:
        expected = f":m-{quant[1:] or 'Q4_K_M'}.gguf"
        assert tool("open", MODEL + quant)["source"].endswith(expected)
    for quant in ["BF16", "F16"]:
        tool.refuses("open", f"{MODEL}:{quant}", "NOT_FOUND", "no file matches")
    tool.refuses("open", f"{MODEL}:Q6_K", "INVALID_ARGUMENT", f"cat {' '.join(pieces)} >")


def test_the_hubs_addresses_name_models_too(tool, hub, weights):
    commit = hub.publish({"m-Q4_0.gguf": weights, "Q8 0/m-Q8_0.gguf": weights})
    for name, expected in {
        f"hf.co/{REPOSITORY}": "m-Q4_0.gguf",
        f"hf.co/{REPOSITORY}:latest": "m-Q4_0.gguf",
        f"huggingface.co/{REPOSITORY}:Q8_0": "Q8 0/m-Q8_0.gguf",
        f"https://huggingface.co/{REPOSITORY}/tree/main": "m-Q4_0.gguf",
        f"https://hf.co/{REPOSITORY}/resolve/main/Q8%200/m-Q8_0.gguf?x=1": "Q8 0/m-Q8_0.gguf",
    }.items():
        assert tool("open", name)["source"] == f"{MODEL}@{commit}:{expected}"


def test_a_cache_that_is_mounted_in_part_says_so(tool, hub, cache, weights, blob):
    tool("fetch", MODEL)
    blob.unlink()
    blob.symlink_to("../../blobs/shared")
    tool.environment["HF_HUB_OFFLINE"] = "1"
    for source in [MODEL, cache / FOLDER / "snapshots" / hub.refs["main"]]:
        tool.refuses("open", source, "NOT_FOUND", "all of the hub's cache")


def test_an_expired_token_does_not_block_a_public_model(tool, hub, cache, weights):
    expired = Reply(401, headers={"X-Error-Message": "Invalid credentials in Authorization header"})
    hub.tamper = lambda request, reply: expired if request.authorization else reply
    cache.parent.mkdir()
    (cache.parent / "token").write_text("hf_old")
    tool("open", MODEL)
    assert f"rejects the token in {cache.parent / 'token'}" in tool.log
    tool.refuses("open", "hf:org/private", "PERMISSION_DENIED", "Invalid cred", "hf auth login")
    hub.gate_token = "hf_new"
    tool.refuses("open", MODEL, "PERMISSION_DENIED", "gated", "rejects the token")
    hub.gate_token = None
    hub.requests.clear()
    tool.environment["HF_HUB_DISABLE_IMPLICIT_TOKEN"] = "1"
    tool("open", MODEL)
    assert {request.authorization for request in hub.requests} == {None}


def test_a_download_outlasts_an_outage(tool, hub, weights, blob):
    faults = [Reply(503)] * 5

    def fail_in_mid_file(request, reply):
        if request.on_storage and request.range is None:
            return replace(reply, cut_after=140_000)
        is_resumed = (request.range or "").startswith("bytes=140000-")
        return faults.pop() if faults and is_resumed else reply

    hub.tamper = fail_in_mid_file
    tool("fetch", MODEL)
    assert not faults and blob.read_bytes() == weights


def test_parts_in_a_folder_are_found_in_any_letter_case(tool, hub, gguf_parts):
    files = {name.upper(): data for name, data in files_of(gguf_parts, "UD-Q8_K_XL/").items()}
    hub.publish(files)
    assert tool("open", f"{MODEL}:ud-q8_k_xl")["files"] == 3
    last = max(files)
    hub.publish({name: data for name, data in files.items() if name != last})
    tool.refuses("open", f"{MODEL}:ud-q8_k_xl", "NOT_FOUND", last)


def test_offline_mode_lists_what_is_cached(tool, hub, weights):
    hub.publish({"m-Q8_0.gguf": weights, "m-Q4_0.gguf": weights + bytes(32)})
    tool("fetch", f"{MODEL}:Q8_0")
    tool.environment["HF_HUB_OFFLINE"] = "1"
    hub.requests.clear()
    tool.refuses("open", f"{MODEL}:Q4_0", "NOT_FOUND", "the cache has m-Q8_0.gguf")
    assert hub.requests == []


def test_a_rate_limit_on_a_later_page_or_a_file_is_waited_out(tool, hub, weights, blob):
    hub.page_size = 1
    limited = {"cursor=", "/resolve/"}

    def limit_once(request, reply):
        met = {part for part in limited if part in request.path}
        limited.difference_update(met)
        return Reply(429, headers={"RateLimit": '"resolvers";r=0;t=0'}) if met else reply

    hub.tamper = limit_once
    tool("fetch", MODEL)
    assert not limited and blob.read_bytes() == weights


def test_an_unsupported_model_is_not_downloaded(tool, hub, cache, llama_folder):
    hub.publish(files_of(llama_folder.iterdir()) | {"config.json": b'{"model_type": "bert"}'})
    tool.refuses("fetch", MODEL, "UNIMPLEMENTED", "'bert'")
    tool.refuses("fetch", f"{MODEL}:Q8_0", "NOT_FOUND", "no GGUF files")
    assert not cache.exists()


def test_a_gated_model_needs_a_token_which_stays_with_the_hub(tool, hub, cache, weights):
    hub.gate_token = "hf_right"
    tool.refuses("open", MODEL, "PERMISSION_DENIED", "gated", "set HF_TOKEN")
    cache.parent.mkdir()
    (cache.parent / "token").write_bytes(b"\xef\xbb\xbfhf_right\r\n")
    tool("fetch", MODEL)
    assert {request.authorization for request in hub.requests if request.on_storage} == {None}

    shutil.rmtree(cache)
    for token, code in [("hf_wrong", "PERMISSION_DENIED"), ("hf_a\r\nX: y", "INVALID_ARGUMENT")]:
        tool.environment["HF_TOKEN"] = token
        tool.refuses("open", MODEL, code, "HF_TOKEN")
        assert "hf_" not in tool.log


def test_a_broken_download_resumes(tool, hub, weights, blob):
    hub.tamper = on_storage(lambda reply: replace(reply, cut_after=140_000))
    tool("fetch", MODEL)
    assert blob.read_bytes() == weights
    starts = range(140_000, len(weights), 140_000)
    assert storage_ranges(hub)[1:] == [None, *(f"bytes={i}-{len(weights) - 1}" for i in starts)]


@pytest.mark.parametrize("ignores_ranges", [False, True])
@pytest.mark.parametrize("damaged", [False, True])
def test_a_partial_file_is_continued(tool, hub, weights, blob, ignores_ranges, damaged):
    hub.ignores_ranges = ignores_ranges
    blob.parent.mkdir(parents=True)
    blob.with_suffix(".incomplete").write_bytes(bytes(5000) if damaged else weights[:5000])
    tool("fetch", MODEL)
    assert files_of(blob.parent.iterdir()) == {blob.name: weights}
    assert storage_ranges(hub)[1:] == [f"bytes=5000-{len(weights) - 1}"] + [None] * damaged


def test_cancelling_leaves_no_blob(tool, hub, weights, blob):
    assert tool.run("fetch", MODEL, 0)[0] == 1
    assert "CANCELLED" in tool.log and not blob.exists()
    tool("fetch", MODEL)
    assert blob.read_bytes() == weights


def test_a_corrupt_download_is_discarded(tool, hub, weights, blob):
    hub.tamper = on_storage(lambda reply: replace(reply, body=reply.body[:-1] + b"!"))
    tool.refuses("fetch", MODEL, "UNAVAILABLE", "m-Q8_0.gguf", "checksum")
    assert list(blob.parent.iterdir()) == []


def test_a_truncated_blob_is_fetched_again(tool, hub, weights, blob):
    tool("fetch", MODEL)
    blob.write_bytes(weights[:100])
    tool("fetch", MODEL)
    assert blob.read_bytes() == weights


def test_a_server_that_ignores_ranges_or_gets_them_wrong(tool, hub, weights, llama_gguf):
    hub.ignores_ranges = True
    assert tool("read", MODEL)["tensors"] == tool("read", llama_gguf)["tensors"]
    wrong = {"Content-Range": f"bytes 1-9/{len(weights)}"}
    hub.tamper = on_storage(lambda reply: Reply(206, weights[1:10], wrong))
    tool.refuses("open", MODEL, "UNAVAILABLE", "bytes 1-9")
    hub.tamper = on_storage(lambda reply: Reply(200, b"<html>Log in</html>"))
    tool.refuses("open", MODEL, "UNAVAILABLE", "sent 19 bytes")


def test_disk_space_is_checked_first(tool, hub, weights):
    hub.claimed_sizes["m-Q8_0.gguf"] = 2**44
    if shutil.disk_usage(Path(tool.environment["HF_HOME"]).parent).free > 2**44:
        pytest.skip("this disk has room for the largest file that may be listed")
    tool.refuses("fetch", MODEL, "FAILED_PRECONDITION", "16.0 TiB of disk space")
    assert storage_ranges(hub) == ["bytes=0-131071"]


def test_processes_share_one_download(tool, hub, cache, weights, blob):
    lock = cache / ".locks" / FOLDER / f"{blob.name}.lock"
    lock.parent.mkdir(parents=True)
    with filelock.FileLock(lock):
        processes = [tool.start("fetch", f"{MODEL}:Q8_0") for _ in range(3)]
        assert all("waiting for another" in process.stderr.readline() for process in processes)
    for process in processes:
        process.communicate(timeout=60)
        assert process.returncode == 0
    assert blob.read_bytes() == weights
    assert storage_ranges(hub).count(None) == 1


def test_rate_limits_and_server_errors_are_waited_out(tool, hub, weights):
    faults = [Reply(429, headers={"RateLimit": '"api";r=0;t=1'}), Reply(503, b"busy")]
    hub.tamper = lambda request, reply: faults.pop() if faults else reply
    tool("open", MODEL)
    assert "waiting 1 s" in tool.log
    hub.tamper = lambda request, reply: Reply(429, headers={"Retry-After": "3600"})
    tool.refuses("open", MODEL, "UNAVAILABLE", "rate limit", "3600 s")


def test_a_silent_server_is_given_up_on(tool, hub, weights):
    tool("fetch", MODEL)
    released = threading.Event()
    hub.tamper = lambda request, reply: released.wait(100) and None
    tool.environment["HF_HUB_ETAG_TIMEOUT"] = "1"
    tool("open", MODEL)
    released.set()
    assert "using the cached copy" in tool.log


@pytest.mark.parametrize("name", ["../../../../outside.gguf", "{tmp}/outside.gguf", "a\n.gguf"])
def test_listed_names_cannot_leave_the_cache(tool, hub, tmp_path, weights, name):
    hub.publish({name.format(tmp=tmp_path): weights})
    tool.refuses("fetch", MODEL, "UNAVAILABLE", "impossible name")
    assert list(tmp_path.iterdir()) == []


def test_listed_checksums_and_commits_cannot_leave_the_cache(tool, hub, tmp_path, blob):
    for honest, phrase in [(blob.name, "no checksum"), (hub.refs["main"], "no commit")]:
        hub.tamper = lambda request, reply, honest=honest: replace(
            reply, body=reply.body.replace(honest.encode(), b"../../../outside")
        )
        tool.refuses("fetch", MODEL, "UNAVAILABLE", phrase)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("variable", "below"),
    [
        ("HF_HUB_CACHE", ""),
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HOME", ".cache/huggingface/hub"),
    ],
)
def test_where_the_cache_is(tool, weights, tmp_path, variable, below):
    del tool.environment["HF_HOME"]
    tool.environment |= {"HOME": str(tmp_path / "user"), variable: str(tmp_path / "chosen")}
    tool("fetch", MODEL)
    assert (tmp_path / "chosen" / below / FOLDER / "refs" / "main").exists()


def test_certificates_are_checked_against_the_named_bundle(tool, tmp_path, llama_gguf):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    hub = MockHub(context)
    hub.publish(files_of([llama_gguf]))
    environment = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home")}
    for variable in ("SSL_CERT_FILE", "CURL_CA_BUNDLE"):
        tool.environment = environment | {variable: str(certificate)}
        tool("open", MODEL)
    tool.environment = environment
    tool.refuses("open", MODEL, "UNAVAILABLE", "certificate")
    hub.close()
