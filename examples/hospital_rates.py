"""One set of hospitals under ever better models, judged against their true rates."""

import numpy as np

from bhpm_sk import GammaPoissonShrinkage, HierarchicalPoissonRegressor
from bhpm_sk.datasets import simulate_hospitals

hospitals = simulate_hospitals(random_state=0)
latest = hospitals[hospitals["year"] == hospitals["year"].max()]
models = {
    "exponential, ignoring size": GammaPoissonShrinkage(unit="hospital", shape=1, exposure=None),
    "exponential, with exposure": GammaPoissonShrinkage(unit="hospital", shape=1),
    "estimated shape": GammaPoissonShrinkage(unit="hospital"),
    "teaching, regions and years": HierarchicalPoissonRegressor(
        fixed_effects=["teaching"], random_effects=["region", "hospital"], random_walks=["year"]
    ),
}

errors = {}
for name, model in models.items():
    rates = model.set_params(random_state=0).fit(hospitals).predict(latest) / latest["exposure"]
    errors[name] = np.abs(np.log(rates / latest["true_rate"])).mean()
    print(f"{name}: the last year's log rates are out by {errors[name]:.3f} on average")

table = models["estimated shape"].rates_.sort_values("crude_rate", ascending=False)
print(f"\nThe highest crude rates:\n{table.head().round(2).to_string(index=False)}")
