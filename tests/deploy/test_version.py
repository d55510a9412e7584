"""What names a build."""

import re
from pathlib import Path

from support.cluster import run

SCRIPT = Path(__file__).parents[2] / "cmake/WriteVersion.cmake"


def test_version_follows_the_sources_and_nothing_else(tmp_path):
    def version(tree, changes):
        files = {"base/CMakeLists.txt": "", "tests/CMakeLists.txt": "", "base/log/a.cc": "int a;"}
        for name, text in (files | changes).items():
            (tmp_path / tree / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / tree / name).write_text(text)
        output = tmp_path / f"{tree}.cc"
        settings = [f"-DSOURCE_DIR={tmp_path / tree}", "-DVERSION=1.2", f"-DOUTPUT={output}"]
        assert run("cmake", *settings, "-P", SCRIPT).returncode == 0
        return re.search(r'"1\.2\+([0-9a-f]{10})"', output.read_text())[1]

    first = version("first", {})
    assert version("elsewhere", {"tests/b.cc": "", "base/notes.md": "", "build/c.cc": ""}) == first
    assert version("edited", {"base/log/a.cc": "int b;"}) != first
    assert version("added", {"base/a.proto": ""}) != first
