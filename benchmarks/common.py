"""What the benchmarks share: reference data, one measure of efficiency, and printing."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bhpm_sk import available_instruction_sets


def reference_data() -> Path:
    """Return the folder of reference data, or stop."""
    if "BHPM_SK_REFERENCE_DATA" not in os.environ:
        sys.exit("Set BHPM_SK_REFERENCE_DATA to the folder of reference data.")
    return Path(os.environ["BHPM_SK_REFERENCE_DATA"])


def worst_ess(draws: NDArray[np.float64]) -> float:
    """Return the least effective sample size in draws indexed [chain, draw, parameter].

    It is ArviZ's ESS of the mean. Parameters that never move are left out.
    """
    import arviz as az  # late, so as not to add to the memory that other benchmarks measure

    blocks = (
        np.moveaxis(draws[:, :, i : i + 64], 2, 0).copy() for i in range(0, draws.shape[2], 64)
    )
    moving = (own for block in blocks for own in block if np.ptp(own) > 0)
    return min(float(az.ess(own, method="mean")) for own in moving)


def peak_megabytes() -> float:
    """Return this process's peak resident memory, on Linux."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1.024e-3


def show(title: str, rows: list[dict[str, object]]) -> None:
    """Print a table of results."""
    print(f"\n{title} ({os.cpu_count()} cores, {available_instruction_sets()[0]})")
    table = pd.DataFrame(rows)
    print(table.to_string(index=False, float_format=_three_digits, na_rep="-"), flush=True)


def _three_digits(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
