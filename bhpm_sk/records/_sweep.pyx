"""The person-time sweep: each patient in turn, through their segments and their events."""
from libc.stdint cimport int64_t, uint8_t

include "_follow_up.pxi"


cpdef enum Counting:
    FIRST
    DISTINCT
    ALL


cpdef enum Fate:
    COUNTED
    REPEAT
    PRIOR_OUTCOME
    UNSEEN_TREATMENT
    UNCOVERED
    UNDATED
    N_FATES


cdef enum:
    COUNT, PATIENTS, DAYS_LOST, LAST_PATIENT


@cython.final
cdef class Sweep:
    """Totals over the patients that `run` has been given.

    A cell's time at risk of an outcome is its `days`, less the days lost to that outcome.
    So only patients with an event cost anything per outcome.
    """

    cdef FollowUp follow_up
    cdef Counting counting
    cdef int look_back  # for prior outcomes; negative for none
    cdef const uint8_t[::1] is_reported  # by cell

    cdef readonly int64_t[::1] days  # by cell
    cdef readonly int64_t[:, :, ::1] totals  # by cell and outcome
    cdef readonly int64_t[:, ::1] fates  # of events, by outcome
    cdef readonly int64_t[::1] statuses, used_episodes, prior_patients

    # Of the current patient, whose number from 1 is `stamp`.
    cdef int64_t stamp
    cdef int64_t[::1] days_left, own_cells, covered, had_before, had_first
    cdef Py_ssize_t n_own_cells

    def __init__(
        self, FollowUp follow_up, Counting counting, int look_back, is_reported, n_outcomes,
        most_events,
    ):
        def zeros(*shape):
            return np.zeros(shape, dtype=np.int64)

        self.follow_up, self.counting, self.look_back = follow_up, counting, look_back
        self.is_reported = is_reported
        self.days, self.days_left, self.own_cells = zeros(3, len(is_reported))
        self.totals = zeros(len(is_reported), n_outcomes, 4)
        self.fates = zeros(n_outcomes, N_FATES)
        self.statuses = zeros(FOLLOWED + 1)
        self.used_episodes = zeros(follow_up.combination)
        self.prior_patients, self.had_before, self.had_first = zeros(3, n_outcomes)
        self.covered = zeros(most_events + 1)

    def run(
        self,
        const int[::1] first_episode,
        const int[:, ::1] episodes,
        const int[::1] first_event,
        const int[:, ::1] events,
        const int[:, :] dates,
        const Py_ssize_t[::1] first_cell,
        int[:, ::1] entries,
    ):
        """Add some patients, and write each one's first cell and day, or -1, to `entries`."""
        cdef Py_ssize_t patient, start, n_covered
        cdef Status status
        with nogil:
            for patient in range(first_cell.shape[0]):
                self.stamp += 1
                start = first_episode[patient]
                status = self.follow_up.follow(
                    <const Span*>&episodes[start, 0] if start < episodes.shape[0] else NULL,
                    first_episode[patient + 1] - start,
                    dates[0, patient], dates[1, patient], dates[2, patient],
                    first_cell[patient],
                )
                self.statuses[<int>status] += 1
                entries[patient, 0] = -1
                if status == FOLLOWED:
                    entries[patient, 0] = self.entry_cell()
                    entries[patient, 1] = self.follow_up.segments[0].first
                self.add_time()
                n_covered = self.sift(events, first_event[patient], first_event[patient + 1])
                self.count(n_covered)

    cdef int entry_cell(self) noexcept nogil:
        """Entering on several treatments at once is entering on the combination."""
        cdef Span* segments = &self.follow_up.segments[0]
        cdef int size = self.follow_up.cells_per_treatment
        if self.follow_up.n_segments > 1 and segments[1].first == segments[0].first:
            return self.follow_up.combination * size + segments[0].label % size
        return segments[0].label

    cdef void add_time(self) noexcept nogil:
        cdef Py_ssize_t i
        cdef Span span
        for i in range(self.n_own_cells):
            self.days_left[self.own_cells[i]] = 0
        self.n_own_cells = 0
        for i in range(self.follow_up.n_segments):
            span = self.follow_up.segments[i]
            if self.days_left[span.label] == 0:
                self.own_cells[self.n_own_cells] = span.label
                self.n_own_cells += 1
            self.days_left[span.label] += span.last - span.first + 1
            self.days[span.label] += span.last - span.first + 1
        for i in range(self.follow_up.n_episodes if self.n_own_cells else 0):
            span = self.follow_up.episodes[i]
            self.used_episodes[span.label] += self.follow_up.was_used(span)

    cdef Py_ssize_t sift(
        self, const int[:, ::1] events, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        """Put the events on covered days in `covered`, in order, and note prior outcomes."""
        cdef Py_ssize_t i, n = 0
        cdef int outcome, day, entry = self.follow_up.segments[0].first
        cdef bint is_followed = self.n_own_cells > 0, is_covered
        cdef Span* segment
        cdef Fate fate
        for i in range(start, stop):
            outcome, day = events[i, 0], events[i, 1]
            segment = self.follow_up.segment_by(day)
            is_covered = is_followed & (segment.first <= day) & (day <= segment.last)
            self.covered[n] = pack(day, outcome)
            n += is_covered
            fate = UNDATED if day == NO_DATE else UNCOVERED
            self.fates[outcome, <int>fate] += not is_covered
            if self.look_back >= 0 and is_followed and 0 < entry - day <= self.look_back:
                if self.had_before[outcome] != self.stamp:
                    self.had_before[outcome] = self.stamp
                    self.prior_patients[outcome] += 1
                    self.lose_days_left(outcome)
        sort(&self.covered[0], n)
        return n

    cdef inline void lose_days_left(self, int outcome) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.n_own_cells):
            self.totals[self.own_cells[i], outcome, DAYS_LOST] += self.days_left[self.own_cells[i]]

    cdef void count(self, Py_ssize_t n_covered) noexcept nogil:
        cdef Span* segment = &self.follow_up.segments[0]
        cdef Py_ssize_t i
        cdef int outcome, day
        cdef Fate fate
        for i in range(n_covered):
            outcome, day = <int>self.covered[i], self.covered[i] >> 32
            while segment.last < day:
                self.days_left[segment.label] -= segment.last - segment.first + 1
                segment += 1
            if self.had_before[outcome] == self.stamp:
                fate = PRIOR_OUTCOME
            elif self.counting == FIRST and self.had_first[outcome] == self.stamp:
                fate = REPEAT
            elif self.counting == DISTINCT and i and self.covered[i] == self.covered[i - 1]:
                fate = REPEAT
            else:
                fate = self.count_event(segment, outcome, day)
            self.fates[outcome, <int>fate] += 1

    cdef inline Fate count_event(self, Span* segment, int outcome, int day) noexcept nogil:
        """Count an event in `segment` and in those that share its days."""
        cdef Span* end = &self.follow_up.segments[self.follow_up.n_segments]
        cdef int64_t* totals
        cdef bint is_reported = False
        if self.counting == FIRST:
            self.had_first[outcome] = self.stamp
            self.lose_days_left(outcome)
        while segment < end and segment.first <= day:
            totals = &self.totals[segment.label, outcome, 0]
            totals[COUNT] += 1
            totals[PATIENTS] += totals[LAST_PATIENT] != self.stamp
            totals[LAST_PATIENT] = self.stamp
            if self.counting == FIRST:
                totals[DAYS_LOST] -= day - segment.first + 1
            is_reported |= self.is_reported[segment.label]
            segment += 1
        return COUNTED if is_reported else UNSEEN_TREATMENT
