"""Our models written for PyMC under the same priors, and sampled by nutpie or NumPyro."""

import time
import warnings
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
from common import worst_ess

IS_INSTALLED = bool(find_spec("pymc") and find_spec("nutpie"))


def regression(table: pd.DataFrame, parameters: dict[str, Any], centred: bool) -> Any:
    """Return the default `HierarchicalPoissonRegressor`, without walks or exposure."""
    import pymc as pm

    def linear(prefix: str, columns: list[str], intercept: Any) -> Any:
        if not columns:
            return intercept
        design = pd.get_dummies(table[columns], drop_first=True, dtype=float)
        design = design[sorted(design, key=lambda name: columns.index(name.split("_")[0]))]
        spread = np.where(design.isin([0, 1]).all(), 1, design.std(ddof=0))
        coef = pm.Normal(f"{prefix}coef", 0, 2.5 / spread)
        pm.Deterministic(f"{prefix}intercept", intercept - pm.math.dot(design.mean().values, coef))
        return intercept + pm.math.dot((design - design.mean()).to_numpy(), coef)

    counts, factors = table["count"].to_numpy(int), parameters.get("random_effects", [])
    fixed = parameters.get("fixed_effects", [c for c in table if c not in ["count", *factors]])
    with pm.Model() as model:
        crude = np.log((counts.sum() + 0.5) / len(counts))
        log_mean = linear("", fixed, pm.Normal("centre" if fixed else "intercept", crude, 2.5))
        for name in factors:
            codes, levels = pd.factorize(table[name], sort=True)
            sigma = pm.Exponential(f"sigma_{name}", 1)
            if centred:
                effect = pm.Normal(f"effect_{name}", 0, sigma, shape=len(levels))
            else:
                standard = pm.Normal(f"standard_{name}", shape=len(levels))
                effect = pm.Deterministic(f"effect_{name}", sigma * standard)
            log_mean = log_mean + effect[codes]
        law, arguments = "Poisson", {"mu": pm.math.exp(log_mean)}
        if parameters.get("family") == "negative_binomial":
            law = "NegativeBinomial"
            arguments["alpha"] = pm.Deterministic("dispersion", pm.Exponential("phi", 1) ** -2)
        if zero := parameters.get("zero_inflated"):
            law = f"ZeroInflated{law}"
            if zero is True:
                arguments["psi"] = 1 - pm.Beta("zero_prob", 1, 1)
            else:
                log_odds = linear("zero_", zero, pm.Logistic("zero_centre"))
                arguments["psi"] = pm.math.sigmoid(-log_odds)
        getattr(pm, law)("count", **arguments, observed=counts)
    return model


def outcomes(table: pd.DataFrame, baseline: object, centred: bool) -> Any:
    """Return the published model of grouped outcomes without a point mass."""
    import pymc as pm

    arms = [baseline, *sorted(set(table["treatment"]) - {baseline})]
    arm = pd.Index(arms).get_indexer(table["treatment"])
    pair = table.groupby(["cluster", "outcome"]).ngroup().to_numpy()
    group = pd.factorize(table.groupby(pair)["outcome_group"].first())[0]

    def hierarchy(name: str, n: int) -> Any:
        top, shape = pm.Normal(f"mu_{name}_0", 0, np.sqrt(10), shape=(n, 1)), (n, group.max() + 1)
        tau2 = pm.InverseGamma(f"tau2_{name}_0", 3, 1, shape=(n, 1))
        mean = pm.Normal(f"mu_{name}", top, tau2**0.5, shape=shape)
        variance = pm.InverseGamma(f"sigma2_{name}", 3, 1, shape=shape)
        mean, sd = mean[:, group], variance[:, group] ** 0.5
        if centred:
            return pm.Normal(name, mean, sd)
        standard = pm.Normal(f"standard_{name}", shape=(n, len(group)))
        return pm.Deterministic(name, mean + sd * standard)

    with pm.Model() as model:
        gamma, theta = hierarchy("gamma", 1), hierarchy("theta", len(arms) - 1)
        rates = pm.math.exp(pm.math.concatenate([gamma, gamma + theta])[arm, pair])
        pm.Poisson("count", table["exposure"].to_numpy() * rates, observed=table["count"])
    return model


def sample_with_numpyro(model: Any, n_draws: int) -> float:
    """Return NumPyro's effective draws per CPU-second, in one chain, after compiling and tuning."""
    import jax
    from numpyro.infer import MCMC, NUTS
    from pymc.sampling.jax import get_jaxified_logp

    kernel = NUTS(potential_fn=get_jaxified_logp(model, negative_logp=False))
    chain = MCMC(kernel, num_warmup=500, num_samples=n_draws, progress_bar=False)
    chain.run(jax.random.key(0), init_params=list(model.initial_point().values()))
    step = jax.jit(
        lambda state: jax.lax.scan(
            lambda s, _: (s := kernel.sample(s, (), {}), s.z), state, length=n_draws
        )[1]
    )
    compiled, start = step.lower(chain.last_state).compile(), time.process_time()
    draws = np.hstack([np.reshape(values, (n_draws, -1)) for values in compiled(chain.last_state)])
    return worst_ess(draws[None]) / (time.process_time() - start)


def shrinkage(table: pd.DataFrame) -> Any:
    """Return the default `GammaPoissonShrinkage`, with a rate per unit."""
    import pymc as pm

    counts, exposure = table["count"].to_numpy(), table["exposure"].to_numpy()
    smallest = exposure.min() * counts.sum() / exposure.sum()
    with pm.Model() as model:
        shape = pm.Deterministic("shape", pm.math.exp(pm.Logistic("log_shape", np.log(smallest))))
        rate = pm.Deterministic("rate", shape * pm.math.exp(-pm.Flat("log_mean")))
        rates = pm.Gamma("lambda", alpha=shape, beta=rate, shape=len(table))
        pm.Poisson("count", rates * exposure, observed=counts)
    return model


def sample(
    model: Any, names: list[str], n_draws: int, target_accept: float = 0.8
) -> tuple[float, np.ndarray]:
    """Return the better of two mass matrices' effective draws per CPU-second, and its draws.

    Compiling is not counted, and tuning only by the gradients that the kept draws took.
    """
    import nutpie

    compiled, best = nutpie.compile_pymc_model(model), (0.0, np.empty(0))
    for low_rank in (False, True):
        start = time.process_time()
        with warnings.catch_warnings(action="ignore"):
            trace = nutpie.sample(
                compiled,
                draws=n_draws,
                chains=4,
                seed=1,
                target_accept=target_accept,
                progress_bar=False,
                low_rank_modified_mass_matrix=low_rank,
            )
        seconds = time.process_time() - start
        kept, tuning = (
            float(trace[g]["n_steps"].sum()) for g in ("sample_stats", "warmup_sample_stats")
        )
        draws = np.dstack(
            [trace["posterior"][name].values.reshape(4, n_draws, -1) for name in names]
        )
        efficiency = worst_ess(draws) / (seconds * kept / (kept + tuning))
        best = max(best, (efficiency, draws), key=lambda run: run[0])
    return best
