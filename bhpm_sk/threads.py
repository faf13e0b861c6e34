"""Sharing work on arrays among threads, in chunks that fit the processor's cache."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from numbers import Integral
from threading import Lock
from typing import TypeVar

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

Result = TypeVar("Result")
_VALUES_PER_CHUNK = 250_000


class _SingleThreadedBlas:
    """The limit is the whole process's, so of overlapping users only the last may lift it."""

    def __init__(self) -> None:
        self._lock, self._n_users = Lock(), 0

    @cached_property
    def _libraries(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self._lock:
            if not self._n_users:
                self._limit = self._libraries.limit(limits=1)
            self._n_users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._n_users -= 1
            if not self._n_users:
                self._limit.restore_original_limits()


_single_threaded_blas = _SingleThreadedBlas()


def count_threads(n_jobs: int | None) -> int:
    """Resolve `n_jobs` for threads of our own, whatever backend joblib has."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or not n_jobs):
        raise ValueError(f"n_jobs must be None or a non-zero integer; got {n_jobs!r}.")
    if n_jobs is None or n_jobs > 0:
        return n_jobs or 1
    # joblib and Dask tell each of their workers its share of the cores in this way.
    share = os.environ.get("OMP_NUM_THREADS", "")
    return max((int(share) if share.isdigit() else cpu_count()) + 1 + n_jobs, 1)


def chunks(n_rows: int, row_size: int) -> Iterator[slice]:
    """Split rows of `row_size` values each."""
    size = max(_VALUES_PER_CHUNK // row_size, 8)
    return (slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size))


def map_chunks(
    function: Callable[[slice], Result], n_rows: int, row_size: int, n_jobs: int | None
) -> list[Result]:
    """Apply a function to each of the `chunks`, on several threads."""
    parts, n_threads = list(chunks(n_rows, row_size)), count_threads(n_jobs)
    if min(len(parts), n_threads) < 2:
        return list(map(function, parts))
    with _single_threaded_blas, ThreadPoolExecutor(n_threads) as threads:
        return list(threads.map(function, parts))
