"""Choosing among the builds of a kernel."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from bhpm_sk.mcmc._cpu import SUPPORTED


def available_instruction_sets() -> list[str]:
    """List the builds that this machine can run.

    Returns
    -------
    list of str
        Those of ``"avx512"``, ``"avx2"`` and ``"portable"`` that can be passed as an
        estimator's `instruction_set`, fastest first.
    """
    return [
        name
        for name, supported in SUPPORTED.items()
        if supported and find_spec(f"bhpm_sk.mcmc._kernels_{name}")
    ]


def choose_instruction_set(requested: str) -> str:
    """Resolve "auto", and refuse a build that would crash here."""
    available = available_instruction_sets()
    if requested == "auto":
        return available[0]
    if requested not in available:
        raise ValueError(
            f"instruction_set must be 'auto' or, on this machine, one of {available}; "
            f"got {requested!r}."
        )
    return requested


@cache
def load_build(module: str, instruction_set: str = "auto") -> ModuleType:
    """Import one build of a module that is compiled per instruction set."""
    return import_module(f"{module}_{choose_instruction_set(instruction_set)}")
