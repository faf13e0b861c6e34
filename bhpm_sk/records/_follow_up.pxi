# From one patient's episodes to the days that they spend in each cell.

cimport cython
from libc.stdint cimport int64_t
from libc.stdlib cimport qsort

from bhpm_sk.records._calendar cimport birthday, year_of

import numpy as np

from bhpm_sk.tables.dates import NO_DATE as _NO_DATE

cdef int NO_DATE = _NO_DATE


cpdef enum Design:
    AS_TREATED
    FIRST_TREATMENT
    INTENTION_TO_TREAT


cpdef enum Overlap:
    COMBINATION
    LATEST
    EACH


cpdef enum Status:
    NO_EPISODE
    NOT_A_NEW_USER
    SEVERAL_FIRST_TREATMENTS
    NO_COVERED_DAY
    FOLLOWED


cdef struct Rules:
    int design, overlap
    int start_days, lag_days
    int washout_days  # negative for none
    int study_start, study_end


cdef struct Span:
    int label  # a treatment or a cell
    int first, last  # both included


cdef inline int64_t pack(int day, int index) noexcept nogil:
    """Make one number that sorts by day."""
    return <int64_t>day * 0x100000000LL + index


cdef int compare(const void* a, const void* b) noexcept nogil:
    cdef int64_t left = (<const int64_t*>a)[0], right = (<const int64_t*>b)[0]
    return (left > right) - (left < right)


