# Moves that trade one term against another and change no cell's mean. Only priors notice
# them, so they are Gibbs steps that never touch the data.

cimport cython
from libc.math cimport sqrt

from bhpm_sk.mcmc._random cimport draw_exponential, draw_normal
from bhpm_sk.mcmc._vector_math cimport add_multiple, dot


cdef class Trade:
    cdef void move(self) noexcept nogil:
        """Make the trade."""


@cython.final
cdef class Nesting(Trade):
    """Each level of a term against the levels of a factor that lie within it."""

    cdef Term outer, inner
    cdef const int[::1] parent

    def __init__(self, Term outer, Factor inner, parent):
        self.outer, self.inner, self.parent = outer, inner, parent

    cdef void move(self) noexcept nogil:
        cdef Py_ssize_t i
        cdef double precision = 1 / (self.inner.sigma[0] * self.inner.sigma[0])
        self.outer.slope[:], self.outer.curvature[:] = 0, 0
        for i in range(self.inner.size):
            self.outer.slope[self.parent[i]] += precision * self.inner.value[i]
            self.outer.curvature[self.parent[i]] += precision
        if self.outer.draw_change():
            for i in range(self.inner.size):
                self.inner.value[i] -= self.outer.change[self.parent[i]]


@cython.final
cdef class Ridge(Trade):
    """The intercept and the coefficients or a term against a term, along a few directions in turn.

    Each direction is a row of `of_outer` and `of_inner` and an entry of `of_intercept`.
    The pulls are those rows times the matrices of the two priors' roughness.
    """

    cdef Intercept intercept
    cdef double[::1] outer, outer_sigma
    cdef Term inner
    cdef const double[::1] of_intercept, outer_length, inner_length
    cdef const double[:, ::1] of_outer, of_inner, outer_pull, inner_pull

    def __init__(self, Intercept intercept, outer, outer_sigma, Term inner, directions):
        self.intercept, self.inner = intercept, inner
        self.outer, self.outer_sigma = outer, outer_sigma
        self.of_intercept, self.of_outer, self.of_inner = directions[:3]
        self.outer_pull, self.inner_pull = directions[3:]
        self.outer_length = np.multiply(self.of_outer, self.outer_pull).sum(axis=1)
        self.inner_length = np.multiply(self.of_inner, self.inner_pull).sum(axis=1)

    cdef void move(self) noexcept nogil:
        cdef Py_ssize_t j, n_outer = self.outer.shape[0]
        cdef double outer_precision = 1 / (self.outer_sigma[0] * self.outer_sigma[0])
        cdef double inner_precision = 1 / (self.inner.sigma[0] * self.inner.sigma[0])
        cdef double precision, slope, distance, shift
        for j in range(self.of_intercept.shape[0]):
            shift = self.of_intercept[j]
            precision = (
                self.intercept.precision * shift * shift
                + outer_precision * self.outer_length[j] + inner_precision * self.inner_length[j]
            )
            slope = (
                self.intercept.precision * shift * (self.intercept.mean - self.intercept.value[0])
                - outer_precision * dot(&self.outer_pull[j, 0], &self.outer[0], n_outer)
                - inner_precision * dot(
                    &self.inner_pull[j, 0], &self.inner.value[0], self.inner.size)
            )
            distance = slope / precision + draw_normal(&self.inner.context.random) / sqrt(precision)
            shift *= distance
            if self.intercept.rate_precision != 0 and (
                self.intercept.normal_gain(shift) - self.intercept.gain(shift)
                > draw_exponential(&self.inner.context.random)
            ):
                continue
            self.intercept.value[0] += shift
            add_multiple(distance, &self.of_outer[j, 0], n_outer, &self.outer[0])
            add_multiple(distance, &self.of_inner[j, 0], self.inner.size, &self.inner.value[0])
