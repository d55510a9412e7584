"""What the host model cannot see: the order of memory accesses between kernels and blocks."""

import re
from collections.abc import Iterator

from .cubin import Instruction, Kernel
from .flow import reachable_before
from .rules import rule

WRITES = ("STG", "ST", "ATOMG", "ATOM", "RED", "REDG")
READS = ("LDG", "LD", "LDGSTS")
WAIT, LAUNCH_DEPENDENTS = "ACQBULK", "PREEXIT"


def reads_weights(instruction: Instruction) -> bool:
    """LoadOnce, LoadCached or a constant table. Activations are read with plain loads."""
    return bool(re.match(r"LDG\..*(EF|STRONG\.SM|CONSTANT)", instruction.opcode))


# The three that are left out are launched without overlap.
@rule("(?!PackKernel|RepackKernel|ReadThroughKernel)", architectures=(90, 120))
def only_weights_are_touched_before_the_wait(kernel: Kernel) -> Iterator[str]:
    """Until the wait, the kernel before this one may still be running."""
    early = [
        instruction
        for instruction in reachable_before(kernel.instructions, WAIT)
        if instruction.is_a(*WRITES, *READS, LAUNCH_DEPENDENTS) and not reads_weights(instruction)
    ]
    if early:
        yield f"can reach {early[0]}, and {len(early) - 1} more like it, before its wait"


@rule(architectures=(90, 120))
def only_tables_are_read_as_constants(kernel: Kernel) -> Iterator[str]:
    """The compiler may move such a load above the wait. Bank 4 has the addresses of tables."""
    code = kernel.instructions
    loads = [one for one in code if one.is_a("LDG") and "CONSTANT" in one.opcode]
    if loads and not any("c[0x4]" in one.operands for one in code):
        yield f"has {loads[0]}, and no table to read"


@rule(architectures=(86, 89, 90, 120))
def counters_lie_between_fences(kernel: Kernel) -> Iterator[str]:
    """A block publishes its results, counts itself, and only then reads the others'."""
    order = [one for one in kernel.instructions if one.is_a("MEMBAR", "ATOMG.E.INC", "LDG", "STG")]
    for index, instruction in enumerate(order):
        if not instruction.is_a("ATOMG.E.INC"):
            continue
        neighbours = order[index - 1 : index] + order[index + 1 : index + 2]
        if [one.is_a("MEMBAR") and "GPU" in one.opcode for one in neighbours] != [True, True]:
            yield f"has {instruction} with no fence on one of its sides"
