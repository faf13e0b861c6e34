"""Running chains side by side, with a progress bar and a prompt response to Ctrl-C."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from bhpm_sk.mcmc.trace import Trace
from bhpm_sk.threads import count_threads


class Chain(Protocol):
    """The Python face of the `Chain` in _chain.pxi."""

    state: NDArray[np.float64]
    n_sweeps: int

    def warm_up(self, n_sweeps: int) -> None:
        """Run while tuning."""

    def sample(self, *trace_arguments: Any) -> None:
        """Run and record."""

    def cancel(self) -> None:
        """Stop a run in another thread."""


class Runner:
    """Threads for the chains. The calling thread only waits, so it can be interrupted.

    These are not joblib's threads: its Dask backend would send the chains away from
    their buffers.
    """

    def __init__(self, chains: Sequence[Chain], n_jobs: int | None, verbose: bool) -> None:
        self.chains = chains
        self.cpu_seconds = 0.0
        self._threads = ThreadPoolExecutor(min(count_threads(n_jobs), len(chains)))
        self._bar = tqdm(total=0, unit=" sweeps") if verbose else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for chain in self.chains:
            chain.cancel()
        self._threads.shutdown()
        if self._bar is not None:
            self._bar.close()

    def warm_up(self, n_sweeps: int) -> None:
        """Tune every chain for `n_sweeps`."""
        self._run("Warming up", n_sweeps, lambda i: self.chains[i].warm_up(n_sweeps))

    def extend(self, trace: Trace, stop: int) -> None:
        """Sample until `trace` covers `stop` sweeps of every chain."""
        trace.make_room(stop, self._threads.map)
        self._run(
            "Sampling",
            stop - trace.n_sweeps,
            lambda i: self.chains[i].sample(*trace.arguments(i, stop)),
        )
        trace.n_sweeps = stop

    def _run(self, stage: str, n_sweeps: int, job: Callable[[int], None]) -> None:
        def timed(chain: int) -> float:
            start = time.thread_time()
            job(chain)
            return time.thread_time() - start

        if self._bar is not None:
            self._bar.total += n_sweeps * len(self.chains)
            self._bar.set_description(stage)
        futures = [self._threads.submit(timed, chain) for chain in range(len(self.chains))]
        running = True
        while running:
            running = bool(wait(futures, timeout=0.1).not_done)
            if self._bar is not None:
                self._bar.update(sum(chain.n_sweeps for chain in self.chains) - self._bar.n)
        self.cpu_seconds += sum(future.result() for future in futures)
