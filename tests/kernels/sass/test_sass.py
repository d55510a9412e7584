"""The rules, on the machine code that the build has made, and the means by which they look."""

import pytest

from .cubin import parse, read_kernels
from .flow import inner_loops, loads_in_flight, reachable_before
from .launches import resident_blocks
from .rules import ARCHITECTURES, all_rules


@pytest.fixture(scope="module")
def kernels(build_dir, tmp_path_factory):
    library = build_dir / "libplimsoll_cuda.so"
    if not library.exists():
        pytest.skip("this build has no CUDA")
    return read_kernels(library, tmp_path_factory.mktemp("cubins"))


# One test, so that one process disassembles.
def test_every_kernel_keeps_the_rules(kernels):
    built = {kernel.architecture for kernel in kernels}
    problems = []
    known = [kernel for kernel in kernels if kernel.architecture in ARCHITECTURES]
    if sum(resident_blocks(kernel) is None for kernel in known) > len(known) / 4:
        problems.append("the recorded launches are not matched with the kernels")
    for rule in all_rules():
        if built & set(rule.architectures) and not any(map(rule.covers, kernels)):
            problems.append(f"{rule.check.__name__} is for no kernel")
        problems += rule.problems(kernels)
    assert not problems, "\n".join(problems)


def code_of(text):
    """A line that ends with a colon is a label."""
    lines = [line.strip() for line in text.strip().splitlines()]
    return parse(
        "\n".join(
            line if line.endswith(":") else f"  /*{16 * number:04x}*/  {line} ;"
            for number, line in enumerate(lines)
        )
    )


@pytest.mark.parametrize(
    ("branch", "is_reached"),
    [
        ("@P0 BRA `(.L_x_1)", True),
        ("BRA P1, `(.L_x_1)", True),
        ('BRX R2 -0x10 (*"BRANCH_TARGETS .L_x_0,.L_x_1"*)', True),
        ("BRA `(.L_x_0)", False),
        ("@P0 EXIT", False),
    ],
)
def test_a_path_round_the_wait_is_found(branch, is_reached):
    code = code_of(f"{branch}\n.L_x_0:\nACQBULK\n.L_x_1:\nSTG.E [R2.64], R0\nEXIT")
    assert any(one.is_a("STG") for one in reachable_before(code, "ACQBULK")) == is_reached


def test_the_innermost_loop_and_its_loads_are_found():
    code = code_of("""
        .L_x_0:
        NOP
        .L_x_1:
        LDG.E.128 R4, [R2.64]
        LDG.E R8, [R2.64+0x10]
        IDP.4A R0, R7, R1, R0
        LDG.E R9, [R2.64+0x20]
        @P0 BRA `(.L_x_1)
        @P1 BRA `(.L_x_0)
    """)
    (loop,) = inner_loops(code, "IDP")
    assert (len(loop), loads_in_flight(loop)) == (5, 2)
    assert inner_loops(code, "HMMA") == []
