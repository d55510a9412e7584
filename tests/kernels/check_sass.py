#!/usr/bin/env python3
"""Compiles kernels for the cards that users have, and applies the rules of sass/ to the code.

    tests/kernels/check_sass.py
    tests/kernels/check_sass.py --arch 86 --list kernels/cuda/attention/attend_tiles.cu

It needs nvcc on PATH, the packages of tests/requirements.txt and a build of the tests.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sass.cubin import Kernel, read_kernels
from sass.rules import ARCHITECTURES, all_rules

ROOT = Path(__file__).resolve().parents[2]


def compile_kernels(source: Path, architecture: int, folder: Path) -> list[Kernel]:
    cubin = folder / f"{source.stem}.sm_{architecture}.cubin"
    flags = ["-std=c++20", "-O3", "-DNDEBUG", "--expt-relaxed-constexpr", f"-I{ROOT}"]
    command = ["nvcc", *flags, f"-arch=sm_{architecture}", "-cubin", "-o", str(cubin), str(source)]
    subprocess.run(command, check=True)
    return read_kernels(cubin, folder)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sources", nargs="*", type=Path, help="every .cu file, if none is given")
    parser.add_argument("--arch", type=int, action="append", choices=ARCHITECTURES, help="all")
    parser.add_argument("--list", action="store_true", help="print registers and stack too")
    options = parser.parse_args()
    sources = options.sources or sorted(ROOT.glob("kernels/cuda/**/*.cu"))

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        jobs = [
            pool.submit(compile_kernels, source, architecture, Path(folder))
            for architecture in options.arch or ARCHITECTURES
            for source in sources
        ]
        kernels = [kernel for job in jobs for kernel in job.result()]
        problems = [problem for rule in all_rules() for problem in rule.problems(kernels)]
    for kernel in kernels if options.list else []:
        print(f"{kernel}: {kernel.registers} registers, {kernel.stack_bytes} bytes of stack")
    print(*problems, f"{len(problems)} problems in {len(kernels)} kernels", sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
