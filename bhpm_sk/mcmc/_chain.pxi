# What every sampler is built on: its working memory, random-walk steps and sweep loop.
# Included, not imported, so that it is compiled for each sampler's instruction set.

cimport cython
from libc.math cimport sqrt
from libc.stdint cimport int64_t

from bhpm_sk.mcmc._random cimport Random, draw_exponential, draw_uniform, seed_random
from bhpm_sk.mcmc._vector_math cimport exp

import numpy as np


def workspace(Py_ssize_t n_rows, Py_ssize_t size):
    """Return rows of zeros that start on a cache line and share none with another chain."""
    cdef Py_ssize_t padded = (size + 7) // 8 * 8
    memory = np.zeros(n_rows * padded + 8)
    cdef double[::1] view = memory
    cdef Py_ssize_t skip = (-<size_t>&view[0] % 64) // sizeof(double)
    return memory[skip:skip + n_rows * padded].reshape(n_rows, padded)[:, :size]


@cython.final
cdef class Objects:
    """A list that can be read without the GIL."""

    cdef readonly tuple items
    cdef size_t[::1] addresses
    cdef Py_ssize_t size

    def __init__(self, items):
        self.items = tuple(items)
        self.addresses = np.array([id(item) for item in self.items], dtype=np.uintp)
        self.size = len(self.items)

    cdef inline void* at(self, Py_ssize_t i) noexcept nogil:
        return <void*>self.addresses[i]


@cython.final
cdef class Context:
    """What all the moves of one chain share."""

    cdef Random random
    cdef double tuning_rate  # zero after warm-up, when no move may adapt
    cdef bint has_started  # false in the first sweep, when some variables have no value yet
    cdef object generator

    def __init__(self, seed):
        self.generator = np.random.SFC64(seed)
        seed_random(&self.random, self.generator)


@cython.final
cdef class RandomWalk:
    """Symmetric Metropolis steps for several scalars, each tuned during warm-up."""

    cdef Context context
    cdef double[::1] width

    def __init__(self, Context context, Py_ssize_t size, double width):
        self.context = context
        self.width = workspace(1, size)[0]
        self.width[:] = width

    cdef inline double step(self, Py_ssize_t i) noexcept nogil:
        # Leaving out the short steps mixes half as fast again as a normal proposal.
        cdef double u = 2 * draw_uniform(&self.context.random) - 1
        return self.width[i] * (u + (0.5 if u >= 0 else -0.5))

    cdef inline bint accepts(self, Py_ssize_t i, double log_ratio) noexcept nogil:
        cdef bint accepted = log_ratio > -draw_exponential(&self.context.random)
        if self.context.tuning_rate > 0:
            self.width[i] *= exp(self.context.tuning_rate * (accepted - 0.3))
        return accepted


cdef class Chain:
    """A Markov chain whose variables lie in one vector. Subclasses supply `sweep`."""

    cdef readonly object state
    cdef readonly int64_t n_sweeps  # since the start, for the progress bar
    cdef double[::1] values
    cdef Context context
    cdef volatile bint cancelled

    def __init__(self, Py_ssize_t size, seed):
        self.state = workspace(1, size)[0]
        self.values = self.state
        self.context = Context(seed)

    cdef void prepare(self) noexcept nogil:
        """Recompute whatever is cached, since `state` may have been set from outside."""

    cdef void sweep(self) noexcept nogil:
        """Update every variable once."""

    cdef inline void advance(self) noexcept nogil:
        self.sweep()
        self.n_sweeps += 1
        self.context.has_started = True

    def refresh(self):
        """Take note of a `state` that was set from outside."""
        self.prepare()

    def cancel(self):
        """Make a run in another thread return after its current sweep."""
        self.cancelled = True

    def warm_up(self, int64_t n_sweeps):
        """Run while tuning, and record nothing."""
        cdef int64_t _
        with nogil:
            self.prepare()
            for _ in range(n_sweeps):
                if self.cancelled:
                    break
                self.context.tuning_rate = 2 / sqrt(self.n_sweeps + 10.)
                self.advance()
            self.context.tuning_rate = 0

    def sample(
        self,
        int64_t first,
        int64_t stop,
        int64_t batch_size,
        int64_t thin,
        const double[::1] origin,
        cython.floating[:, ::1] batch_sums,
        double[::1] squares,
        cython.floating[:, ::1] draws,
    ):
        """Run sweeps `first` to `stop` and record them in this chain's part of a `Trace`."""
        cdef int64_t sweep
        cdef Py_ssize_t i, row
        cdef double deviation
        with nogil:
            self.prepare()
            for sweep in range(first, stop):
                if self.cancelled:
                    break
                self.advance()
                row = sweep // batch_size
                for i in range(origin.shape[0]):
                    deviation = self.values[i] - origin[i]
                    batch_sums[row, i] += deviation
                    squares[i] += deviation * deviation
                if (sweep + 1) % thin == 0:
                    row = sweep // thin
                    for i in range(draws.shape[1]):
                        draws[row, i] = self.values[i]
