"""Asking for memory before it is needed."""

cdef extern from *:
    void prefetch "__builtin_prefetch"(const void* address) noexcept nogil


cdef enum:
    AHEAD = 24  # rows are in no order, so ask for their memory this many rows early
