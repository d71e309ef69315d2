"""The threads that run native jobs. They hold the GIL only to start, to end, and to call Pillow."""

import atexit
import os
import threading
import weakref

from fastdl import _core

_IDLE_SECONDS = 1.0  # a thread with nothing to do ends after this, and the next job replaces it


class _Worker(threading.Thread):
    pass


class ThreadPool:
    def __init__(self, count: int) -> None:
        self.count = count
        self._pid = os.getpid()
        self._queue = _core.WorkQueue(count)
        self._threads: list[_Worker] = []
        _pools.add(self)

    @property
    def inherited(self) -> bool:
        """True in a forked child, where the threads do not exist and their locks may be held for ever."""
        return self._pid != os.getpid()

    def grow_to(self, count: int) -> None:
        self.count = max(self.count, count)
        self._queue.want(self.count)

    def submit(self, job: _core.Job) -> None:
        if missing := self._queue.submit(job):
            self._threads = [thread for thread in self._threads if thread.is_alive()]
        for _ in range(missing):
            self._threads.append(_Worker(target=self._queue.work, args=(_IDLE_SECONDS,), name="fastdl", daemon=True))
            self._threads[-1].start()

    def close(self) -> None:
        """Drops the queued jobs, and waits for the samples in progress."""
        threads, self._threads = self._threads, []
        if not threads or self.inherited:
            return
        self._queue.close()
        # The garbage collector can get here on a worker that is inside Pillow.
        if not isinstance(threading.current_thread(), _Worker):
            for thread in threads:
                if thread.is_alive():
                    thread.join()

    __del__ = close


_pools: weakref.WeakSet[ThreadPool] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for pool in list(_pools):
        pool.close()
