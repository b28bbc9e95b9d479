"""Blocking sandbox calls, awaited."""

import asyncio
import sys
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Self

from sparring.interrupt import interruptible


class Lane:
    """A thread for one episode or one grading. Leaving it stops what runs there, and closes what it has opened."""

    async def __aenter__(self) -> Self:
        self._stack = ExitStack()
        enrol, self._interrupt = self._stack.enter_context(interruptible())
        self._thread = ThreadPoolExecutor(1, initializer=enrol)
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._interrupt()
        closed = asyncio.wrap_future(self._thread.submit(self._stack.close))
        self._thread.shutdown(wait=False)
        await asyncio.shield(closed)

    async def run[*Arguments, Answer](self, job: Callable[[*Arguments], Answer], *arguments: *Arguments) -> Answer:
        return await asyncio.wrap_future(self._thread.submit(job, *arguments))

    async def enter[Opened](self, context: AbstractContextManager[Opened]) -> Opened:
        return await self.run(lambda: self._stack.enter_context(context))


class Cores:
    """Runs the jobs that keep a core busy, a few at a time, while conversations go on."""

    def __init__(self, jobs: int) -> None:
        self._slots = asyncio.Semaphore(jobs)

    async def run[*Arguments, Answer](self, job: Callable[[*Arguments], Answer], *arguments: *Arguments) -> Answer:
        async with self._slots, Lane() as lane:
            return await lane.run(job, *arguments)


async def together[T](jobs: Iterable[Coroutine[Any, Any, T]], most: int = sys.maxsize) -> list[T]:
    """Run jobs side by side, `most` at a time and started in order. The first error stops the rest, and is raised."""
    room = asyncio.Semaphore(most)
    started, waiting = [], iter(jobs)
    try:
        async with asyncio.TaskGroup() as group:
            while await room.acquire() and (job := next(waiting, None)):
                started.append(group.create_task(job))
                started[-1].add_done_callback(lambda _: room.release())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__
    return [job.result() for job in started]
