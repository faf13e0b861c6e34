"""The sweeps of the grouped-outcome model. Compiled once per instruction set."""

include "../mcmc/_chain.pxi"
include "../mcmc/_grouping.pxi"
include "../mcmc/_level.pxi"
include "_point_mass.pxi"
include "_scalar.pxi"
include "_comparison.pxi"
include "_overall.pxi"


@cython.final
cdef class OutcomeChain(Chain):
    """The variants of R bhpm, which are one `Comparison`."""

    cdef readonly Comparison cells
    cdef double[::1] cluster_effect

    def set_model(self, Comparison cells, cluster_effect):
        """The last is where to report s, or None."""
        self.cells, self.cluster_effect = cells, cluster_effect

    def set_data(self, count, exposure):
        self.cells.set_data(count, exposure)

    cdef void prepare(self) noexcept nogil:
        self.cells.prepare()

    cdef void sweep(self) noexcept nogil:
        self.cells.sweep()
        if self.cluster_effect is not None:
            self.report_cluster_effects(self.cells.gamma.parent)

    cdef void report_cluster_effects(self, Level moved) noexcept nogil:
        """The chain moves mu_gamma + s, which the data determine, in place of s."""
        cdef Py_ssize_t i
        for i in range(self.cluster_effect.shape[0]):
            self.cluster_effect[i] = moved.value[i] - moved.mean[i] + moved.crossed_mean[i]
