"""From a trial's ADaM files to its safety signals, as for the CDISC pilot study."""

import argparse
from pathlib import Path

from sklearn.pipeline import make_pipeline

from bhpm_sk import BayesianHierarchicalPoisson, PatientRecords, PersonTimeAggregator

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="holds adsl.xpt and adae.xpt")
parser.add_argument("--baseline", default="Placebo")
options = parser.parse_args()

records = PatientRecords.from_adam(options.folder / "adsl.xpt", options.folder / "adae.xpt")
aggregator = PersonTimeAggregator()
model = BayesianHierarchicalPoisson(baseline=options.baseline, random_state=0)
make_pipeline(aggregator, model).fit(records)

signals = model.signals()
shown = ["treatment", "outcome", "count", "baseline_count", "rate_ratio", "p_increase"]
print(records, aggregator.accounting_.query("rows > 0").to_string(index=False), sep="\n")
print(f"\n{signals[shown].round(2).to_string(index=False)}")
