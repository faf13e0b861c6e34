# Textbook updates of one cell at a time. They share no proposal with the vector updates,
# and so are an independent check on them.

cimport cython

from bhpm_sk.mcmc._conditional cimport Conditionals
from bhpm_sk.mcmc._random cimport draw_exponential, draw_normal, draw_uniform
from bhpm_sk.mcmc._vector_math cimport exp, log


cdef struct Cell:
    double count, exposure, mean, precision


cdef inline double log_normal(double x, double mean, double precision) noexcept nogil:
    return 0.5 * (log(precision * 0.15915494309189535) - precision * (x - mean) * (x - mean))


cdef inline double log_poisson(Cell cell, double t) noexcept nogil:
    return cell.count * t - cell.exposure * exp(t)


cdef inline double log_slab(Cell cell, double t) noexcept nogil:
    return log_poisson(cell, t) - 0.5 * cell.precision * (t - cell.mean) * (t - cell.mean)


@cython.final
cdef class ScalarUpdates:
    """Widths are slice widths, or the standard deviations of Metropolis steps."""

    cdef Context context
    cdef bint slices
    cdef const double[::1] gamma_width, theta_width, zero_weight

    def __init__(self, Chain chain, bint slices, gamma_width, theta_width, zero_weight):
        self.context, self.slices = chain.context, slices
        self.gamma_width, self.theta_width, self.zero_weight = gamma_width, theta_width, zero_weight

    cdef void update_gamma(self, Conditionals of, double* value) noexcept nogil:
        cdef Py_ssize_t i
        cdef Cell cell
        for i in range(self.gamma_width.shape[0]):
            cell = Cell(of.count[i], of.exposure[i], of.mean[i], of.precision[i])
            self.step(cell, self.gamma_width[i], &value[i])

    cdef bint update_theta(self, Py_ssize_t i, Cell cell, double pi, double* value) noexcept nogil:
        if pi == 0:
            return self.step(cell, self.theta_width[i], value)
        cdef bint accepted = self.step_on_or_off(
            cell, pi, self.theta_width[i], self.zero_weight[i], value)
        if self.slices and value[0] != 0:
            self.step(cell, self.theta_width[i], value)
        return accepted

    cdef bint step(self, Cell cell, double width, double* value) noexcept nogil:
        if self.slices:
            value[0] = self.slice_from(cell, width, value[0])
            return True
        cdef double new = value[0] + width * draw_normal(&self.context.random)
        return self.accept(log_slab(cell, new) - log_slab(cell, value[0]), new, value)

    cdef inline bint accept(self, double log_ratio, double new, double* value) noexcept nogil:
        if not log_ratio > -draw_exponential(&self.context.random):
            return False
        value[0] = new
        return True

    cdef bint step_on_or_off(
        self, Cell cell, double pi, double width, double weight, double* value
    ) noexcept nogil:
        """Propose zero with probability `weight`, and otherwise a normal step."""
        cdef double old = value[0], new = 0, log_ratio
        if draw_uniform(&self.context.random) >= weight:
            new = old + width * draw_normal(&self.context.random)
        if (old == 0) == (new == 0):
            return self.accept(log_slab(cell, new) - log_slab(cell, old), new, value)
        log_ratio = (  # of leaving zero for whichever value is off it
            log((1 - pi) / pi * weight / (1 - weight))
            + log_poisson(cell, old + new) - log_poisson(cell, 0)
            + log_normal(old + new, cell.mean, cell.precision)
            - log_normal(old + new, 0, 1 / (width * width))
        )
        return self.accept(log_ratio if old == 0 else -log_ratio, new, value)

    cdef double slice_from(self, Cell cell, double width, double old) noexcept nogil:
        """Neal's (2003) stepping out, for at most 50 widths, and shrinking."""
        cdef double height = log_slab(cell, old) - draw_exponential(&self.context.random), new
        cdef double left = old - width * draw_uniform(&self.context.random), right = left + width
        cdef int leftwards = <int>(50 * draw_uniform(&self.context.random))
        cdef int rightwards = 49 - leftwards
        while leftwards and log_slab(cell, left) > height:
            left, leftwards = left - width, leftwards - 1
        while rightwards and log_slab(cell, right) > height:
            right, rightwards = right + width, rightwards - 1
        while True:
            new = left + (right - left) * draw_uniform(&self.context.random)
            if new == old or not log_slab(cell, new) < height:
                return new
            left, right = (new, right) if new < old else (left, new)
