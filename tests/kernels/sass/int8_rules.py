"""The inner loops of the int8 product, which is nearly all of a prompt."""

from collections.abc import Iterator

from .cubin import Kernel
from .flow import Code, count, inner_loops, loads_in_flight
from .rules import rule

# How long each instruction keeps a GeForce card's tensor core busy. Meanwhile the same quarter of a
# multiprocessor can issue one instruction a cycle.
TENSOR_CYCLES = {"IMMA.16832": 16, "IMMA.16816": 8, "IMMA.8816": 4, "HMMA.1688": 16}
# In one step a warp multiplies 32 rows by 64 tokens over 128 columns.
STEP_CYCLES = 32 * 64 * 128 // 256

# The code does not say which loop is whose. A type is known by whether it has offsets, by whether
# its groups have halves, and by the widths of the fields of a group.
LOOPS = {
    "Q4_K": (True, False, [1, 8, 16]),
    "Q6_K": (False, True, [2, 2, 8, 16]),
    "Q8_0": (False, False, [2, 16, 16]),
}
LOAD_BYTES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}


def traits_of(loop: Code) -> tuple[bool, bool, list[int]]:
    # Tokens are read with LoadFromL2, and each thread reads two groups of weights.
    loads = [one.opcode for one in loop if one.is_a("LDG") and "STRONG.GPU" not in one.opcode]
    widths = [max(LOAD_BYTES.get(part, 0) for part in load.split(".")) or 4 for load in loads]
    return count(loop, "HMMA") > 0, count(loop, "FFMA") >= 768, sorted(widths)[::2]


def loops_of(kernel: Kernel) -> Iterator[tuple[str, Code | None]]:
    loops = inner_loops(kernel.instructions, "IMMA")
    for name, traits in LOOPS.items():
        yield name, next((loop for loop in loops if traits_of(loop) == traits), None)


def cycles_of(loop: Code, kind: str = "") -> int:
    return sum(
        cycles * count(loop, name)
        for name, cycles in TENSOR_CYCLES.items()
        if name.startswith(kind)
    )


def excess_of(name: str, architecture: int) -> float:
    """Q6_K is bound by issuing: its scales alone take 768 multiply-adds, and its mma are narrow."""
    if name != "Q6_K":
        return 1
    return 1.35 if architecture == 75 else 1.2


@rule("Int8Kernel")
def int8_loops_keep_up_with_their_tensor_cores(kernel: Kernel) -> Iterator[str]:
    for name, loop in loops_of(kernel):
        if loop is None:
            yield f"has no loop that looks like that of {name}"
            continue
        if cycles_of(loop, "IMMA") != STEP_CYCLES:
            yield f"multiplies {name} for {cycles_of(loop, 'IMMA')} cycles, not {STEP_CYCLES}"
        if count(loop, "LDL", "STL"):
            yield f"spills in the loop of {name}"
        if len(loop) >= cycles_of(loop) * excess_of(name, kernel.architecture):
            yield f"issues {len(loop)} instructions for {name}, in {cycles_of(loop)} tensor cycles"


@rule("Int8Kernel")
def int8_loads_are_in_flight_during_a_step(kernel: Kernel) -> Iterator[str]:
    """What a step loads is first used by the next, so nothing from the loads on may wait for it."""
    for name, loop in loops_of(kernel):
        if loop is None:
            continue
        last_barrier = max(index for index, one in enumerate(loop) if one.is_a("BAR"))
        before, in_flight = count(loop[:last_barrier], "LDG"), loads_in_flight(loop)
        if min(before, in_flight) < count(loop, "LDG"):
            yield f"has {min(before, in_flight)} of {count(loop, 'LDG')} loads ahead for {name}"
