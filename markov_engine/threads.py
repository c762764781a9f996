"""Running kernels, which release the GIL, on several cores."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from markov_engine.errors import whole_number


def thread_count(threads: int | None) -> int:
    """Return `threads`, or for None the cores that this process may use."""
    if threads is not None:
        return whole_number("threads", threads, 1)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], threads: int | None
) -> Iterator[Result]:
    """Yield `function` of each item, in order."""
    workers = 1 if threads is None and len(items) < 2 else min(thread_count(threads), len(items))
    if workers <= 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(workers) as pool:
        yield from pool.map(function, items)
