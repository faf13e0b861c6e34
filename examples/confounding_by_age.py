"""From patient records to signals, in a cohort where age drives both drug and outcome.

Only outcome_12 is truly affected. Older patients get the new drug and have outcome_01.
"""

from sklearn.pipeline import make_pipeline

from bhpm_sk import (
    BayesianHierarchicalPoisson,
    PatientRecords,
    PersonTimeAggregator,
    PropensityStrata,
)
from bhpm_sk.datasets import simulate_cohort

records = PatientRecords(*simulate_cohort(n_patients=40_000, random_state=0))
aggregators = {
    "No strata": PersonTimeAggregator(),
    "Age bands": PersonTimeAggregator(age_bands=[0, 50, 60, 70, 80]),
    "Propensity strata": PersonTimeAggregator(
        covariates=["age", "sex"], stratifier=PropensityStrata(5)
    ),
}

flagged = {}
for name, aggregator in aggregators.items():
    model = BayesianHierarchicalPoisson(baseline="old", random_state=0)
    make_pipeline(aggregator, model).fit(records)
    flagged[name] = sorted(set(model.signals()["outcome"]))
    print(f"{name}: signals for {', '.join(flagged[name])}")

print(f"\n{aggregator.balance_.round(2).to_string(index=False)}")
