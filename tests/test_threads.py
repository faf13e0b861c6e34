"""Work that is shared among threads."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

from threadpoolctl import threadpool_info, threadpool_limits

from bhpm_sk.threads import map_chunks


def test_overlapping_calls_leave_blas_as_they_found_it():
    started, may_end = [Event(), Event()], [Event(), Event()]

    def call(i):
        map_chunks(lambda _: (started[i].set(), may_end[i].wait(10)), 16, 10**6, 2)

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(2) as threads:
        before, calls = threadpool_info(), []
        for i in range(2):
            calls.append(threads.submit(call, i))
            started[i].wait(10)
        for i in range(2):  # the first in is the first out
            may_end[i].set()
            calls[i].result()
        assert threadpool_info() == before
