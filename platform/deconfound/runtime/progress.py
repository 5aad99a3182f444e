"""Progress on standard error: bars in a terminal, and a line now and then in a log."""

from datetime import timedelta
from types import TracebackType

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from deconfound.runtime.records import Event, Step

_LOG_SECONDS = 30.0


class Display:
    """Shows one stage at a time. Use it as a context manager."""

    def __init__(self, quiet: bool = False) -> None:
        self._console = Console(stderr=True, quiet=quiet, soft_wrap=True, highlight=False)
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[status]}"),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
        )
        self._bar = self._bars.add_task("", visible=False, status="")
        self._first: Step | None = None
        self._paced: Step | None = None
        """The first step with work done. The time left is judged from there, after start-up."""
        self._logged = 0.0

    def __enter__(self) -> Display:
        if not self._bars.disable:
            self._bars.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None
    ) -> None:
        if not self._bars.disable:
            self._bars.stop()

    def __call__(self, event: Event) -> None:
        """Shows a step or a message. Points are for MLflow."""
        if isinstance(event, Step):
            self._show(event)
        elif isinstance(event, str):
            self._say(event)

    def _say(self, message: str) -> None:
        self._console.print(message, markup=False)

    def _show(self, step: Step) -> None:
        now = step.time
        if self._first is None or self._first.title != step.title:
            self._first, self._paced, self._logged = step, None, now
        elif self._paced is None:
            self._paced = step
        finished = step.done >= step.total
        status = f"{step.done}/{step.total}"
        since = self._first if finished else self._paced
        if since and step.done > since.done and now > since.time:
            rate = (step.done - since.done) / (now - since.time)
            seconds = now - since.time if finished else (step.total - step.done) / rate
            status += f", {rate:.2f}/s, {timedelta(seconds=round(seconds))}"
            status += "" if finished else " left"
        self._bars.update(
            self._bar,
            description=step.title,
            completed=step.done,
            total=step.total,
            status=status,
            visible=not finished,
        )
        if finished or (self._bars.disable and now - self._logged > _LOG_SECONDS):
            self._say(f"{step.title}: {status}")
            self._logged = now
        if finished:
            self._first = None
