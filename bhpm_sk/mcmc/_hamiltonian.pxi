# Hamiltonian Monte Carlo for a block whose posterior is roughly a known normal.
# Needs _chain.pxi.

cimport cython
from libc.math cimport sin, tan

from bhpm_sk.mcmc._random cimport draw_exponential, draw_normal, draw_uniform
from bhpm_sk.mcmc._vector_math cimport add_multiple, clip, dot, exp


cdef class Landscape:
    """A log density, in coordinates where it is about standard normal, but for its centre."""

    cdef void start(self, double* force_out) noexcept nogil:
        """Give the gradient at the current state."""

    cdef double visit(self, const double* displacement, double* force_out) noexcept nogil:
        """Give the gradient elsewhere, and return the gain in log density."""

    cdef void settle(self) noexcept nogil:
        """Make the last place visited the current state."""


@cython.final
cdef class Hamiltonian:
    """Leapfrog steps, sized so that on a standard normal each is an exact rotation.

    A quarter turn then gives an independent draw, and one step may make all of it. The less
    normal the posterior, the smaller warm-up makes the angle of a step.
    """

    cdef Context context
    cdef Py_ssize_t size
    cdef readonly double angle
    cdef double[::1] displacement, momentum, force

    def __init__(self, Context context, Py_ssize_t size):
        self.context, self.size, self.angle = context, size, 1
        self.displacement, self.momentum, self.force = workspace(3, size)

    cdef void move(self, Landscape landscape) noexcept nogil:
        cdef double* momentum = &self.momentum[0]
        cdef double* force = &self.force[0]
        cdef double quarter_turn = 1.5707963267948966, gain = 0, u, angle, kick, drift
        cdef Py_ssize_t i, n_steps = <Py_ssize_t>clip(quarter_turn / self.angle + 0.5, 1, 48)
        # Now and then take short steps, which get out of places where the curvature is high.
        u = draw_uniform(&self.context.random)
        angle = self.angle * (0.85 + 0.3 * u if u > 0.06 else 0.05 + 6 * u)
        kick, drift = tan(angle / 2), sin(angle)

        for i in range(self.size):
            momentum[i], self.displacement[i] = draw_normal(&self.context.random), 0
        cdef double log_ratio = dot(momentum, momentum, self.size) / 2
        landscape.start(force)
        for i in range(n_steps):
            add_multiple(kick, force, self.size, momentum)
            add_multiple(drift, momentum, self.size, &self.displacement[0])
            gain = landscape.visit(&self.displacement[0], force)
            add_multiple(kick, force, self.size, momentum)
        log_ratio += gain - dot(momentum, momentum, self.size) / 2

        if log_ratio > -draw_exponential(&self.context.random):
            landscape.settle()
        if self.context.tuning_rate > 0:
            self.angle *= exp(self.context.tuning_rate * (exp(clip(log_ratio, -50, 0)) - 0.75))
            self.angle = clip(self.angle, 1e-3, quarter_turn)
