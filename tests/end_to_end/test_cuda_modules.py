"""Which of a wheel's CUDA modules the executable takes."""

import re
import shutil
from pathlib import Path

import pytest
from support.cluster import run


@pytest.fixture
def plan(simulated, tiny_gguf):
    """Plans under a driver and card, with modules for 12 and 13 of which only `working` loads."""

    def on(driver, card, working=None):
        host = simulated(card, driver=driver)
        module = host.plimsoll.parent / "libplimsoll_cuda.so"
        for major in (12, 13):
            Path(f"{module}.{major}").write_text("This does not load.")
        if working:
            shutil.copy(module, f"{module}.{working}")
        module.unlink()
        return run(host.plimsoll, "plan", tiny_gguf, env=host.env)

    return on


@pytest.mark.parametrize(
    ("driver", "card", "extras"),
    [(580, "3090", ["cuda13", "cuda12"]), (550, "3090", ["cuda12"]), (580, "p40", ["cuda12"])],
)
def test_only_modules_that_suit_are_tried(plan, driver, card, extras):
    result = plan(driver, card)
    assert result.returncode == 1
    assert re.findall(r"extra \[(\w+)\]", result.stderr) == extras


@pytest.mark.parametrize("working", [12, 13])
def test_the_module_whose_libraries_are_installed_is_taken(plan, working):
    result = plan(580, "3090", working)
    assert result.returncode == 0 and "cuda:0" in result.stdout, result.stderr
