"""Which of a wheel's CUDA modules the executable takes."""

import re
import shutil

import pytest
from support.cluster import run


@pytest.fixture
def plan(plimsoll, build_dir, tools_dir, tiny_gguf, tmp_path):
    """Plans under a driver and card, with modules for 12 and 13 of which only `working` loads."""

    def on(cuda_version, card, working=None):
        program = shutil.copy(plimsoll, tmp_path)
        for major in (12, 13):
            (tmp_path / f"libplimsoll_cuda.so.{major}").write_text("This does not load.")
        if working:
            shutil.copy(
                tools_dir / "libfaulty_cards.so", tmp_path / f"libplimsoll_cuda.so.{working}"
            )
        env = {
            "LD_LIBRARY_PATH": str(build_dir / "tests" / "kernels" / "cuda"),
            "FAKE_DRIVER": f"0 1 {cuda_version} {card}",
            "FAKE_FAULT": "",
            "FAKE_LINK_FOLDER": str(tmp_path),
        }
        return run(program, "plan", tiny_gguf, env=env)

    return on


@pytest.mark.parametrize(
    ("cuda_version", "card", "extras"),
    [(13000, 86, ["cuda13", "cuda12"]), (12040, 86, ["cuda12"]), (13000, 61, ["cuda12"])],
)
def test_only_modules_that_suit_are_tried(plan, cuda_version, card, extras):
    result = plan(cuda_version, card)
    assert result.returncode == 1
    assert re.findall(r"extra \[(\w+)\]", result.stderr) == extras


@pytest.mark.parametrize("working", [12, 13])
def test_the_module_whose_libraries_are_installed_is_taken(plan, working):
    result = plan(13000, 86, working)
    assert result.returncode == 0 and "cuda:0" in result.stdout, result.stderr
