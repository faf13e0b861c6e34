"""The parameters that every estimator with chains takes."""

import re
from dataclasses import dataclass, fields
from numbers import Real
from typing import Literal, Self

from bhpm_sk.mcmc.instruction_sets import choose_instruction_set
from bhpm_sk.parameters import check_integer
from bhpm_sk.threads import count_threads

MAX_CHAINS = 64
MIN_DRAWS = 20
_MOST_AUTOMATIC_DRAWS = 1000


def _bytes(size: float | str) -> float:
    if isinstance(size, Real) and float(size) > 0:
        return float(size)
    if match := re.fullmatch(r"(\d+\.?\d*) ?([KMGT])B", str(size).upper()):
        return float(float(match[1]) * 1000 ** " KMGT".index(match[2]))
    raise ValueError(f"max_memory must be a number of bytes or text such as '2GB'; got {size!r}.")


@dataclass
class SamplingSettings:
    """Validated settings, with the instruction set resolved."""

    n_chains: int
    n_draws: int | Literal["auto"]
    n_warmup: int | Literal["auto"]
    thin: int
    max_sweeps: int
    max_memory: float | str
    instruction_set: str
    n_jobs: int | None
    verbose: bool

    @classmethod
    def of(cls, estimator: object) -> Self:
        """Collect the settings from an estimator's parameters."""
        return cls(**{field.name: getattr(estimator, field.name) for field in fields(cls)})

    def __post_init__(self) -> None:
        check_integer("n_chains", self.n_chains, 1, MAX_CHAINS)
        check_integer("n_draws", self.n_draws, MIN_DRAWS, or_auto=True)
        check_integer("n_warmup", self.n_warmup, 0, or_auto=True)
        check_integer("thin", self.thin, 1)
        shortest = MIN_DRAWS * (self.thin if self.n_draws == "auto" else 1)
        check_integer("max_sweeps", self.max_sweeps, shortest)
        self.n_jobs = count_threads(self.n_jobs)
        self.instruction_set = choose_instruction_set(self.instruction_set)

    def capacity(self, n_parameters: int) -> int:
        """Return how many draws to keep per chain at most, or refuse if too few fit."""
        bytes_per_draw = 8 * self.n_chains * n_parameters
        room = _bytes(self.max_memory) / bytes_per_draw
        # Thinning by halves can leave the store half empty.
        needed = 2 * MIN_DRAWS if self.n_draws == "auto" else self.n_draws
        if room < needed:
            instead = "" if self.n_draws == "auto" else ", or lower n_draws and raise thin"
            raise ValueError(
                f"{self.n_chains} chains of {needed:,} draws of {n_parameters:,} parameters take "
                f"{needed * bytes_per_draw / 1e6:,.3f} MB, but max_memory is "
                f"{self.max_memory!r}. Raise max_memory{instead}."
            )
        return int(min(room, _MOST_AUTOMATIC_DRAWS)) if self.n_draws == "auto" else self.n_draws
