"""Find which outcomes a treatment affects, in a simulated study whose truth is known."""

from bhpm_sk import BayesianHierarchicalPoisson
from bhpm_sk.datasets import simulate_outcomes

study = simulate_outcomes(random_state=0)
model = BayesianHierarchicalPoisson(random_state=0).fit(study.table)
signals = model.signals().merge(study.truth)

print(f"{len(signals)} signals among {len(model.effects_)} effects; converged: {model.converged_}")
shown = ["cluster", "outcome", "rate_ratio", "rate_ratio_low", "rate_ratio_high", "p_increase"]
print(signals[[*shown, "true_rate_ratio"]].round(2).to_string(index=False))