cdef inline void sort(int64_t* keys, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef int64_t key, other
    if n > 32:
        qsort(keys, n, sizeof(int64_t), compare)
        return
    # An insertion sort without a branch on the keys, which no processor could predict.
    for i in range(1, n):
        key = keys[i]
        for j in range(i):
            other = keys[j]
            keys[j] = min(key, other)
            key = max(key, other)
        keys[i] = key


cdef Span[::1] new_spans(Py_ssize_t size):
    return np.empty(size + 1, dtype=[(name, np.intc) for name in ("label", "first", "last")])


@cython.final
cdef class FollowUp:
    """`follow` leaves one patient's `segments`: runs of covered days in one cell, in order.

    Two segments are disjoint or, under EACH, have the same days. A cell is numbered by its
    treatment (the last being the combination), stratum, age band and calendar period.
    """

    cdef Rules rules
    cdef int combination, cells_per_treatment
    cdef const int[::1] ages, periods  # where each band and period starts

    cdef int64_t[::1] keys
    cdef int[::1] latest_spell, birthdays
    cdef Span[::1] episodes, spells, active, segments
    cdef Py_ssize_t n_episodes, n_spells, n_segments
    cdef int first_day, last_day  # outside these, no day is covered

    def __init__(self, rules, n_treatments, cells_per_treatment, ages, periods, most_episodes):
        self.rules = rules
        self.combination, self.cells_per_treatment = n_treatments, cells_per_treatment
        self.ages, self.periods = ages, periods
        self.keys = np.empty(most_episodes + 1, dtype=np.int64)
        self.latest_spell = np.zeros(n_treatments + 1, dtype=np.intc)
        self.birthdays = np.empty(len(ages) + 1, dtype=np.intc)
        self.episodes, self.spells = new_spans(most_episodes), new_spans(most_episodes)
        self.active = new_spans(most_episodes)
        at_once = min(n_treatments, most_episodes) if self.rules.overlap == EACH else 1
        self.segments = new_spans((2 * most_episodes + len(ages) + len(periods)) * at_once)

    cdef Status follow(
        self, const Span* episodes, Py_ssize_t n, int birth, int observed_from, int observed_to,
        int first_cell,
    ) noexcept nogil:
        self.n_segments = self.n_episodes = 0
        if n == 0:
            return NO_EPISODE
        self.first_day = self.rules.study_start
        if observed_from != NO_DATE:
            self.first_day = max(self.first_day, observed_from)
        self.last_day = min(self.rules.study_end, observed_to)
        self.put_in_order(episodes, n)
        if self.rules.washout_days >= 0 and not self.keep_from_new_use(observed_from):
            return NOT_A_NEW_USER
        self.merge_into_spells()
        if self.rules.design != AS_TREATED and self.n_spells and not self.keep_first_treatment():
            return SEVERAL_FIRST_TREATMENTS
        self.cut_into_segments(birth, first_cell)
        return FOLLOWED if self.n_segments else NO_COVERED_DAY

    cdef void put_in_order(self, const Span* episodes, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(n):
            self.keys[i] = pack(episodes[i].first, i)
        sort(&self.keys[0], n)
        for i in range(n):
            self.episodes[i] = episodes[<int>self.keys[i]]
        self.n_episodes = n

    cdef bint keep_from_new_use(self, int observed_from) noexcept nogil:
        """Drop the episodes before the first to follow a washout that was observed."""
        cdef Py_ssize_t i, j
        cdef int start, untreated_since = observed_from
        for i in range(self.n_episodes):
            start = self.episodes[i].first
            if start >= self.first_day and start - untreated_since >= self.rules.washout_days:
                self.n_episodes -= i
                for j in range(self.n_episodes):
                    self.episodes[j] = self.episodes[i + j]
                return True
            untreated_since = max(untreated_since, self.episodes[i].last + 1)
        return False

    cdef void merge_into_spells(self) noexcept nogil:
        """Leave the spells that reach the patient's window, from their first covered day."""
        cdef Py_ssize_t i, n = 0
        cdef Span episode
        cdef int open_spell
        for i in range(self.n_episodes):
            episode = self.episodes[i]
            episode.last += self.rules.lag_days
            open_spell = self.latest_spell[episode.label]  # which may be an earlier patient's
            if (
                open_spell < n and self.spells[open_spell].label == episode.label
                and episode.first <= self.spells[open_spell].last + 1
            ):
                self.spells[open_spell].last = max(self.spells[open_spell].last, episode.last)
            else:
                self.spells[n], self.latest_spell[episode.label] = episode, n
                n += 1
        self.n_spells = 0
        for i in range(n):
            self.spells[i].first += self.rules.start_days
            self.spells[self.n_spells] = self.spells[i]
            self.n_spells += self.spells[i].last >= self.first_day

    cdef bint keep_first_treatment(self) noexcept nogil:
        """Apply the design, or say that two treatments share the first day."""
        cdef Py_ssize_t i
        if self.n_spells > 1 and self.spells[1].first == self.spells[0].first:
            return False
        if self.rules.design == INTENTION_TO_TREAT:
            self.n_spells, self.spells[0].last = 1, self.last_day
        for i in range(1, self.n_spells):
            if self.spells[i].label != self.spells[0].label:
                self.n_spells, self.last_day = i, min(self.last_day, self.spells[i].first - 1)
                break
        return True

    cdef void cut_into_segments(self, int birth, int first_cell) noexcept nogil:
        cdef Py_ssize_t i, kept, n_active = 0, waiting = 0
        cdef int band = 0, period = 0, n_bands = self.ages.shape[0], year, last
        cdef int n_periods = self.periods.shape[0], day = max(self.first_day, self.periods[0])
        if n_bands and birth != NO_DATE:
            year = year_of(birth)
            for i in range(n_bands):
                self.birthdays[i] = birthday(birth, year, self.ages[i])
            day = max(day, self.birthdays[0])
        else:
            band = n_bands  # the band of unknown age, which is the only one if there are none

        while day <= self.last_day:
            while waiting < self.n_spells and self.spells[waiting].first <= day:
                self.active[n_active] = self.spells[waiting]
                n_active, waiting = n_active + 1, waiting + 1
            last = self.last_day
            if waiting < self.n_spells:
                last = min(last, self.spells[waiting].first - 1)
            kept = 0
            for i in range(n_active):
                if self.active[i].last >= day:
                    self.active[kept], last = self.active[i], min(last, self.active[i].last)
                    kept += 1
            n_active = kept
            if n_active:
                while band + 1 < n_bands and self.birthdays[band + 1] <= day:
                    band += 1
                while period + 1 < n_periods and self.periods[period + 1] <= day:
                    period += 1
                if band + 1 < n_bands:
                    last = min(last, self.birthdays[band + 1] - 1)
                if period + 1 < n_periods:
                    last = min(last, self.periods[period + 1] - 1)
                self.allot(Span(first_cell + band * n_periods + period, day, last), n_active)
            day = last + 1

    cdef void allot(self, Span days, Py_ssize_t n_active) noexcept nogil:
        """Give some days to the active treatments, which are in order of their start."""
        cdef Py_ssize_t i, newest = n_active - 1
        if n_active == 1 or self.rules.overlap == EACH:
            for i in range(n_active):
                self.add_segment(days, self.active[i].label)
        elif self.rules.overlap == LATEST and (
            self.active[newest].first > self.active[newest - 1].first
        ):
            self.add_segment(days, self.active[newest].label)
        else:
            self.add_segment(days, self.combination)

    cdef inline void add_segment(self, Span days, int treatment) noexcept nogil:
        days.label += treatment * self.cells_per_treatment
        self.segments[self.n_segments] = days
        self.n_segments += 1

    cdef inline Span* segment_by(self, int day) noexcept nogil:
        """Return the last segment to start by `day`, or else the first."""
        cdef Span* found = &self.segments[0]
        cdef Py_ssize_t half, n = self.n_segments
        while n > 1:
            half = n // 2
            found += half * (found[half].first <= day)
            n -= half
        return found

    cdef bint was_used(self, Span episode) noexcept nogil:
        """Tell whether one of `episodes` bears on a covered day."""
        cdef int last = episode.last + self.rules.lag_days
        cdef Span* segment = self.segment_by(last)
        if self.rules.design != AS_TREATED and episode.label != self.spells[0].label:
            return False
        return self.rules.design == INTENTION_TO_TREAT or (
            segment.first <= last and segment.last >= episode.first)
