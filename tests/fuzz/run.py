"""Builds the fuzzers with clang and sanitizers, and runs each for some seconds of CPU time.

A finding is saved in the fuzzer's folder; give that file to the fuzzer's program to repeat it.
The corpus stays there too, so a later run goes on from this one.
"""

import argparse
import re
import resource
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests"))

from fuzz import seeds  # noqa: E402

# Each fuzzer's seeds, and the sources whose string literals make its dictionary.
FUZZERS = {
    "gguf": (seeds.gguf_files, ["model/**/*.cc", "model/**/*.h", "text/gguf_text.cc"]),
    "safetensors": (seeds.safetensors_folders, ["model/**/*.cc", "model/**/*.h"]),
    "adapter": (seeds.adapters, ["model/families/*.cc"]),
    "tokenizer": (seeds.tokenizer_folders, ["text/folder_text.cc"]),
    "jinja": (seeds.templates, ["text/jinja/*.cc"]),
    "reply": (seeds.replies, ["text/reply/*.cc", "text/reply/*.h"]),
    "constraint": (seeds.constraints, ["text/constraint/schema*.cc", "text/constraint/str*.cc"]),
    "cluster_file": (seeds.cluster_files, ["planner/hardware/c*.cc"]),
    "request": (seeds.requests, ["coordinator/api/**/*.cc", "coordinator/net/http/*.cc"]),
}
CMAKE_OPTIONS = [
    "-DCMAKE_C_COMPILER=clang",
    "-DCMAKE_CXX_COMPILER=clang++",
    "-DCMAKE_BUILD_TYPE=None",
    "-DCMAKE_CXX_FLAGS=-O1 -fno-sanitize-recover=all",
    "-DPLIMSOLL_CUDA=OFF",
    "-DPLIMSOLL_SANITIZE=fuzzer-no-link,address,undefined",
]


def build(folder: Path, names: list[str]) -> None:
    subprocess.run(["cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", *CMAKE_OPTIONS], check=True)
    subprocess.run(["ninja", "-C", folder, *(f"{name}_fuzzer" for name in names)], check=True)


def prepare(name: str, folder: Path) -> None:
    make_seeds, patterns = FUZZERS[name]
    if not (folder / "corpus").exists():
        made = list(make_seeds())
        (folder / "corpus").mkdir(parents=True)
        for index, seed in enumerate(made):
            (folder / "corpus" / f"seed-{index}").write_bytes(seed)
    code = "".join(path.read_text() for pattern in patterns for path in ROOT.glob(pattern))
    words = set(re.findall(r'"[\w.-]{2,60}"', code, re.ASCII))
    (folder / "dictionary").write_text("".join(f"{word}\n" for word in sorted(words)))


def fuzz(program: Path, folder: Path, seconds: int) -> bool:
    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds + 60))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    # The sanitizers cannot start under the address randomisation of newer kernels.
    command = ["setarch", "-R", str(program), "-dict=dictionary", "-timeout=0", "corpus"]
    with (folder / "log").open("w") as log:
        result = subprocess.run(command, cwd=folder, stderr=log, preexec_fn=limit)
    clean = result.returncode == -signal.SIGXCPU
    progress = re.findall(r"^#(\d+).* cov: (\d+)", (folder / "log").read_text("latin-1"), re.M)
    inputs, edges = progress[-1] if progress else (0, 0)
    verdict = f"clean for {seconds} s" if clean else f"FAILED, see {folder / 'log'}"
    print(f"{program.name}: {verdict} ({inputs} inputs, {edges} edges)", flush=True)
    return clean


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(FUZZERS)}; default: all")
    parser.add_argument("--seconds", type=int, default=600, help="CPU time for each")
    parser.add_argument("--build", type=Path, default=ROOT / "build-fuzz")
    parser.add_argument("--no-build", action="store_true", help="run what was built before")
    parser.add_argument("--work", type=Path, help="for corpora and findings; default: BUILD/work")
    arguments = parser.parse_args()
    names = arguments.names or list(FUZZERS)
    if unknown := set(names) - set(FUZZERS):
        parser.error(f"no such fuzzer: {', '.join(sorted(unknown))}")
    if not arguments.no_build:
        build(arguments.build, names)
    results = []
    for name in names:
        folder = (arguments.work or arguments.build / "work") / name
        prepare(name, folder)
        program = arguments.build.resolve() / "tests" / "fuzz" / f"{name}_fuzzer"
        results.append(fuzz(program, folder, arguments.seconds))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
