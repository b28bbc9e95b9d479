"""Running jobs side by side. The work itself happens in sandboxes, so threads are enough to drive it."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from sparring.errors import InputError, SandboxError
from sparring.interrupt import interruptible

_AHEAD = 8
_TRIES = 3


def worker_count(jobs: int | None) -> int:
    if jobs is not None and jobs < 1:
        raise InputError(f"--jobs must be at least 1, not {jobs}.")
    return jobs or os.process_cpu_count() or 1


def retried[Request, Answer](job: Callable[[Request], Answer], request: Request) -> Answer:
    """A sandbox's fault says nothing about the request, so the job runs again."""
    for _ in range(_TRIES - 1):
        try:
            return job(request)
        except SandboxError:
            continue
    return job(request)


def in_order[Request, Answer](
    job: Callable[[Request], Answer],
    requests: Iterable[Request],
    jobs: int,
    wanted: Callable[[], int] | None = None,
) -> Generator[tuple[Request, Future[Answer]]]:
    """Yield each request with its finished job, in the order of the requests.

    `wanted` says how many more answers the caller expects to need, so that little is run in vain.
    Closing the generator stops the jobs that are still running.
    """
    pending: deque[tuple[Request, Future[Answer]]] = deque()
    waiting = iter(requests)
    with interruptible() as (enter, interrupt), ThreadPoolExecutor(jobs, initializer=enter) as pool:
        try:
            while True:
                window = jobs * _AHEAD if jobs > 1 else 1
                while len(pending) < max(jobs, min(window, wanted() if wanted else window)):
                    if (request := next(waiting, None)) is None:
                        break
                    pending.append((request, pool.submit(retried, job, request)))
                if not pending:
                    return
                pending[0][1].exception()
                yield pending.popleft()
        finally:
            interrupt()
            pool.shutdown(cancel_futures=True)
