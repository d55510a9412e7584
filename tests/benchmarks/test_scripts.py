"""The scripts still understand both engines' output. No speed is checked here."""

import re
import sys
from pathlib import Path

from support.cluster import run
from support.models import Shape, make_model, to_gguf

FOLDER = Path(__file__).parent


def test_rows_are_measured_or_said_to_lack_a_file(plimsoll, llama_cpp, tmp_path):
    shape = Shape(layers=1, heads=2, context=1024)
    to_gguf(make_model(tmp_path / "hf", shape), tmp_path / "llama-3.1-8b-Q4_K_M.gguf", "Q8_0")
    paths = [plimsoll, llama_cpp / "llama-bench", tmp_path]
    flags = ["--devices", "cpu", "--rounds", 1]

    result = run(sys.executable, "-B", FOLDER / "targets.py", *paths, *flags, "--rows", "T|F")
    rows = dict(re.findall(r"^(?:met|MISSED) +(.{26})(.*)", result.stdout, re.MULTILINE))
    rows = {name.strip(): text for name, text in rows.items()}
    assert result.returncode == 1 and len(rows) == 7, result.stdout + result.stderr
    assert rows.pop("Decode, F16").startswith("not measured")
    assert "s from the command" in rows.pop("First token")
    assert all(re.match(r"[1-9][\d.]* against [1-9]", text) for text in rows.values()), rows

    paths[-1] /= "llama-3.1-8b-Q4_K_M.gguf"
    result = run(sys.executable, "-B", FOLDER / "compare.py", *paths, *flags, "--max-tokens", 8)
    assert re.search(r"^decode +[1-9]", result.stdout, re.MULTILINE), result.stderr
