"""Questions about the order in which a kernel's instructions run."""

import re
from collections.abc import Sequence

from .cubin import Instruction

Code = Sequence[Instruction]


def count(code: Code, *prefixes: str) -> int:
    return sum(instruction.is_a(*prefixes) for instruction in code)


def reachable_before(code: Code, prefix: str) -> list[Instruction]:
    """What can run, on any path from the entry, before the first such instruction.

    A call is taken to return. The only functions that kernels call are the compiler's own, for
    division and the like.
    """
    index_of = {instruction.address: index for index, instruction in enumerate(code)}
    seen: set[int] = set()
    waiting = [0]
    while waiting:
        index = waiting.pop()
        instruction = code[index]
        if index in seen or (instruction.is_a(prefix) and not instruction.predicate):
            continue
        seen.add(index)
        if instruction.is_a("BRX") and not instruction.targets:
            raise ValueError(f"nvdisasm does not say where {instruction} leads")
        waiting += [index_of[target] for target in instruction.targets]
        if _may_go_on(instruction):
            waiting.append(index + 1)
    return [code[index] for index in sorted(seen)]


def _may_go_on(instruction: Instruction) -> bool:
    if instruction.predicate or not instruction.is_a("BRA", "BRX", "EXIT", "RET", "BPT"):
        return True
    # A branch may have a condition among its operands too.
    return instruction.is_a("BRA") and "," in instruction.operands


def inner_loops(code: Code, *prefixes: str) -> list[Code]:
    """The innermost of the loops that hold such an instruction, in order of address.

    A loop is all that lies between a backward branch and its target, so both sides of an `if`
    within it count.
    """
    index_of = {instruction.address: index for index, instruction in enumerate(code)}
    ends: dict[int, int] = {}
    for index, instruction in enumerate(code):
        for target in instruction.targets:
            if target < instruction.address:
                ends[index_of[target]] = index + 1
    found: list[range] = []
    for first, end in sorted(ends.items(), key=lambda loop: loop[1] - loop[0]):
        holds_another = any(first <= inner.start < end or first in inner for inner in found)
        if not holds_another and count(code[first:end], *prefixes):
            found.append(range(first, end))
    return [code[loop.start : loop.stop] for loop in sorted(found, key=lambda loop: loop.start)]


def loads_in_flight(code: Code) -> int:
    """The most global loads into registers that are issued in a row with no use of any of them."""
    most = loads = 0
    pending: set[int] = set()
    for instruction in code:
        registers = [int(number) for number in re.findall(r"\bR(\d+)", instruction.operands)]
        is_load = instruction.is_a("LDG")
        if pending.intersection(registers[1:] if is_load else registers):
            pending.clear()
            loads = 0
        if is_load:
            parts = instruction.opcode.split(".")
            words = 4 if "128" in parts else 2 if "64" in parts else 1
            pending.update(range(registers[0], registers[0] + words))
            loads += 1
            most = max(most, loads)
    return most
