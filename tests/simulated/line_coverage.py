"""Prints how many lines of kernels/cuda/runtime the tests on simulated cards execute.

./dev build-tests -DPLIMSOLL_COVERAGE=ON
~/.cache/plimsoll/venv/bin/python tests/simulated/line_coverage.py [PYTEST_FLAGS]
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TESTS = ["tests/simulated", "tests/end_to_end/test_doctor.py"]


def count_lines(folder: Path) -> dict[str, dict[int, int]]:
    """By file and line. Each process wrote its counts under a folder of its own."""
    [notes] = (ROOT / "build" / "tests" / "simulated").rglob("*.gcno")
    counts: dict[str, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    for data in folder.rglob("*.gcda"):
        shutil.copy(notes, data.parent)
        result = subprocess.run(["gcov", "--json-format", "--stdout", data], capture_output=True)
        if result.returncode != 0:  # Its process was killed while it wrote.
            continue
        for file in json.loads(result.stdout)["files"]:
            path = Path(file["file"])
            if path.parent.parts[-2:] == ("cuda", "runtime") and path.suffix == ".cc":
                for line in file["lines"]:
                    counts[path.name][line["line_number"]] += line["count"]
    return counts


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        tests = subprocess.run(
            [sys.executable, "-m", "pytest", "-q", *TESTS, *sys.argv[1:]],
            cwd=ROOT,
            env=os.environ | {"SIMULATED_GPU_COVERAGE": folder},
        )
        counts = count_lines(Path(folder))
    for name, lines in sorted(counts.items()):
        missed = [number for number, count in sorted(lines.items()) if count == 0]
        print(f"{name:20} {len(lines) - len(missed):4} of {len(lines):4} lines; not run: {missed}")
    every = [count for lines in counts.values() for count in lines.values()]
    print(
        f"{sum(map(bool, every))} of {len(every)} lines, {sum(map(bool, every)) / len(every):.1%}"
    )
    return tests.returncode


if __name__ == "__main__":
    sys.exit(main())
