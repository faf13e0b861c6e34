"""Time BayesianHierarchicalPoisson beside R bhpm, JAGS, nutpie and NumPyro, where installed.

"sampling" is the effective draws of the worst-mixing parameter per CPU-second, on R's
model, with 4 unthinned chains. Each side is charged for its kept sweeps only.

"job" is the wall time and peak memory, in a new process and after imports, of reading the
table, fitting with default settings, and getting diagnostics, summary and probabilities.
"""

import argparse
import gc
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from common import peak_megabytes, reference_data, show, worst_ess
from peers import pymc_models
from sklearn.base import clone

from bhpm_sk import BayesianHierarchicalPoisson, available_instruction_sets, read_table

# For each table: its file, its baseline, and the sweeps that each chain keeps.
TABLES = {
    "demo": ("bhpm/demo.cluster.data.txt", 1, 40_000),
    "multi": ("bhpm/bhpm.multi.treatments.txt", 1, 8_000),
    "cdisc": ("cdisc_pilot/table.csv", "Placebo", 16_000),
}
N_CHAINS, SEEDS = 4, (1, 2, 3)
R_HEADERS = {
    "cluster": "Cluster",
    "outcome_group": "Outcome.Grp",
    "outcome": "Outcome",
    "treatment": "Trt.Grp",
    "count": "Count",
    "exposure": "Exposure",
}


def r_has(package: str) -> bool:
    """Tell whether Rscript can load a package."""
    command = ["Rscript", "-e", f"library({package})"]
    return (
        bool(shutil.which("Rscript"))
        and not subprocess.run(command, capture_output=True).returncode
    )


