"""A process that imports MLflow while a command works, and then writes the command's run.

That import takes as long as a small audit does, and cannot overlap with it on a thread. This module
loads at once, so that the process can start before the command's own imports.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from deconfound.errors import DeconfoundError

_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}


class Helper:
    """The command's end of that process."""

    def __init__(self) -> None:
        self._is_used, self._asking = False, threading.Lock()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "deconfound.runtime.tracking_proxy"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | _ONE_THREAD,
            start_new_session=True,  # so that after Ctrl-C it can still close the run
        )

    def call(self, name: str, *arguments: object) -> Any:
        """Has the process answer one request. Raises the error that it raised."""
        assert self._process.stdin and self._process.stdout
        self._is_used = True
        try:
            with self._asking:
                pickle.dump((name, arguments), self._process.stdin)
                self._process.stdin.flush()
                answer = pickle.load(self._process.stdout)
        except EOFError, OSError:
            raise DeconfoundError("The process that writes to MLflow died. Try again.") from None
        if isinstance(answer, DeconfoundError):
            raise answer
        return answer

    def close(self) -> None:
        """Ends the process, once it has done all that it was asked."""
        if not self._is_used:
            self._process.kill()
        with suppress(OSError):
            self._process.communicate()


HELPER: ContextVar[Helper | None] = ContextVar("helper", default=None)


@contextmanager
def helping() -> Iterator[None]:
    """Has `tracking_proxy.start_run` use a helper during the block."""
    token = HELPER.set(helper := Helper())
    try:
        yield
    finally:
        HELPER.reset(token)
        helper.close()
