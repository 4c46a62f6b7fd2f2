"""The one parallel loop. A kernel subclasses `Job`, writes `task`, and calls `plan`, then `run`.

Tasks go to whichever thread is free, so a result must not depend on which thread ran what: give
each task its own part of the output, and add up parts afterwards, in task order.
"""

import os
from math import ceil
from pathlib import Path

from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport (
    PyThread_allocate_lock, PyThread_free_lock, PyThread_release_lock, PyThread_tss_alloc,
    PyThread_tss_create, PyThread_type_lock)
from cython.parallel cimport parallel, threadid
from openmp cimport omp_get_max_threads, omp_get_thread_num, omp_get_wtime

from bregcore._kernels.arrays cimport address, aligned

cdef extern from "omp.h":
    int omp_pause_soft
    int omp_pause_resource_all(int kind)

cdef extern from "pythread.h" nogil:
    bint acquire "PyThread_acquire_lock_timed" (
        PyThread_type_lock lock, long long microseconds, bint stop_on_signal)
    void* PyThread_tss_get(Py_tss_t* key)
    int PyThread_tss_set(Py_tss_t* key, void* value)

# A thread is worth waking for this much work: several times what the wake-up costs.
cdef double NANOSECONDS_PER_THREAD = 100_000
# Looking for Ctrl-C takes the GIL, which a busy Python thread can withhold for 5 ms.
cdef double SECONDS_PER_POLL = 0.1
# After waiting this long for other threads, going to sleep and waking adds little to a call.
cdef double SECONDS_AWAKE = 0.0003

cdef struct Queue:
    intp n_taken, n_done
    PyThread_type_lock unfinished  # held until the last task is done; NULL for one thread

cdef Py_tss_t* running = PyThread_tss_alloc()  # each thread's current job
if not running or PyThread_tss_create(running):
    raise MemoryError()


def _cpu_quota():
    """The whole CPUs that the cgroup allows, or 0 if there is no limit or the user set a count."""
    if "OMP_NUM_THREADS" in os.environ:
        return 0
    root = Path("/sys/fs/cgroup")
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = " ".join([(root / name).read_text() for name in names]).split()
            return max(0, ceil(int(quota) / int(period)))
        except (OSError, ValueError):
            continue
    return 0


cdef int quota = _cpu_quota()


cpdef int max_threads() noexcept:
    """The threads that a large call would use now."""
    return min(omp_get_max_threads(), quota) if quota else omp_get_max_threads()


def _release_threads():
    """A forked child would wait forever for its parent's idle threads, so dismiss them first."""
    omp_pause_resource_all(omp_pause_soft)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_release_threads)


cdef class Job:
    """Numbered tasks that run without the GIL, and stop on Ctrl-C or on a task's exception."""

    cdef int plan(self, intp n_tasks, double nanoseconds, intp scratch_bytes) except -1:
        """Choose the threads from a rough one-thread time, and give each its scratch memory."""
        self.n_tasks = n_tasks
        self.n_threads = <int>max(
            1, min(nanoseconds / NANOSECONDS_PER_THREAD, n_tasks, max_threads()))
        self.scratch_bytes = blocks_of(scratch_bytes, 128) * 128  # no shared cache lines
        if scratch_bytes:
            self.memory = aligned(self.n_threads * self.scratch_bytes)
            self.scratch_start = <char*>address(self.memory)
        return 0

    cdef int run(self) except -1:
        cdef Queue alone = Queue(0, 0, NULL)
        self.stopped, self.interruption = False, None
        self.next_poll = omp_get_wtime() + SECONDS_PER_POLL
        if self.n_threads == 1:
            with nogil:
                _work(self, 0, &alone)
        else:
            _work_together(self)
        if self.interruption is not None:
            raise self.interruption
        return 0

    cdef int task(self, intp index, int thread) except -1 nogil:
        return 0

    cdef void* scratch(self, int thread) noexcept nogil:
        return self.scratch_start + thread * self.scratch_bytes

    cdef int poll(self, int thread) except -1 nogil:
        """Raise on Ctrl-C in thread 0, and return 1 once any thread has raised: time to quit.

        A task that may take over a tenth of a second calls this as it goes. It costs about 30 ns.
        """
        if thread == 0 and omp_get_wtime() > self.next_poll:
            self.next_poll = omp_get_wtime() + SECONDS_PER_POLL
            _check_signals()
        return self.stopped


cdef bint abandoned() noexcept nogil:
    """`poll`, for code that has no job at hand and cannot raise, such as one long direct form.

    Once it is true, the job will raise, so the caller may leave its results unfinished.
    """
    cdef void* job = PyThread_tss_get(running)
    if not job:
        return False
    if omp_get_thread_num() == 0 and omp_get_wtime() > (<Job>job).next_poll:
        with gil:
            try:
                (<Job>job).poll(0)
            except BaseException as error:
                (<Job>job).stopped, (<Job>job).interruption = True, error
    return (<Job>job).stopped


cdef int _work_together(Job job) except -1:
    cdef Queue queue = Queue(0, 0, PyThread_allocate_lock())
    if not queue.unfinished:
        raise MemoryError()
    try:
        acquire(queue.unfinished, 0, False)
        with nogil, parallel(num_threads=job.n_threads):
            _work(job, threadid(), &queue)
    finally:
        acquire(queue.unfinished, 0, False)  # whether or not it was held, it is freed unheld
        PyThread_release_lock(queue.unfinished)
        PyThread_free_lock(queue.unfinished)
    return 0


cdef int _work(Job job, int thread, Queue* queue) except -1 nogil:
    """Take tasks until none is left. Only thread 0 can hear Ctrl-C, so it stays to the end."""
    cdef intp index
    cdef double since
    cdef bint failed = True
    cdef void* outer = PyThread_tss_get(running)  # a user's generator may run a job of its own
    PyThread_tss_set(running, <void*>job)
    try:
        while not job.poll(thread):
            index = fetch_and_add(&queue.n_taken, 1)
            if index >= job.n_tasks:
                break
            job.task(index, thread)
            if fetch_and_add(&queue.n_done, 1) == job.n_tasks - 1 and queue.unfinished:
                PyThread_release_lock(queue.unfinished)
        since = omp_get_wtime()
        while thread == 0 and fetch_and_add(&queue.n_done, 0) < job.n_tasks and not job.poll(0):
            if omp_get_wtime() > since + SECONDS_AWAKE:
                acquire(queue.unfinished, <long long>(1e6 * SECONDS_PER_POLL), False)
        failed = False
    finally:
        PyThread_tss_set(running, outer)
        if failed:
            job.stopped = True
    return 0


cdef int _check_signals() except -1 with gil:
    return PyErr_CheckSignals()