def run_r(mode: str, name: str, folder: Path, *arguments: object) -> list[float] | None:
    """Run the peer on a table in R's format; None if it fails, as it can for lack of memory."""
    path, baseline, _ = TABLES[name]
    table = read_table(reference_data() / path)
    arms = [baseline, *sorted(set(table["treatment"]) - {baseline})]
    table["treatment"] = table["treatment"].map({arm: i + 1 for i, arm in enumerate(arms)})
    table.rename(columns=R_HEADERS).to_csv(folder / "table.txt", sep=" ", index=False, quoting=2)
    script = Path(__file__).parent / "peers" / ("jags.R" if mode == "jags" else "bhpm.R")
    command = ["Rscript", script, mode, folder / "table.txt", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    if "RESULT" not in result.stdout:
        print(f"R failed on {name} (status {result.returncode}): {result.stderr[-200:].strip()}")
        return None
    return [float(figure) for figure in result.stdout.split("RESULT")[1].split()]


def r_efficiency(name: str, point_mass: bool, folder: Path) -> float:
    """Return R's effective draws per CPU-second."""
    kept = TABLES[name][2]
    burnin = kept // 2
    result = run_r("draws", name, folder, point_mass, N_CHAINS, burnin, kept, folder / "draws")
    if result is None:
        return np.nan
    draws = np.memmap(folder / "draws", np.float64, "r").reshape(-1, N_CHAINS, kept)
    return worst_ess(draws.transpose(1, 2, 0)) / (result[0] * kept / (kept + burnin))


def other_peers(name: str, point_mass: bool, folder: Path) -> dict[str, float]:
    """Return the efficiency of JAGS with a point mass, and of the gradient samplers without."""
    path, baseline, kept = TABLES[name]
    if point_mass:
        result = (
            run_r("jags", name, folder, kept // 4, folder / "draws") if r_has("rjags") else None
        )
        if result is None:
            return {}
        draws = np.fromfile(folder / "draws").reshape(1, -1, kept // 4)
        return {"JAGS": worst_ess(draws.transpose(0, 2, 1)) / result[0]}
    if not pymc_models.IS_INSTALLED:
        return {}
    table = read_table(reference_data() / path)
    models = [pymc_models.outcomes(table, baseline, centred) for centred in (True, False)]
    names = [variable.name for variable in models[0].free_RVs]
    peers = {"nutpie": max(pymc_models.sample(model, names, 500)[0] for model in models)}
    if find_spec("numpyro"):
        peers["NumPyro"] = pymc_models.sample_with_numpyro(models[0], 2000)
    return peers


def our_efficiencies(name: str, point_mass: bool) -> dict[str, float]:
    """Return each build's effective draws per CPU-second, from the medians of three seeds.

    The builds run the same chain but for rounding, so the first one's draws serve for all.
    """
    path, baseline, kept = TABLES[name]
    table, builds = read_table(reference_data() / path), available_instruction_sets()
    size = {"n_chains": N_CHAINS, "n_draws": kept, "n_warmup": 500, "n_jobs": 1}
    model = BayesianHierarchicalPoisson.published(baseline=baseline, point_mass=point_mass, **size)

    def fit(build: str, seed: int) -> BayesianHierarchicalPoisson:
        return clone(model).set_params(instruction_set=build, random_state=seed).fit(table)

    # Timed back to back: a virtual machine can take seconds to hand back memory that lay idle.
    seconds = {b: np.median([fit(b, s).diagnostics_.cpu_seconds for s in SEEDS]) for b in builds}
    ess = np.median([worst_ess(fit(builds[0], seed)._posterior.draws) for seed in SEEDS])
    return {build: ess / (own * kept / (kept + 500)) for build, own in seconds.items()}


def our_job(name: str) -> tuple[float, float]:
    """Return the seconds and megabytes of the default job."""
    path, baseline, _ = TABLES[name]
    gc.collect()  # of what the imports left, as R's system.time does
    start = time.perf_counter()
    table = read_table(reference_data() / path)
    model = BayesianHierarchicalPoisson(baseline=baseline, random_state=1).fit(table)
    model.summary()
    model.signals()
    assert model.converged_
    return time.perf_counter() - start, peak_megabytes()


def compare_sampling(names: list[str], with_r: bool, folder: Path) -> None:
    """Print the efficiency of every build, and the first one's ratio to the best peer's."""
    rows = []
    for name in names:
        for point_mass in (True, False):
            ours = our_efficiencies(name, point_mass)
            peers = {"R": r_efficiency(name, point_mass, folder) if with_r else np.nan}
            peers |= other_peers(name, point_mass, folder) if with_r else {}
            ratio = next(iter(ours.values())) / pd.Series(peers).max()
            rows.append({"table": name, "point mass": point_mass, **ours, "ratio": ratio, **peers})
    show("Effective draws of the worst parameter per CPU-second; - is absent", rows)


def compare_jobs(names: list[str], with_r: bool, folder: Path) -> None:
    """Print the time and memory of the default job; ours is the median of five processes."""
    rows = []
    for name in names:
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            seconds, megabytes = np.median(list(pool.map(our_job, [name] * 5)), axis=0)
        peer = run_r("job", name, folder, True, 1) if with_r else None
        if with_r and peer is None:
            print("R's figures for it are of half its default length, and so are lower bounds.")
            peer = run_r("job", name, folder, True, 0.5)
        r_seconds, r_kilobytes = peer or (np.nan, np.nan)
        rows.append(
            {
                "table": name,
                "seconds": seconds,
                "MB": megabytes,
                "R seconds": r_seconds,
                "R MB": r_kilobytes * 1.024e-3,
                "ratio": r_seconds / seconds,
            }
        )
    show("The whole default job", rows)


def main() -> None:
    """Run the measures that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measures", nargs="+", choices=["sampling", "job"])
    parser.add_argument("--tables", nargs="+", choices=list(TABLES), default=list(TABLES))
    parser.add_argument("--without-r", action="store_true")
    options = parser.parse_args()
    with_r = not options.without_r and r_has("bhpm")
    if not with_r:
        print("R bhpm is absent or not wanted: timing bhpm_sk alone.")
    with tempfile.TemporaryDirectory() as folder:
        for measure, compare in (("sampling", compare_sampling), ("job", compare_jobs)):
            if measure in (options.measures or [measure]):
                compare(options.tables, with_r, Path(folder))


if __name__ == "__main__":
    main()
