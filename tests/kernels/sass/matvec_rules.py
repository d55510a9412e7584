"""The inner loops of the matrix-vector product, which is nearly all of a decode step."""

from collections.abc import Iterator

from .cubin import Kernel
from .flow import count, inner_loops, loads_in_flight
from .rules import rule

# Instructions in one round of each type's loop, in which a lane multiplies 256 weights. The code
# does not say which loop is whose, so they are compared in order of length.
ROUND_INSTRUCTIONS = {
    "Q8_0": 217,
    "Q4_0": 308,
    "Q4_1": 308,
    "Q4_K": 444,
    "Q5_0": 444,
    "Q5_1": 449,
    "Q2_K": 521,
    "Q6_K": 578,
    "Q5_K": 591,
    "IQ4_NL": 678,
    "Q3_K": 681,
    "IQ4_XS": 751,
    "FP4": 880,
    "codebooks": 1107,
}
ALLOWED_GROWTH = 1.1


@rule("MatvecKernel<1>", architectures=(86, 89, 90, 120))
def matvec_loops_stay_short(kernel: Kernel) -> Iterator[str]:
    lengths = sorted(map(len, inner_loops(kernel.instructions, "IDP")))
    if len(lengths) != len(ROUND_INSTRUCTIONS):
        yield f"has {len(lengths)} inner loops, where {len(ROUND_INSTRUCTIONS)} are known"
        return
    for length, (name, known) in zip(lengths, ROUND_INSTRUCTIONS.items(), strict=True):
        if length > ALLOWED_GROWTH * known:
            yield f"has a loop of {length} instructions, where that of {name} had {known}"


@rule("MatvecKernel<1>", architectures=(86, 89, 90, 120))
def matvec_issues_a_round_before_it_waits(kernel: Kernel) -> Iterator[str]:
    for loop in inner_loops(kernel.instructions, "IDP"):
        # A codebook's entry can be read only once its index has arrived.
        weights = [one for one in loop if "CONSTANT" not in one.opcode]
        loads, in_flight = count(weights, "LDG"), loads_in_flight(weights)
        if in_flight < loads:
            yield f"has only {in_flight} of {loads} loads in flight in the loop from {loop[0]}"
