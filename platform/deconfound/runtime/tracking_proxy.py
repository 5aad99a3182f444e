"""An MLflow run that the helper process holds. Run as a program, this is that process."""

import gc
import os
import pickle
import sys
from contextlib import suppress
from typing import Any

from deconfound.errors import DeconfoundError, portable
from deconfound.runtime.records import Record
from deconfound.runtime.tracking import Run, Tracker
from deconfound.runtime.tracking_helper import HELPER, Helper
from deconfound.runtime.tracking_store import import_mlflow, named_store
from deconfound.runtime.workspace import Workspace


def start_run(workspace: Workspace, experiment: str, name: str, job: str) -> Run:
    """Opens a top-level run, in the helper if any. There it takes only `log` and `end`."""
    if helper := HELPER.get():
        return _Proxy(helper, *helper.call("start", workspace, experiment, name, job))
    return Tracker(workspace, experiment).start(name, job)


class _Proxy(Run):
    def __init__(self, helper: Helper, run_id: str, address: str | None) -> None:
        self._helper, self.id, self._address = helper, run_id, address

    @property
    def address(self) -> str | None:
        return self._address

    def log(self, record: Record) -> None:
        self._helper.call("log", record)

    def end(self, status: str = "FINISHED", cause: str | None = None) -> None:
        self._helper.call("end", status, cause)


def _serve() -> None:
    """Answers requests until the command closes the pipe. A run that it left open was killed."""
    gc.disable()
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a library prints is no answer
    import_mlflow(with_database=not (named_store() or "").startswith("http"))
    gc.freeze()
    gc.enable()
    run: Run | None = None
    with suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            name, arguments = pickle.load(sys.stdin.buffer)
            answer: Any
            try:
                if name == "start":
                    run = start_run(*arguments)
                    answer = run.id, run.address
                else:
                    answer = getattr(run, name)(*arguments)
                    run = None if name == "end" else run
            except Exception as error:
                answer = portable(error)
            pickle.dump(answer, answers)
            answers.flush()
    if run:
        with suppress(DeconfoundError):  # the store is away or full, and a rerun will close it
            run.end("KILLED", "Its process ended without closing it.")


if __name__ == "__main__":
    _serve()
    os._exit(0)  # unloading MLflow takes longer than writing the run
