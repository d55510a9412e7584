"""Finds and applies the rules, which are the functions marked with @rule in any *_rules.py here."""

import importlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .cubin import Kernel

ARCHITECTURES = (75, 86, 89, 90, 120)

# Yields a phrase for each thing that is wrong: "has 16 bytes of stack, and may have 0".
Check = Callable[[Kernel], Iterator[str]]


@dataclass(frozen=True)
class Rule:
    check: Check
    names: str  # A regular expression for the start of Kernel.name.
    architectures: Sequence[int]

    def covers(self, kernel: Kernel) -> bool:
        return kernel.architecture in self.architectures and bool(re.match(self.names, kernel.name))

    def problems(self, kernels: Sequence[Kernel]) -> list[str]:
        covered = filter(self.covers, kernels)
        return [f"{kernel} {problem}" for kernel in covered for problem in self.check(kernel)]


_RULES: list[Rule] = []


def rule(names: str = "", architectures: Sequence[int] = ARCHITECTURES) -> Callable[[Check], Check]:
    def register(check: Check) -> Check:
        _RULES.append(Rule(check, names, architectures))
        return check

    return register


def all_rules() -> list[Rule]:
    for file in sorted(Path(__file__).parent.glob("*_rules.py")):
        importlib.import_module(f".{file.stem}", __package__)
    return _RULES
