"""The sweep of the regression model. Compiled once per instruction set."""
from bhpm_sk.mcmc._vector_math cimport exp

include "../mcmc/_chain.pxi"
include "../mcmc/_hamiltonian.pxi"
include "_likelihood.pxi"
include "_terms.pxi"
include "_factor.pxi"
include "_walk.pxi"
include "_ridges.pxi"
include "_coefficients.pxi"


@cython.final
cdef class Report:
    """Turns an intercept and standardised coefficients into those of the user's columns."""

    cdef const double[::1] standard, centre, scale
    cdef double[::1] reported
    cdef bint as_probability

    def __init__(self, standard, centre, scale, reported, bint as_probability):
        self.standard, self.centre, self.scale, self.reported = standard, centre, scale, reported
        self.as_probability = as_probability

    cdef void write(self) noexcept nogil:
        cdef Py_ssize_t j
        cdef double intercept = self.standard[0]
        for j in range(self.scale.shape[0]):
            self.reported[j + 1] = self.standard[j + 1] * self.scale[j]
            intercept -= self.centre[j] * self.reported[j + 1]
        self.reported[0] = 1 / (1 + exp(-intercept)) if self.as_probability else intercept


@cython.final
cdef class RegressionChain(Chain):
    cdef readonly Likelihood likelihood
    cdef readonly Coefficients coefficients
    cdef readonly Objects terms
    cdef Objects trades, reports

    def set_model(self, Likelihood likelihood, Coefficients coefficients, terms, trades, reports):
        self.likelihood, self.coefficients = likelihood, coefficients
        self.terms, self.trades, self.reports = Objects(terms), Objects(trades), Objects(reports)

    cdef void prepare(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.likelihood.size):
            self.likelihood.current.log_mean[i] = self.likelihood.log_exposure[i]
        for i in range(self.terms.size):
            (<Term>self.terms.at(i)).add_to(self.likelihood.current.log_mean)
        self.coefficients.prepare()

    cdef void sweep(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.terms.size):
            self.update_term(<Term>self.terms.at(i))
        self.coefficients.move(self.n_sweeps)
        for i in range(self.trades.size):
            (<Trade>self.trades.at(i)).move()
        for i in range(self.terms.size):
            (<Term>self.terms.at(i)).update_sigma()
        for i in range(self.reports.size):
            (<Report>self.reports.at(i)).write()

    cdef void update_term(self, Term term) noexcept nogil:
        term.update()
        # Stretching costs a pass over the cells, and is seldom needed if the data are strong.
        if term.prior_share > 0.15 or self.n_sweeps % 8 == 0:
            term.stretch()
        if self.likelihood.is_inflated and self.n_sweeps % 4 == 1:
            term.explain_zeros_anew()
