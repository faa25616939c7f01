"""The queue in which requests wait for the model, and the thread that runs it."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import TypeAlias

from gpuacc.serve.answers import Event
from gpuacc.serve.errors import ApiError, api_error

Work: TypeAlias = Callable[[threading.Event], Iterator[Event]]
"""Yields a request's events. It is given the event that cancels it."""

_BATCH_SECONDS = 0.04
"""A stream is written at most this often, since each write takes a core from a CPU's kernels."""


class Job:
    """One request's work. The model never waits for a client, however slowly that reads."""

    def __init__(self, work: Work, turn: asyncio.Lock, worker: Executor) -> None:
        self._loop, self._cancel = asyncio.get_running_loop(), threading.Event()
        self._events: deque[Event] = deque()
        self._has_news, self._is_awaited = asyncio.Event(), False
        self.task = asyncio.create_task(self._in_turn(work, turn, worker))
        self.task.add_done_callback(lambda _: self._has_news.set())

    def abandon(self) -> None:
        """Takes the job out of the queue, or stops it before the decoder's next run."""
        self._cancel.set()
        self.task.cancel()

    async def all_events(self) -> list[Event]:
        await asyncio.wait([self.task])
        self._raise_failure()
        return [*self._events]

    async def batches(self) -> AsyncIterator[list[Event]]:
        """Yields the events as they come, in lists that are not empty."""
        while self._events or not self.task.done():
            self._has_news.clear()
            self._is_awaited = True
            if not self._events:
                await self._has_news.wait()
            self._is_awaited = False
            if batch := [self._events.popleft() for _ in range(len(self._events))]:
                yield batch
                await asyncio.wait([self.task], timeout=_BATCH_SECONDS)
        self._raise_failure()

    def _raise_failure(self) -> None:
        if self.task.cancelled():  # A client that has left does not read this.
            raise ApiError(503, "the server is stopping")
        if failure := self.task.result():
            raise api_error(failure)

    async def _in_turn(self, work: Work, turn: asyncio.Lock, worker: Executor) -> ApiError | None:
        async with turn:
            return await self._loop.run_in_executor(worker, self._run, work)

    def _run(self, work: Work) -> ApiError | None:
        try:
            for event in work(self._cancel):
                if self._cancel.is_set():
                    break
                self._events.append(event)
                if self._is_awaited:
                    self._loop.call_soon_threadsafe(self._has_news.set)
        except BaseException as error:  # A panic in a Rust library is no `Exception`.
            return api_error(error)
        return None


class Queue:
    """Runs jobs one at a time in the order of their arrival. At most `most_waiting` may wait."""

    def __init__(self, most_waiting: int) -> None:
        self._most_waiting, self._is_closed = most_waiting, False
        self._jobs: set[Job] = set()
        self._turn, self._worker = asyncio.Lock(), ThreadPoolExecutor(1)

    def __len__(self) -> int:
        """The number of jobs that run or wait."""
        return len(self._jobs)

    def add(self, work: Work) -> Job:
        if self._is_closed:
            raise ApiError(503, "the server is stopping")
        if len(self) > self._most_waiting:
            message = f"the queue of {self._most_waiting} requests is full; try again later"
            raise ApiError(429, message, code="rate_limit_exceeded")
        self._jobs.add(job := Job(work, self._turn, self._worker))
        job.task.add_done_callback(lambda _: self._jobs.remove(job))
        return job

    async def close(self) -> None:
        """Abandons every job, and waits until the model is idle."""
        self._is_closed = True
        for job in self._jobs:
            job.abandon()
        await asyncio.to_thread(self._worker.shutdown)
