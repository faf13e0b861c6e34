"""Birthdays, in days since 1970. Years here start on 1 March, so a leap day comes last."""

cdef enum:
    EPOCH = 719468  # from 1 March of year 0 to 1 January 1970


cdef inline int first_of_march(int year) noexcept nogil:
    return 365 * year + year // 4 - year // 100 + year // 400 - EPOCH


cdef inline int year_of(int day) noexcept nogil:
    cdef int year = <int>((day + EPOCH) / 365.2425)
    year += first_of_march(year + 1) <= day
    return year - (first_of_march(year) > day)


cdef inline int birthday(int birth, int birth_year, int age) noexcept nogil:
    """Where a year has no 29 February, its 366th day is 1 March."""
    return first_of_march(birth_year + age) + birth - first_of_march(birth_year)
