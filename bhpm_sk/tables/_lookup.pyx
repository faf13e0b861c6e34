"""Finding millions of integers or strings among known ones."""
cimport cython
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcmp, memcpy

from bhpm_sk.tables._prefetch cimport AHEAD, prefetch

import numpy as np


cdef uint64_t GOLDEN = 0x9E3779B97F4A7C15ULL


@cython.final
cdef class Keys:
    """Either 64-bit integers, or an Arrow array of large strings with their hashes."""

    cdef const int64_t[::1] number
    cdef const int64_t[::1] offset
    cdef const char* text  # NULL for integers
    cdef object source

    def __init__(self, source):
        self.source = source
        if isinstance(source, np.ndarray):
            self.number = np.ascontiguousarray(source)
            return
        _, offsets, text = source.buffers()
        self.offset = np.frombuffer(offsets, np.int64, len(source) + 1, 8 * source.offset)
        self.text = <const char*><size_t>text.address
        cdef int64_t[::1] hashes = np.empty(len(source), dtype=np.int64)
        cdef Py_ssize_t i
        with nogil:
            for i in range(hashes.shape[0]):
                hashes[i] = hash_of(self.text + self.offset[i], self.length(i))
        self.number = hashes

    cdef inline Py_ssize_t length(self, Py_ssize_t i) noexcept nogil:
        return self.offset[i + 1] - self.offset[i]

    cdef inline bint differs(self, Py_ssize_t i, Keys other, Py_ssize_t j) noexcept nogil:
        if self.number[i] != other.number[j] or self.text == NULL:
            return self.number[i] != other.number[j]
        cdef Py_ssize_t length = self.length(i)
        if length != other.length(j) or length <= 8:  # up to here, no two share a hash
            return length != other.length(j)
        # Up to 16 bytes, the hash and the first 8 determine the rest.
        if length <= 16:
            return memcmp(self.text + self.offset[i], other.text + other.offset[j], 8) != 0
        return memcmp(self.text + self.offset[i], other.text + other.offset[j], length) != 0


cdef inline uint64_t hash_of(const char* text, Py_ssize_t length) noexcept nogil:
    cdef uint64_t result = length, word
    cdef Py_ssize_t i
    if length < 8:
        for i in range(length):
            result = result << 8 | <unsigned char>text[i]
        return result
    for i in range(0, length - 8, 8):
        memcpy(&word, text + i, 8)
        result = (result ^ word) * GOLDEN
        result ^= result >> 29
    memcpy(&word, text + length - 8, 8)
    result ^= word
    return result ^ result >> 32


@cython.final
cdef class KeyIndex:
    """A hash table. pandas' and Arrow's wait for memory on every row, and take thrice as long."""

    cdef Keys known
    cdef int bits
    cdef int[::1] table

    def __init__(self, Keys known):
        cdef Py_ssize_t i, slot, n = known.number.shape[0]
        self.known, self.bits = known, max(int(3 * n).bit_length(), 14)
        self.table = np.full(<Py_ssize_t>1 << self.bits, -1, dtype=np.intc)
        with nogil:
            for i in range(n):
                prefetch(&self.table[self.home(known, min(i + AHEAD, n - 1))])
                slot = self.probe(known, i)
                if self.table[slot] < 0:
                    self.table[slot] = i

    cdef inline Py_ssize_t home(self, Keys keys, Py_ssize_t i) noexcept nogil:
        return (<uint64_t>keys.number[i] * GOLDEN) >> (64 - self.bits)

    cdef inline Py_ssize_t probe(self, Keys keys, Py_ssize_t i) noexcept nogil:
        cdef Py_ssize_t slot = self.home(keys, i)
        while self.table[slot] >= 0 and self.known.differs(self.table[slot], keys, i):
            slot = (slot + 1) & (self.table.shape[0] - 1)
        return slot

    def find(self, Keys wanted, cython.integral[::1] found_out):
        """Write each wanted key's first position among the known ones, or -1."""
        cdef Py_ssize_t i, guess, n = found_out.shape[0]
        cdef Keys known = self.known
        cdef bint outgrows_cache = self.table.shape[0] > 50_000
        with nogil:
            for i in range(n):
                if outgrows_cache and i + 3 * AHEAD < n:
                    prefetch(&self.table[self.home(wanted, i + 3 * AHEAD)])
                    guess = max(self.table[self.home(wanted, i + 2 * AHEAD)], 0)
                    prefetch(&known.number[guess])
                    if known.text != NULL:
                        prefetch(&known.offset[guess])
                        guess = max(self.table[self.home(wanted, i + AHEAD)], 0)
                        prefetch(known.text + known.offset[guess])
                found_out[i] = self.table[self.probe(wanted, i)]
