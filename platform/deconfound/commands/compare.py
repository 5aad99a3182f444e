"""`compare`: runs in one table, measured on the examples that they share."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from deconfound import storage
from deconfound.commands.compare_page import comparison_page, page_label
from deconfound.commands.finished_runs import FinishedRun, find_run
from deconfound.commands.session import PathLike
from deconfound.errors import InputError
from deconfound.evaluation import table_files
from deconfound.evaluation.audit.comparison import on_shared_questions, ranking, shared_bootstrap
from deconfound.evaluation.choices import flat_estimate
from deconfound.evaluation.report import Bar, Page, render
from deconfound.evaluation.table import NOT_APPLICABLE, Cells, Rows, over_seeds, with_interval
from deconfound.pipelines.method import DATA_KEY
from deconfound.pipelines.methods import method_of
from deconfound.runtime.settings import Resources
from deconfound.settings import flatten
from deconfound.storage import digest

_RENDERERS = {
    "text": table_files.as_text,
    "markdown": table_files.as_markdown,
    "csv": table_files.as_csv,
    "latex": table_files.as_latex,
}


@dataclass(frozen=True)
class Comparison:
    """Several runs in one table. `str` of it is what the command prints."""

    table: Cells
    examples: int
    notes: list[str]
    """What makes the runs less than comparable."""
    page: Page = field(repr=False)

    def render(self, format: str = "text") -> str:
        """Returns the table as `text`, `markdown`, `csv` or `latex`, or a page as `html`."""
        if format == "html":
            return render(self.page)
        if format not in _RENDERERS:
            raise InputError(
                f"There is no format `{format}`. Choose from {', '.join(_RENDERERS)}, html."
            )
        return _RENDERERS[format](self.table)

    def __str__(self) -> str:
        return self.render() + "\n".join(self.notes)


def compare(
    runs: Sequence[PathLike],
    *,
    rows: Sequence[str] | None = None,
    workspace: PathLike | None = None,
) -> Comparison:
    """Put runs in one table, or rank audits by accuracy and by context gain.

    Runs that differ only in their seed also get a line with their mean ± standard deviation.
    """
    found = [find_run(run, workspace) for run in runs]
    if any(run.is_audit for run in found):
        return _of_audits(list(map(str, runs)), found, rows)
    if len({run.job.method for run in found}) != 1:
        raise InputError("Give runs of one method: different methods have no metric in common.")
    method = method_of(found[0].job)
    examples, measured = method.measure_shared([run.folder for run in found])
    known = dict.fromkeys(name for table in measured for name in table)
    if unknown := [name for name in rows or () if name not in known]:
        raise InputError(f"No run has the row `{unknown[0]}`. Choose from {', '.join(known)}.")
    shown = list(rows or known)
    metrics = list(
        dict.fromkeys(m for t in measured for r in t.values() for m in r if "/" not in m)
    )
    table = [["run", "row", *metrics]]
    alike = defaultdict(list)
    for label, run, own in zip(map(str, runs), found, measured, strict=True):
        table += [
            [label, n, *(with_interval(m, own[n]) for m in metrics)] for n in shown if n in own
        ]
        alike[_without_seed(run)].append((run, own))
    for members in alike.values():
        by_seed = {run.job.seed: own for run, own in members}
        if len(by_seed) > 1:
            label = f"{members[0][0].job.name}, mean of {len(by_seed)} seeds"
            tables = list(by_seed.values())
            table += [
                [label, n, *(_mean(tables, n, m) for m in metrics)] for n in shown if n in tables[0]
            ]
    notes, (result, metric) = _notes(found, examples), method.result
    labels = map(page_label, map(str, runs), found, strict=True)
    bars = [Bar.of(name, own[result], metric) for name, own in zip(labels, measured, strict=True)]
    return Comparison(
        table,
        examples,
        notes,
        comparison_page(dict(zip(map(str, runs), found, strict=True)), metric, bars, table, notes),
    )


def _of_audits(
    names: Sequence[str], audits: Sequence[FinishedRun], rows: Sequence[str] | None
) -> Comparison:
    if rows:
        raise InputError("Audits are compared by accuracy and context gain alone. Remove --row.")
    whole = [audit.audited_questions() for audit in audits]
    for name, table in zip(names, whole, strict=True):
        if "raw/right" not in table.column_names:
            raise InputError(f"{name} audited no model, so it cannot be ranked. Leave it out.")
    tables = on_shared_questions(whole)
    notes = [
        f"Measured on the {len(tables[0])} questions that all audits share. Each p is of a "
        "paired test against the best, and is not corrected for their number."
    ]
    if (most := max(map(len, whole))) > len(tables[0]):
        notes.append(f"Warning: the audits' questions differ; the largest has {most}.")
    bootstrap = shared_bootstrap(tables)
    table, bars = ranking(names, tables, bootstrap), []
    for name, own in zip(map(page_label, names, audits, strict=True), tables, strict=True):
        accuracy = bootstrap.estimate(own["raw/right"].to_numpy())
        bars.append(Bar.of(name, flat_estimate("accuracy", accuracy), "accuracy"))
    page = comparison_page(dict(zip(names, audits, strict=True)), "accuracy", bars, table, notes)
    return Comparison(table, len(tables[0]), notes, page)


def _mean(tables: Sequence[Rows], row: str, metric: str) -> str:
    values = [value for table in tables if (value := table[row].get(metric)) is not None]
    return over_seeds(metric, values) if len(values) == len(tables) else NOT_APPLICABLE


def _without_seed(run: FinishedRun) -> str:
    ignored = {
        "seed",
        "name",
        "description",
        "experiment",
        *(f"extract.{key}" for key in Resources.model_fields),
    }
    settings = {
        k: v for k, v in flatten(run.job.model_dump(mode="json")).items() if k not in ignored
    }
    return digest(settings, run.manifest["provenance"])


def _notes(runs: Sequence[FinishedRun], examples: int) -> list[str]:
    notes = [f"Measured on the {examples} validation examples that all runs share."]
    if _data_differ(runs, examples):
        notes.append("Warning: the runs' data differ, in their splits, labels or media.")
    return notes + method_of(runs[0].job).comparison_notes([run.job for run in runs])


def _data_differ(runs: Sequence[FinishedRun], shared: int) -> bool:
    """Runs that do not record their data apart from their model are judged by their examples."""
    keys = {run.manifest["provenance"].get(DATA_KEY) for run in runs}
    if None not in keys:
        return len(keys) > 1
    return any(storage.read_memo(run.path("metrics.json"))["examples"] != shared for run in runs)
