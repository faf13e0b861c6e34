"""Count the signals that the default pipeline invents when the CDISC arms are shuffled."""

import argparse

import numpy as np
from common import reference_data, show
from joblib import Parallel, delayed
from sklearn.pipeline import make_pipeline

from bhpm_sk import BayesianHierarchicalPoisson, PatientRecords, PersonTimeAggregator, read_table


def has_signals(seed: int, strata: list[str]) -> bool:
    """Give the patients each other's treatments, and fit."""
    adsl, adae = (read_table(reference_data() / f"cdisc_pilot/{n}.xpt") for n in ("adsl", "adae"))
    adsl["TRT01A"] = np.random.default_rng(seed).permutation(adsl["TRT01A"].to_numpy())
    model = BayesianHierarchicalPoisson(baseline="Placebo", random_state=seed, n_jobs=1)
    make_pipeline(PersonTimeAggregator(strata), model).fit(PatientRecords.from_adam(adsl, adae))
    return not model.signals().empty


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shuffles", type=int, default=100)
    seeds = range(parser.parse_args().shuffles)
    rows = []
    for strata in ([], ["SEX"]):
        flagged = Parallel(n_jobs=-1)(delayed(has_signals)(seed, strata) for seed in seeds)
        rows.append({"strata": strata, "shuffles": len(seeds), "with any signal": sum(flagged)})
    show("The CDISC trial with shuffled arms", rows)
