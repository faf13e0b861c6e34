# Random walks.

cimport cython
from libc.math cimport sqrt

from bhpm_sk.mcmc._random cimport draw_exponential, draw_normal


@cython.final
cdef class Walk(Term):
    """A first-order random walk that sums to zero: a change's mean goes to the intercept.

    It moves as a whole. Its precision is tridiagonal, so that takes linear time.
    """

    cdef Intercept intercept
    cdef Hamiltonian hamiltonian
    cdef const double[::1] stiffness  # 1 / the gap after each time; 0 after the last
    cdef double[::1] typical_curvature
    cdef double[::1] diagonal, below  # of the Cholesky factor L of the precision
    cdef double mean_change

    def set_times(self, stiffness, Intercept intercept):
        self.stiffness, self.intercept = stiffness, intercept
        self.rank = self.size - 1
        self.hamiltonian = Hamiltonian(self.context, self.size)
        self.typical_curvature, self.diagonal, self.below = workspace(3, self.size)
        self.typical_curvature[:] = 1

    cdef double roughness(self) noexcept nogil:
        cdef Py_ssize_t t
        cdef double total = 0
        for t in range(self.size - 1):
            total += self.stiffness[t] * (self.value[t + 1] - self.value[t]) ** 2
        return total

    cdef void factorise(self, const double* curvature) noexcept nogil:
        """As a Kalman filter, which subtracts nothing and so stays accurate for tiny sigma."""
        cdef Py_ssize_t t
        cdef double known = 0, link, precision = 1 / (self.sigma[0] * self.sigma[0])
        for t in range(self.size):
            known, link = known + curvature[t], precision * self.stiffness[t]
            self.diagonal[t] = sqrt(known + link)
            self.below[t] = -link / self.diagonal[t]
            known *= link / (known + link)

    cdef double whiten_slope(self, double* out) noexcept nogil:
        """Add the walk's prior after `change` to `slope`, and solve by L. Return its gain."""
        cdef Py_ssize_t t
        cdef double precision = 1 / (self.sigma[0] * self.sigma[0]), gain = 0
        cdef double step, more, link, tension = 0, carried = 0, slope
        for t in range(self.size):
            slope, tension = self.slope[t] - tension, 0
            if t + 1 < self.size:
                step, more = self.value[t + 1] - self.value[t], self.change[t + 1] - self.change[t]
                link = precision * self.stiffness[t]
                tension = link * (step + more)
                gain -= link * more * (step + more / 2)
            out[t] = (slope + tension - carried) / self.diagonal[t]
            carried = self.below[t] * out[t]
        return gain

    cdef void set_change(self, const double* whitened) noexcept nogil:
        """Solve by the transpose of L."""
        cdef Py_ssize_t t
        cdef double later = 0, total = 0
        for t in reversed(range(self.size)):
            later = self.change[t] = (whitened[t] - self.below[t] * later) / self.diagonal[t]
            total += later
        self.mean_change = total / self.size

    cdef void apply_change(self) noexcept nogil:
        cdef Py_ssize_t t
        for t in range(self.size):
            self.value[t] += self.change[t] - self.mean_change
        self.intercept.value[0] += self.mean_change

    cdef double whiten_force(self, double* force_out) noexcept nogil:
        cdef Py_ssize_t t
        cdef double slope = self.intercept.slope(self.mean_change) / self.size
        for t in range(self.size):
            self.slope[t] += slope
        return self.whiten_slope(force_out) + self.intercept.gain(self.mean_change)

    cdef void update(self) noexcept nogil:
        self.hamiltonian.move(self)

    cdef void start(self, double* force_out) noexcept nogil:
        cdef Py_ssize_t t
        cdef double least = self.intercept.precision / self.size, rate = self.context.tuning_rate
        cdef double total = 0
        # Stretching would multiply rounding errors in the sum until they showed.
        for t in range(self.size):
            total += self.value[t]
        for t in range(self.size):
            self.value[t] -= total / self.size
        self.sum_slopes(&self.likelihood.current)
        self.note_prior_share()
        for t in range(self.size if rate > 0 else 0):
            self.typical_curvature[t] += (1 if rate > 0.55 else 0.5 * rate) * (
                least + max(self.curvature[t], 0.) - self.typical_curvature[t])
        self.factorise(&self.typical_curvature[0])
        self.change[:], self.mean_change = 0, 0
        self.whiten_force(force_out)

    cdef double visit(self, const double* displacement, double* force_out) noexcept nogil:
        self.set_change(displacement)
        cdef double gain = self.likelihood.evaluate_shift(&self.level[0], &self.change[0])
        self.sum_slopes(&self.likelihood.proposed)
        return gain + self.whiten_force(force_out)

    cdef void settle(self) noexcept nogil:
        self.likelihood.accept()
        self.apply_change()

    cdef bint draw_change(self) noexcept nogil:
        cdef Py_ssize_t t
        self.factorise(&self.curvature[0])
        self.change[:] = 0
        self.whiten_slope(&self.curvature[0])
        for t in range(self.size):
            self.curvature[t] += draw_normal(&self.context.random)
        self.set_change(&self.curvature[0])
        if self.intercept.gain(self.mean_change) < -draw_exponential(&self.context.random):
            return False
        self.apply_change()
        return True
