"""A comparison of runs or audits as a page."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from deconfound.commands.finished_runs import FinishedRun
from deconfound.evaluation.glossary import METRICS, in_plain_words
from deconfound.evaluation.report import Bar, Chart, Page, Section, without_folders
from deconfound.evaluation.table import Cells

_INTERVALS = (
    "Brackets hold 95% intervals; a difference whose interval holds 0 is within noise. ± is the "
    "standard deviation over seeds."
)


def page_label(given: str, run: FinishedRun) -> str:
    """Returns what the page calls a run that was given as a folder or an id."""
    if run_id := re.search(r"\b([0-9a-f]{8})[0-9a-f]{24}/?$", given):
        return f"{run.job.name or 'run'} ({run_id[1]})"
    return without_folders(given)


def comparison_page(
    given: Mapping[str, FinishedRun],
    metric: str,
    bars: Sequence[Bar],
    table: Cells,
    notes: Sequence[str],
) -> Page:
    """Returns the page. `bars` has each run's result in `metric`, in the order given."""
    runs, labels = (
        list(given.values()),
        {name: page_label(name, run) for name, run in given.items()},
    )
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
    lines = [[labels.get(first, first), *rest] for first, *rest in lines]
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
