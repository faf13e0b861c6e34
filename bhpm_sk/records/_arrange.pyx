"""Sorting rows by patient, in time proportional to their number."""
from bhpm_sk.tables._prefetch cimport AHEAD, prefetch

import numpy as np


def sort_by_patient(
    const int[::1] patient,
    Py_ssize_t n_patients,
    const Py_ssize_t[::1] label,
    const int[::1] date,
    const int[::1] second_date=None,
):
    """Return where each patient's rows start, and rows of a label and one or two dates.

    Rows whose patient is -1 come first, and so belong to nobody.
    """
    cdef Py_ssize_t i, row, n = patient.shape[0]
    cdef bint has_second = second_date is not None
    cdef int[::1] next_row = np.zeros(n_patients + 2, dtype=np.intc)
    cdef int[:, ::1] rows = np.empty((n, 2 + has_second), dtype=np.intc)
    with nogil:
        for i in range(n):
            next_row[patient[i] + 2] += 1
        for i in range(n_patients + 1):
            next_row[i + 1] += next_row[i]
        for i in range(n):
            if i + 2 * AHEAD < n:
                prefetch(&next_row[patient[i + 2 * AHEAD] + 1])
                prefetch(&rows[next_row[patient[i + AHEAD] + 1], 0])
            row = next_row[patient[i] + 1]
            next_row[patient[i] + 1] += 1
            rows[row, 0], rows[row, 1] = label[i], date[i]
            if has_second:
                rows[row, 2] = second_date[i]
    return np.asarray(next_row)[:n_patients + 1], np.asarray(rows)
