"""Sampling until converged."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bhpm_sk.mcmc.layout import Layout
from bhpm_sk.mcmc.posterior import Posterior
from bhpm_sk.mcmc.runner import Chain, Runner
from bhpm_sk.mcmc.settings import MIN_DRAWS, SamplingSettings
from bhpm_sk.mcmc.trace import Estimates, Trace

MIN_ESS = 400
MAX_R_HAT = 1.01
MAX_PROBABILITY_ERROR = 0.01

_FIRST_WARMUP = 200
_FIRST_ROUND = 512
_WARMUP_IN_AUTOCORRELATION_TIMES = 5


@dataclass(frozen=True)
class Diagnostics:
    """How a fit's chains ran. Every figure uses all sweeps after warm-up.

    Attributes
    ----------
    converged : bool
        Whether `min_ess` is at least 400, `max_r_hat` at most 1.01 and
        `max_probability_mcse` at most 0.01.
    min_ess, max_r_hat : float
        The worst effective sample size and split R-hat of any parameter.
    max_probability_mcse : float
        The largest Monte Carlo standard error of a reported probability.
    worst_parameter : str
        The one that is furthest from its target, or nearest to missing it.
    n_chains, n_warmup, n_sweeps, n_draws, thin : int
        Each chain ran `n_warmup` and then `n_sweeps` sweeps, and stored every `thin`-th
        of the latter, `n_draws` in all.
    instruction_set : str
        The build of the sampler. A seed repeats its results on the same build.
    cpu_seconds : float
        Spent in the chains, warm-up included.
    """

    converged: bool
    min_ess: float
    max_r_hat: float
    max_probability_mcse: float
    worst_parameter: str
    n_chains: int
    n_warmup: int
    n_sweeps: int
    n_draws: int
    thin: int
    instruction_set: str
    cpu_seconds: float


class _Progress:
    """How far the estimates are from the targets."""

    def __init__(self, estimates: Estimates, layout: Layout) -> None:
        self.estimates = estimates
        ess, r_hat = estimates.ess[: layout.n_parameters], estimates.r_hat[: layout.n_parameters]
        errors = estimates.mcse[layout.n_parameters :]
        self.min_ess, self.max_r_hat = float(ess.min()), float(r_hat.max())
        self.max_error = float(errors.max(initial=0))
        # All three shrink as 1 / sweeps, so each says how many times longer to run.
        with np.errstate(divide="ignore"):
            of_parameters = np.maximum(MIN_ESS / ess, (r_hat - 1) / (MAX_R_HAT - 1))
        shortfalls = np.concatenate([of_parameters, (errors / MAX_PROBABILITY_ERROR) ** 2])
        self.worst = int(shortfalls.argmax())
        self.shortfall = float(np.nan_to_num(shortfalls[self.worst], nan=np.inf))


def sample(
    build_chain: Callable[[np.random.SeedSequence], Chain],
    layout: Layout,
    settings: SamplingSettings,
    seed: np.random.SeedSequence,
) -> tuple[Posterior, Diagnostics]:
    """Warm the chains up and sample, for as long as asked or until they have converged."""
    capacity = settings.capacity(layout.n_stored)
    chains = [build_chain(own) for own in seed.spawn(settings.n_chains)]

    def new_trace() -> Trace:
        return Trace(chains[0].state, len(chains), layout.n_stored, capacity, settings.thin)

    if settings.n_draws == "auto":
        length = max(_FIRST_ROUND, MIN_DRAWS * settings.thin)
        longest = settings.max_sweeps
    else:
        length = longest = settings.n_draws * settings.thin
    may_restart = settings.n_warmup == "auto"

    with Runner(chains, settings.n_jobs, settings.verbose) as runner:
        runner.warm_up(_FIRST_WARMUP if settings.n_warmup == "auto" else settings.n_warmup)
        trace = new_trace()
        while True:
            runner.extend(trace, min(length, longest))
            progress = _Progress(trace.estimates(settings.n_jobs), layout)
            n_warmup = chains[0].n_sweeps - trace.n_sweeps
            autocorrelation_time = len(chains) * trace.n_sweeps / max(progress.min_ess, 1)
            needed = _WARMUP_IN_AUTOCORRELATION_TIMES * autocorrelation_time
            if may_restart and n_warmup < min(needed, longest):
                # The chains forget slowly, so their start may still show: begin again.
                del trace
                runner.warm_up(n_warmup)
                trace = new_trace()
            elif progress.shortfall <= 1 or trace.n_sweeps >= longest:
                break
            if settings.n_draws == "auto" and trace.n_sweeps:
                length = int(length * np.clip(1.1 * progress.shortfall, 1.25, 4))
            elif settings.n_draws == "auto":
                length = min(2 * length, longest)

    diagnostics = Diagnostics(
        converged=progress.shortfall <= 1,
        min_ess=progress.min_ess,
        max_r_hat=progress.max_r_hat,
        max_probability_mcse=progress.max_error,
        worst_parameter=layout.describe(progress.worst),
        n_chains=len(chains),
        n_warmup=n_warmup,
        n_sweeps=trace.n_sweeps,
        n_draws=trace.draws.shape[1],
        thin=trace.thin,
        instruction_set=settings.instruction_set,
        cpu_seconds=runner.cpu_seconds,
    )
    if not diagnostics.converged:
        _warn(diagnostics, "max_sweeps" if settings.n_draws == "auto" else "n_draws or thin")
    return Posterior(layout, trace.draws, progress.estimates), diagnostics


def _warn(diagnostics: Diagnostics, parameter: str) -> None:
    warnings.warn(
        f"The chains have not converged after {diagnostics.n_sweeps:,} sweeps each; the worst "
        f"parameter is {diagnostics.worst_parameter}. The smallest effective sample size is "
        f"{diagnostics.min_ess:.0f} (needs {MIN_ESS}), the largest R-hat "
        f"{diagnostics.max_r_hat:.3f} ({MAX_R_HAT}) and the largest error of a probability "
        f"{diagnostics.max_probability_mcse:.3f} ({MAX_PROBABILITY_ERROR}). Raise {parameter}.",
        ConvergenceWarning,
        stacklevel=4,
    )
