# Sums over, and copies to, the members of groups.

cimport cython

import numpy as np


@cython.final
cdef class Grouping:
    """A map from members to groups, held as runs: fastest when members are sorted."""

    cdef Py_ssize_t n_groups, n_runs
    cdef const Py_ssize_t[::1] start
    cdef const Py_ssize_t[::1] group

    def __init__(self, group_of_member):
        starts = np.flatnonzero(np.diff(group_of_member, prepend=-1))
        self.start = np.append(starts, len(group_of_member))
        self.group = group_of_member[starts]
        self.n_runs = len(starts)
        self.n_groups = group_of_member.max() + 1

    cdef void sum(
        self, const double* first, const double* second, double* first_out, double* second_out
    ) noexcept nogil:
        """Add up two arrays at once, which takes little longer than one."""
        cdef Py_ssize_t run, i, stop
        cdef double first_total, second_total
        for i in range(self.n_groups):
            first_out[i] = second_out[i] = 0
        for run in range(self.n_runs):
            first_total = second_total = 0
            i, stop = self.start[run], self.start[run + 1]
            while i + 4 <= stop:  # in fours, so that few additions wait for the one before
                first_total += (first[i] + first[i + 2]) + (first[i + 1] + first[i + 3])
                second_total += (second[i] + second[i + 2]) + (second[i + 1] + second[i + 3])
                i += 4
            for i in range(i, stop):
                first_total += first[i]
                second_total += second[i]
            first_out[self.group[run]] += first_total
            second_out[self.group[run]] += second_total

    cdef void spread(self, const double* of_group, double* out) noexcept nogil:
        """Give each member its group's value."""
        cdef Py_ssize_t run, i
        cdef double value
        for run in range(self.n_runs):
            value = of_group[self.group[run]]
            for i in range(self.start[run], self.start[run + 1]):
                out[i] = value
