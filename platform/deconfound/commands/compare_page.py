"""A comparison of runs or audits as a page."""

from collections.abc import Sequence
from datetime import UTC, datetime

from deconfound.commands.finished_runs import FinishedRun
from deconfound.evaluation.glossary import METRICS, in_plain_words
from deconfound.evaluation.report import Bar, Chart, Page, Section, without_folders
from deconfound.evaluation.table import Cells

_INTERVALS = (
    "Brackets hold 95% intervals; a difference whose interval holds 0 is within noise. ± is the "
    "standard deviation over seeds."
)


def comparison_page(
    runs: Sequence[FinishedRun],
    metric: str,
    bars: Sequence[Bar],
    table: Cells,
    notes: Sequence[str],
) -> Page:
    """Returns the page. `bars` has each run's result in `metric`, in the order of `runs`."""
    best, *others = sorted(bars, key=lambda bar: -bar.value)
    name, _, unit = METRICS[metric].partition("\n")
    named, finding = name.replace("Accuracy", "accuracy"), list(notes)
    if others:
        lead = f"It leads {others[0].label} by {best.value - others[0].value:.2f}."
        is_apart = None not in (best.low, others[0].high) and (best.low or 0) > (
            others[0].high or 0
        )
        judged = " Their intervals do not overlap." if is_apart else " That may be noise."
        finding.insert(0, lead + judged)
    header, *lines = in_plain_words(table)
    lines = [[without_folders(first), *rest] for first, *rest in lines]
    return Page(
        kind="Comparison",
        title=f"{len(runs)} {'audit' if runs[0].is_audit else 'run'}{'s' * (len(runs) > 1)}",
        facts={
            "Model": ", ".join(dict.fromkeys(run.job.subject for run in runs)),
            "Data": "; ".join(dict.fromkeys(run.job.source for run in runs)),
            "Date": f"{datetime.now(UTC):%Y-%m-%d}",
        },
        verdict=f"{best.label} has the highest {named}, {best.value:.2f}.",
        finding=finding,
        chart=Chart(f"{name}, {unit}", bars),
        sections=[Section("Results", [_INTERVALS], [header, *lines])],
        paths=[run.folder for run in runs],
    )
