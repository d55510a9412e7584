"""The kernels of a library, object or cubin, as NVIDIA's cuobjdump and nvdisasm show them."""

import functools
import importlib.metadata
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

_LINE = re.compile(
    r"^(?:\s+/\*(?P<address>[0-9a-f]{4,})\*/\s+(?:@(?P<predicate>\S+) )?"
    r"(?P<opcode>[\w.]+)(?P<operands>[^;]*);|(?P<label>\.L_x_\d+):)",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Instruction:
    address: int
    predicate: str | None  # "P0", "!P1"
    opcode: str  # With its modifiers: "LDG.E.128"
    operands: str
    targets: tuple[int, ...] = ()  # The addresses that it may branch to.

    def is_a(self, *prefixes: str) -> bool:
        """Whole parts are compared: LDG.E.128 is an LDG and an LDG.E, and LDGSTS is neither."""
        return any(f"{self.opcode}.".startswith(f"{prefix}.") for prefix in prefixes)

    def __str__(self) -> str:
        return f"{self.opcode} at {self.address:#x}"


@dataclass(frozen=True)
class Kernel:
    name: str  # Without namespaces or parameters: "AttendTilesKernel<BlockF16, 128>"
    architecture: int  # 86 for sm_86
    registers: int  # Of a thread.
    stack_bytes: int  # Of a thread: spills, and arrays that could not stay in registers.
    cubin: Path
    symbol: str

    @property
    def instructions(self) -> list[Instruction]:
        """In order of address. The first use disassembles the cubin, at about 2 s a megabyte."""
        return _disassemble(self.cubin)[self.symbol]

    def __str__(self) -> str:
        return f"{self.name} on sm_{self.architecture}"


def read_kernels(binary: Path, folder: Path) -> list[Kernel]:
    """Its cubins are unpacked into `folder`, which must be empty and outlast the kernels."""
    cubins = [binary]
    if binary.suffix != ".cubin":
        _output(_tool("cuobjdump"), "-xelf", "all", binary.resolve(), cwd=folder)
        cubins = sorted(folder.glob("*.cubin"))
    return [kernel for cubin in cubins for kernel in _kernels_of(cubin)]


def short_name(demangled: str) -> str:
    """As Kernel.name, of a function's whole name."""
    name = re.sub(r"\(anonymous namespace\)::|\w+::|^void ", "", demangled)
    return re.sub(r"\([^()]*\)$", "", name)


def _kernels_of(cubin: Path) -> list[Kernel]:
    named = re.search(r"sm_(\d+)", cubin.name)
    if not named:
        raise ValueError(f"{cubin} does not have its architecture, such as sm_86, in its name")
    usage = _output(_tool("cuobjdump"), "-res-usage", cubin)
    found = re.findall(r"Function (\S+):\s+REG:(\d+) STACK:(\d+)", usage)
    names = _output("c++filt", *(symbol for symbol, _, _ in found)).splitlines()
    return [
        Kernel(short_name(name), int(named[1]), int(registers), int(stack), cubin, symbol)
        for name, (symbol, registers, stack) in zip(names, found, strict=True)
    ]


@functools.cache
def _disassemble(cubin: Path) -> dict[str, list[Instruction]]:
    listing = _output(_tool("nvdisasm"), "--print-code", cubin)
    sections = re.split(r"^\.text\.(\S+):$", listing, flags=re.MULTILINE)
    return dict(zip(sections[1::2], map(parse, sections[2::2]), strict=True))


def parse(listing: str) -> list[Instruction]:
    """Of one function, as nvdisasm prints it."""
    lines: list[re.Match[str]] = []
    # A label stands for the index of the instruction that follows it.
    labels = {}
    for line in _LINE.finditer(listing):
        if line["label"]:
            labels[line["label"]] = len(lines)
        else:
            lines.append(line)

    def instruction(line: re.Match[str]) -> Instruction:
        opcode, operands = line["opcode"], line["operands"].strip()
        named = re.findall(r"\.L_x_\d+", operands) if opcode.startswith(("BRA", "BRX")) else []
        targets = tuple(int(lines[labels[label]]["address"], 16) for label in named)
        return Instruction(int(line["address"], 16), line["predicate"], opcode, operands, targets)

    return [instruction(line) for line in lines]


@functools.cache
def _tool(name: str) -> Path:
    """From its package in tests/requirements.txt."""
    files = importlib.metadata.files(f"nvidia-cuda-{name}") or []
    return next(Path(str(file.locate())) for file in files if file.name == name)


def _output(*command: str | Path, cwd: Path | None = None) -> str:
    return subprocess.run(
        command, cwd=cwd, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, check=True
    ).stdout
