"""What cmake/Cuda.cmake accepts, with the real toolkit and a stand-in nvidia-smi."""

import os
import re
from pathlib import Path

import pytest
from support.cluster import run

ROOT = Path(__file__).parents[2]


@pytest.fixture
def configure(build_dir, tmp_path):
    """Returns CMake's status, and its output on one line."""
    if not (build_dir / "libplimsoll_cuda.so").exists():
        pytest.skip("this build has no CUDA")
    cache = dict(re.findall(r"^(\w+):\w+=(.*)", (build_dir / "CMakeCache.txt").read_text(), re.M))
    (tmp_path / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.25)\nproject(P CXX)\ninclude({ROOT}/cmake/Cuda.cmake)\n"
    )

    def with_cards(listing, nccl_root=None):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho {listing}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        env = {
            "PATH": f"{tmp_path}:{os.environ['PATH']}",
            "CUDAToolkit_ROOT": str(Path(cache["CUDAToolkit_NVCC_EXECUTABLE"]).parents[1]),
            "CUBLAS_ROOT": str(Path(cache["CUBLAS_LIBRARY"]).parent),
            "NCCL_ROOT": str(nccl_root or Path(cache["NCCL_LIBRARY"]).parent),
        }
        result = run("cmake", "-G", "Ninja", "-S", tmp_path, "-B", tmp_path / "build", env=env)
        return result.returncode, " ".join((result.stdout + result.stderr).split())

    return with_cards


def test_a_build_that_sees_no_card_has_code_for_ampere(configure):
    status, output = configure("")
    assert status == 0 and "for sm_75, sm_80, sm_90" in output


def test_an_nccl_for_a_newer_cuda_stops_the_build_on_a_gpu_host(configure, tmp_path):
    (tmp_path / "nccl/lib").mkdir(parents=True)
    (tmp_path / "nccl/include").mkdir()
    (tmp_path / "nccl/include/nccl.h").touch()
    (tmp_path / "nccl/lib/libnccl.so.2").write_bytes(b"\x7fELF\0NCCL version 2.28.9+cuda14.0\0")
    status, output = configure("8.6", tmp_path / "nccl")
    assert status == 1 and "was built for CUDA 14.0" in output
    assert "Set NCCL_ROOT to" in output  # At which ./dev fetches one.
