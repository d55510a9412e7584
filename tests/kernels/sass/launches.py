"""How many blocks of a kernel a multiprocessor holds at once.

Kernels have only dynamic shared memory, which a cubin does not show. So the sizes come from
launches that tests/kernels/cuda/launch_shapes.cc records.
"""

import functools
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .cubin import Kernel, short_name

BUILD = Path(os.environ.get("PLIMSOLL_TEST_BUILD", Path(__file__).parents[3] / "build"))
TOOL = BUILD / "tests" / "bin" / "launch_shapes"
REGISTERS = 65536


@dataclass(frozen=True)
class Multiprocessor:
    threads: int
    shared_bytes: int
    system_bytes: int  # Of shared memory, for each block.


MULTIPROCESSORS = {
    75: Multiprocessor(1024, 64 << 10, 0),
    86: Multiprocessor(1536, 100 << 10, 1024),
    89: Multiprocessor(1536, 100 << 10, 1024),
    90: Multiprocessor(2048, 228 << 10, 1024),
    120: Multiprocessor(1536, 100 << 10, 1024),
}


@dataclass(frozen=True)
class Block:
    threads: int
    shared_bytes: int


def resident_blocks(kernel: Kernel) -> int | None:
    """Of its largest launch. None if the first-run check has none on this card."""
    block = largest_blocks(kernel.architecture).get(kernel.name)
    if block is None:
        return None
    card = MULTIPROCESSORS[kernel.architecture]
    # Each of four schedulers hands out its own registers, to whole warps and eight at a time.
    warps = REGISTERS // 4 // (32 * _round_up(kernel.registers, 8)) * 4
    shared_bytes = _round_up(block.shared_bytes + card.system_bytes, 256)
    threads = min(32 * warps, card.threads)
    return min(threads // block.threads, card.shared_bytes // max(shared_bytes, 1))


@functools.cache
def largest_blocks(architecture: int) -> dict[str, Block]:
    """By Kernel.name."""
    card = MULTIPROCESSORS[architecture]
    command = [str(TOOL), str(architecture), str(card.shared_bytes - card.system_bytes)]
    lines = subprocess.check_output(command, text=True).splitlines()
    launches = sorted((tuple(map(int, line.split())) for line in lines), key=lambda one: one[2])
    return {_entries()[offset]: Block(threads, shared) for offset, threads, shared in launches}


@functools.cache
def _entries() -> dict[int, str]:
    """The host model calls each kernel through a function whose name holds the kernel's."""
    entries = {}
    for line in subprocess.check_output(["nm", "-C", TOOL], text=True).splitlines():
        if found := re.match(r"(\w+) .*EntryOf<.*?(\w+Kernel(<[^()]*>)?).*_FUN", short_name(line)):
            entries[int(found[1], 16)] = found[2]
    return entries


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
