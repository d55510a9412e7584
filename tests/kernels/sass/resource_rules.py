"""Registers, stack and shared memory."""

import re
from collections.abc import Iterator

from .cubin import Kernel
from .launches import resident_blocks
from .rules import rule

# The kernels that may have a stack, and its bytes.
STACKS = {
    # An array in the slow path of sincosf.
    "MatvecKernel|FinishQkvKernel|FinishHeadsKernel|PoolKeysKernel": 32,
    "PickTokenKernel": 16,  # On sm_120. It is one block a row, over a few tokens.
}

# The blocks that a multiprocessor must hold at once: from sm_86, and in sm_75's 64 KiB of shared
# memory. The first match counts, and any other kernel needs one.
RESIDENT_BLOCKS = {
    r"AttendTilesKernel<\w+, 64>": (2, 2),
    "AttendTilesKernel": (2, 1),
    r"AttendSplitKernel<\w+, 1>": (3, 3),
    "AttendSplitKernel": (2, 2),
    "MatmulKernel<[24]>": (3, 3),
    "MatmulKernel<8>|GroupedMmaKernel|DeltaNetKernel<16>": (2, 1),
    "DeltaNetKernel": (2, 2),
}


@rule()
def nothing_spills(kernel: Kernel) -> Iterator[str]:
    allowed = next((size for names, size in STACKS.items() if re.match(names, kernel.name)), 0)
    if kernel.stack_bytes > allowed:
        yield f"has {kernel.stack_bytes} bytes of stack, and may have {allowed}"


@rule()
def enough_blocks_are_resident(kernel: Kernel) -> Iterator[str]:
    matches = (blocks for names, blocks in RESIDENT_BLOCKS.items() if re.match(names, kernel.name))
    usual, on_turing = next(matches, (1, 1))
    wanted = on_turing if kernel.architecture == 75 else usual
    resident = resident_blocks(kernel)
    if resident is not None and resident < wanted:
        yield f"has room for {resident} blocks on a multiprocessor, and counts on {wanted}"
