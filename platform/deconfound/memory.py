"""Lets a sweep's trials share what was looked up or read once, such as revisions and data.

Outside `remembering`, nothing is kept: a later call must see files that have changed.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any

type Memory = dict[Hashable, Any]
_memory: ContextVar[Memory | None] = ContextVar("memory", default=None)


@contextmanager
def remembering(memory: Memory | None = None) -> Iterator[None]:
    """Has `remembered` functions keep their results in `memory` during the block.

    By default that is the memory in use, or else a new one.
    """
    token = _memory.set(next(own for own in (memory, _memory.get(), {}) if own is not None))
    try:
        yield
    finally:
        _memory.reset(token)


def remembered[**P, T](
    by: Callable[..., Hashable] = lambda *arguments: arguments,
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Marks a function whose result depends only on its arguments, or on `by` of them."""

    def mark(function: Callable[P, T]) -> Callable[P, T]:
        @wraps(function)
        def recall(*arguments: P.args, **named: P.kwargs) -> T:
            if (memory := _memory.get()) is None:
                return function(*arguments, **named)
            key = function.__module__, function.__qualname__, by(*arguments, **named)
            if key not in memory:
                memory[key] = function(*arguments, **named)
            return memory[key]

        return recall

    return mark
