"""report.html of a run or an audit, and the facts that head it and its page in MLflow."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from deconfound.evaluation import plots
from deconfound.evaluation.glossary import ROWS
from deconfound.evaluation.report import Figure, Page, Section, render, without_folders
from deconfound.pipelines.job import Job, dump_job
from deconfound.pipelines.method import Outcome, Plan
from deconfound.runtime.records import Point
from deconfound.settings import flatten

_MODELS = {
    "scorer": ("Scorer", "scorer.model"),
    "transcriber": ("Transcriber", "scorer.transcriber"),
    "encoder": ("Calibrator's encoder", "calibrator.encoder"),
    "reader": ("Text reader", "evaluate.reader"),
    "t5_multimodal": ("Multimodal T5", "t5_multimodal.model"),
    "mmtc": ("MMTC-ESC", "mmtc.model"),
    "backbone": ("Backbone", "ddnet.backbone"),
    "model": ("Trained generator", "ddnet.backbone"),
    "text_encoder": ("Dictionaries' encoder", "ddnet.text_encoder"),
    "regions": ("Region encoder", "regions.model"),
    "detector": ("Detector", "regions.detector"),
    "commonsense": ("Commonsense generator", "kmbart.generator"),
}
"""For each `revision.NAME` of a provenance, its role and the job key that names the model."""
_PHASES = ROWS | {"dc": "Calibrator", "paper": "Paper's head", "lora": "LoRA", "crema": "CREMA"}


def facts(job: Job, run_id: str, size: str = "") -> dict[str, str]:
    """Names the model, the data, the date and the run."""
    return {
        "Model": job.subject.rpartition("/")[2] if job.subject.startswith("/") else job.subject,
        "Data": job.source + size,
        "Date": f"{datetime.now(UTC):%Y-%m-%d}",
        "Run": run_id,
    }


def description(job: Job, run_id: str, paragraphs: Sequence[str]) -> str:
    """Returns a run's description in MLflow, which is Markdown."""
    known = facts(job, run_id)
    about = f"Model: `{known['Model']}`. Data: `{known['Data']}`."
    return "\n\n".join(filter(None, [*paragraphs[:1], job.description, about, *paragraphs[1:]]))


def run_page(
    plan: Plan,
    outcome: Outcome,
    run_id: str,
    kind: str,
    paths: Sequence[str],
    versions: Mapping[str, str],
) -> str:
    """Returns the page's HTML. It shows none of the folders above `paths`."""
    job, verdict = plan.job, outcome.verdict or outcome.finding[0]
    finding = (text.removeprefix(verdict).strip() for text in outcome.finding)
    notes = [Section("Notes, and what was left out", outcome.notes)] if outcome.notes else []
    sections = [*outcome.sections[:1], *notes, *outcome.sections[1:]]
    sections += [*_training(outcome.record.points), _provenance(plan, paths, versions)]
    page = Page(
        kind=kind,
        title=job.name or job.method,
        facts=facts(job, run_id, f" ({outcome.examples:,} measured)"),
        description=job.description,
        verdict=verdict,
        finding=[text for text in finding if text and text not in outcome.gaps],
        chart=outcome.chart,
        gaps=outcome.gaps,
        sections=sorted(sections, key=lambda section: section.is_folded),
        job=dump_job(job),
        paths=paths,
    )
    return render(page)


def _training(points: Sequence[Point]) -> list[Section]:
    figures = []
    for metric, unit in (("holdout_loss", "holdout loss"), ("train_loss", "training loss")):
        phases = defaultdict[str, dict[int, float]](dict)
        for point in (own for own in points if metric in own.metrics):
            name = _PHASES.get(point.phase, point.phase.replace("_", " ").capitalize())
            phases[name][point.epoch] = point.metrics[metric]
        if phases:
            alt = f"A line of each phase's {unit} by epoch"
            figures.append(
                Figure(f"{unit.capitalize()}; lower is better.", plots.curves(phases, unit), alt)
            )
    text = (
        "The holdout is cut from the training split. Each phase keeps the epoch with its lowest "
        "holdout loss, and epoch 0 is the untrained model."
    )
    return [Section("Training", [text], figures=figures, is_folded=True)] if figures else []


def _provenance(plan: Plan, paths: Sequence[str], versions: Mapping[str, str]) -> Section:
    settings, lines = flatten(plan.job.model_dump(mode="json")), []
    for key, value in plan.provenance.items():
        if model := _MODELS.get(key.removeprefix("revision.")):
            lines.append([model[0], without_folders(str(settings.get(model[1])), paths), value])
        elif key.startswith("fingerprint"):
            lines.append(["Data", key.partition(".")[2] or plan.job.source, value])
    lines += [["Software", name, version] for name, version in versions.items()]
    return Section("How it was made", (), [["What", "Name", "Revision"], *lines], is_folded=True)
