"""A lock for many readers or one writer.

It is compiled so that entering is one step: Ctrl-C cannot leave a reader half counted. The GIL
guards the count.
"""

from threading import Lock


cdef class Gate:
    """``with gate:`` reads, and ``with gate.turn, gate.idle:`` writes.

    A waiting writer holds `turn`, so a stream of readers cannot starve it.
    """

    cdef readonly object turn, idle
    cdef object writer_waits, claim, release  # bound once, as a lookup costs more than the call
    cdef Py_ssize_t n_readers

    def __init__(self):
        self.turn, self.idle = Lock(), Lock()
        self.writer_waits = self.turn.locked
        self.claim, self.release = self.idle.acquire, self.idle.release

    def __enter__(self):
        if self.writer_waits():
            with self.turn:
                self._count_in()
        else:
            self._count_in()

    cdef int _count_in(self) except -1:
        if not self.n_readers:
            self.claim()  # never waits: a writer holds it only during its turn
        self.n_readers += 1
        return 0

    def __exit__(self, kind, error, traceback):
        self.n_readers -= 1
        if not self.n_readers:
            self.release()
