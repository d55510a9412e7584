"""The loops of attention over its keys."""

import re
from collections.abc import Iterator

from .cubin import Kernel
from .flow import count, inner_loops, loads_in_flight
from .rules import rule

FROM_AMPERE = (86, 89, 90, 120)
TILES = r"AttendTilesKernel<Block(\w+), (\d+)>"

# Instructions in a step's loop, which has both ways of dividing a tile among the warps. By the
# head's dimensions: for a float cache, and for a quantised one.
STEP_INSTRUCTIONS = {64: (700, 830), 128: (920, 1210), 256: (740, 1030), 512: (440, 710)}
ALLOWED_GROWTH = 1.2


@rule(TILES, FROM_AMPERE)
def a_step_of_tiled_attention_is_as_designed(kernel: Kernel) -> Iterator[str]:
    kv_type, head_dims = re.findall(TILES, kernel.name)[0]
    dims, pages = min(int(head_dims), 128), 4 // max(int(head_dims) // 128, 1)
    is_quantised = kv_type.startswith("Q")
    (loop,) = inner_loops(kernel.instructions, "HMMA")
    most = ALLOWED_GROWTH * STEP_INSTRUCTIONS[int(head_dims)][is_quantised]
    if len(loop) > most:
        yield f"has {len(loop)} instructions in a step, and may have {most:.0f}"

    # No product is made twice, and a lane brings its share of a page of keys and one of values.
    expected = {
        "HMMA": dims // 4 * (pages + 1 if pages > 1 else 1),
        "LDGSTS": 0 if is_quantised else dims // 8,
        "BAR": 4,
    }
    for opcode, wanted in expected.items():
        if count(loop, opcode) != wanted:
            yield f"has {count(loop, opcode)} {opcode} in a step, and should have {wanted}"
    if is_quantised and loads_in_flight(loop) < dims // 8:
        yield f"waits for quants after {loads_in_flight(loop)} loads of {dims // 8}"
    waits = [one.operands for one in loop if one.is_a("DEPBAR") and "SB0" in one.operands]
    if not is_quantised and waits != ["SB0, 0x1"] * 2:
        yield f"awaits its copies with {waits}, and should leave one group in flight each time"


@rule("AttendTilesKernel<Block(F16|Q8_0)", FROM_AMPERE)
def pieces_are_merged_many_at_a_time(kernel: Kernel) -> Iterator[str]:
    (loop,) = inner_loops(kernel.instructions, "LDG.E.128.STRONG.GPU")
    if loads_in_flight(loop) < count(loop, "LDG"):
        yield f"has {loads_in_flight(loop)} of {count(loop, 'LDG')} loads in flight as it merges"


@rule("AttendSplitKernel", FROM_AMPERE)
def split_attention_reads_four_keys_and_values_at_once(kernel: Kernel) -> Iterator[str]:
    loop = inner_loops(kernel.instructions, "MUFU.EX2")[0]
    if loads_in_flight(loop) < 8:
        yield f"has {loads_in_flight(loop)} loads in flight, and should have 8"
