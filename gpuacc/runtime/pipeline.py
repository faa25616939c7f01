"""The queue of `Model.submit`. Up to three runs are under way at once, each in another stage.

The caller's thread sends a run's inputs, one thread launches its kernels, and another waits for its
results. So the device has the next run's kernels before it has finished with the last one's.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeAlias, TypeVar

T = TypeVar("T")
Launch: TypeAlias = Callable[[], Callable[[], T]]
"""Starts a run, and returns a function that waits for its results."""

MOST_WAITING = 4
"""Each holds a copy of its inputs. More would keep no device busier."""


class Pipeline(Generic[T]):
    def __init__(self) -> None:
        self._own = threading.local()
        self._launcher, self._collector = (
            ThreadPoolExecutor(1, initializer=setattr, initargs=(self._own, "is_stage", True))
            for _ in range(2)
        )
        self._room = threading.Condition()
        self._waiting = 0

    def submit(self, send: Callable[[], Launch[T]]) -> Future[T]:
        """Waits for room, calls `send`, and queues the rest. Raises `RuntimeError` once closed."""
        with self._room:
            # A future's callback runs in a stage, which would wait for itself.
            if not hasattr(self._own, "is_stage"):
                self._room.wait_for(lambda: self._waiting < MOST_WAITING)
            future: Future[T] = Future()
            launched = self._launcher.submit(_launched, send(), future)
            self._collector.submit(self._collect, launched, future)
            self._waiting += 1
        return future

    def close(self) -> None:
        """Waits for the runs that were submitted."""
        self._launcher.shutdown()
        self._collector.shutdown()

    def _collect(self, launched: Future[Callable[[], T] | None], future: Future[T]) -> None:
        try:
            if collect := launched.result():
                future.set_result(collect())
        except BaseException as error:
            future.set_exception(error)
        finally:
            with self._room:
                self._waiting -= 1
                self._room.notify()


def _launched(launch: Launch[T], future: Future[T]) -> Callable[[], T] | None:
    return launch() if future.set_running_or_notify_cancel() else None
