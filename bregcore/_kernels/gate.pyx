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
    cdef Py_ssize_t n_readers

    def __init__(self):
        self.turn, self.idle = Lock(), Lock()

    def __enter__(self):
        with self.turn:
            if not self.n_readers:
                self.idle.acquire()  # never waits: a writer takes it only during its turn
            self.n_readers += 1

    def __exit__(self, kind, error, traceback):
        self.n_readers -= 1
        if not self.n_readers:
            self.idle.release()
