"""Fixtures that every Python test may use."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support.simulated_host import SimulatedHost

ROOT = Path(__file__).resolve().parent.parent

# For the scripts and programs that tests start without support.cluster.
os.environ["PLIMSOLL_NO_TUNE"] = "true"
# PyTorch's idle threads would spin on the cores that other tests need.
os.environ["OMP_WAIT_POLICY"] = "passive"


@pytest.fixture(scope="session")
def build_dir():
    return Path(os.environ.get("PLIMSOLL_TEST_BUILD", ROOT / "build"))


@pytest.fixture(scope="session")
def tools_dir(build_dir):
    return build_dir / "tests" / "bin"


@pytest.fixture
def probe(tools_dir, tmp_path):
    from support.probing import run_probe  # It imports torch, which most tests do not need.

    return functools.partial(run_probe, tools_dir, tmp_path)


@pytest.fixture(scope="session")
def plimsoll(build_dir):
    return build_dir / "plimsoll"


@pytest.fixture(scope="session")
def outside_data():
    """Third-party vocabularies, templates and speeds, which the repository does not hold."""
    folder = os.environ.get("PLIMSOLL_TEST_DATA")
    if not folder:
        pytest.skip("PLIMSOLL_TEST_DATA does not name a folder of third-party test data")
    return Path(folder)


@pytest.fixture(scope="session")
def smollm():
    """The folder of a small real model, in the Hugging Face cache."""
    from huggingface_hub import snapshot_download

    try:
        folder = snapshot_download(
            "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"]
        )
    except OSError as error:
        pytest.skip(f"SmolLM2-135M-Instruct cannot be downloaded: {error}")
    return Path(folder)


@pytest.fixture(scope="session")
def gpu(plimsoll):
    probe = subprocess.run(
        [plimsoll, "plan", "no-such-model", "--devices", "cuda:0"], capture_output=True, text=True
    )
    # The devices are opened before the model is.
    if "no-such-model" not in probe.stderr:
        assert not Path("/dev/nvidiactl").exists(), f"CUDA cannot start here: {probe.stderr}"
        pytest.skip(f"no usable GPU: {probe.stderr.strip()}")


@pytest.fixture
def simulated(build_dir, tmp_path_factory):
    """Makes a SimulatedHost. The test fails if one of them refuses a call."""
    hosts = []

    def make(gpus="3090", **options):
        try:
            hosts.append(SimulatedHost(build_dir, tmp_path_factory.mktemp("gpu"), gpus, **options))
        except FileNotFoundError as error:
            pytest.skip(str(error))
        return hosts[-1]

    yield make
    assert [refusal for host in hosts for refusal in host.refusals()] == []
    for host in hosts:
        shutil.rmtree(host.folder)


@pytest.fixture(scope="session")
def llama_cpp():
    """The folder of llama.cpp's programs."""
    found = shutil.which("llama-quantize")
    if not found:
        pytest.skip("llama.cpp is not on PATH")
    return Path(found).parent


@pytest.fixture(params=["cpu", "cuda:0"])
def device(request):
    if request.param != "cpu":
        request.getfixturevalue("gpu")
    return request.param
