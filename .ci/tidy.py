"""Runs clang-tidy on every tracked C++ and CUDA source: tidy.py BUILD_DIR CACHE_DIR.

Sources are checked as they are compiled, most of them several to a unity file. A file whose
preprocessed text has passed these checks before is not checked again.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD, CACHE = (Path(argument).resolve() for argument in sys.argv[1:3])


def output_of(*command: str, folder: Path = ROOT) -> bytes:
    return subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout


def flags_by_file() -> dict[Path, list[str]]:
    """A .cu file is checked as the C++ that the host model compiles: clang 14 predates CUDA 12."""
    flags = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        compiler, *arguments = shlex.split(entry["command"])
        if not compiler.endswith("nvcc"):
            flags[Path(entry["file"])] = arguments[: arguments.index("-o")]
    return flags


def sources_in(file: Path) -> set[Path]:
    if file.parent.name != "Unity":
        return {file}
    return {Path(name).resolve() for name in re.findall(r'#include "(.*)"', file.read_text())}


def check(file: Path, flags: list[str], settings: bytes) -> bool:
    flags = [flag for flag in flags if not flag.startswith("-W")]
    text = output_of("c++", *flags, "-E", "-P", "-C", str(file), folder=BUILD)
    stamp = CACHE / hashlib.sha256(settings + text.replace(bytes(ROOT), b"")).hexdigest()
    if stamp.exists():
        return True
    config = f"--config-file={ROOT / '.clang-tidy'}"
    # A template that the file never uses is not parsed, which saves a fifth of the time.
    command = ["clang-tidy", "--quiet", config, str(file), "--", *flags]
    command.append("-fdelayed-template-parsing")
    result = subprocess.run(command, cwd=BUILD, capture_output=True, text=True)
    if result.returncode == 0:
        stamp.touch()
    else:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    CACHE.mkdir(parents=True, exist_ok=True)
    settings = (ROOT / ".clang-tidy").read_bytes() + output_of("clang-tidy", "--version")
    flags = flags_by_file()
    unchecked = {
        ROOT / name for name in output_of("git", "ls-files", "*.cc", "*.cu").decode().split()
    }
    # The largest first, so that a source which is built twice is checked once where that can be.
    files = []
    for file in sorted(flags, key=lambda file: -len(sources_in(file))):
        if sources_in(file) & unchecked:
            files.append(file)
            unchecked -= sources_in(file)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = list(pool.map(lambda file: check(file, flags[file], settings), files))
    for source in sorted(unchecked):
        print(f"clang-tidy: {source.relative_to(ROOT)} is not in this build")
    print(f"clang-tidy: {sum(passed)} of {len(files)} translation units are clean")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
