"""Registers and stack."""

import re
from collections.abc import Iterator

from .cubin import Kernel
from .rules import rule

# The kernels that may have a stack, and its bytes.
STACKS = {
    "MatvecKernel|FinishQkvKernel": 32,  # An array in the slow path of sincosf.
    "SampleKernel": 24,  # Spills outside its loops over the vocabulary.
}


@rule()
def nothing_spills(kernel: Kernel) -> Iterator[str]:
    allowed = next((size for names, size in STACKS.items() if re.match(names, kernel.name)), 0)
    if kernel.stack_bytes > allowed:
        yield f"has {kernel.stack_bytes} bytes of stack, and may have {allowed}"
