"""sweep.html: which trial won, whether that is more than noise, and what each setting did."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import stdtrit

from deconfound.commands import outputs
from deconfound.commands.run_page import facts
from deconfound.commands.sweep_summary import FEWEST_TRIALS, Effects, best_first
from deconfound.evaluation import search_plots
from deconfound.evaluation.glossary import METRICS, ROWS
from deconfound.evaluation.report import Bar, Chart, Figure, Page, Section, without_folders
from deconfound.evaluation.table import Cells
from deconfound.pipelines.job import Job, dump_job
from deconfound.runtime.trials import Trial

_LEADERS = 5


def verdict(trials: Sequence[Trial]) -> list[str]:
    """Names the best trial and its settings, and says whether its lead is more than noise."""
    best, *others = best_first(trials)
    counts = Counter[str](trial.status for trial in trials)
    ends = {"finished": "finished", "stopped": "were stopped early", "failed": "failed"}
    return [
        f"Trial {best.number} is the best, with the lowest holdout loss: {best.objective:.4f}.",
        f"Its settings are {', '.join(f'`{k}={_brief(v)}`' for k, v in best.setting.items())}.",
        *([_lead(best, others[0])] if others else []),
        f"Of {len(trials)} trials, "
        + ", ".join(f"{counts[s]} {t}" for s, t in ends.items() if counts[s])
        + ".",
    ]


def _lead(best: Trial, second: Trial) -> str:
    said = f"It leads trial {second.number} by {second.objective - best.objective:.4f}"
    if len(best.attempts) == 1:
        return f"{said}. With one seed, that may be noise."
    low, high = _interval(_losses(second) - _losses(best))
    judged = "more than" if low > 0 else "within"
    return f"{said} (95% interval over seeds {low:+.4f} to {high:+.4f}), which is {judged} noise."


def _losses(trial: Trial) -> np.ndarray:
    return np.array([attempt.objective for attempt in trial.attempts])


def _interval(values: np.ndarray) -> tuple[float, float]:
    reach = stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / np.sqrt(len(values))
    return values.mean() - reach, values.mean() + reach


def _brief(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else without_folders(str(value))


def sweep_page(
    best_job: Job,
    run_id: str,
    trials: Sequence[Trial],
    ranking: Cells,
    effects: Effects,
    plots: Mapping[str, bytes],
) -> Page:
    """Returns the page. `ranking` is the table that the command prints."""
    ranked, (headline, *finding) = best_first(trials), verdict(trials)
    has_seeds, bars = len(ranked[0].attempts) > 1, []
    for trial in ranked[:_LEADERS]:
        low, high = _interval(_losses(trial)) if has_seeds else (None, None)
        label, is_behind = f"Trial {trial.number}", trial is not ranked[0]
        bars.append(Bar(label, trial.objective, low and max(low, 0), high, is_behind))
    gaps = [] if has_seeds else ["Whether the leaders differ by more than noise: add `--seeds 3`."]
    if unknown := [f"`{key}`" for key in effects.tried if key not in effects.importance]:
        gaps.append(
            f"How much {', '.join(unknown)} matter{'s' * (len(unknown) == 1)}: that takes "
            f"{FEWEST_TRIALS} finished trials in which a setting acted. Run more trials."
        )
    lines = [[without_folders(cell) for cell in line] for line in ranking[1:]]
    table = [list(map(_heading, ranking[0])), *lines]
    others = [
        [
            str(t.number),
            t.status,
            ", ".join(f"{k}={_brief(v)}" for k, v in t.setting.items()),
            without_folders(next(filter(None, (a.error for a in t.attempts)), "")),
        ]
        for t in trials
        if t.status != "finished"
    ]
    text = "The loss is on a holdout cut from the training split, so it has not seen validation."
    stopped = "A trial is stopped when it is behind the others, so its loss is not ranked."
    sections = [
        Section("Ranking", [text + " ± is over seeds." * has_seeds], table, stressed=lines[0][0]),
        Section("What each setting did", figures=_figures(effects, plots)),
        *[
            Section(
                "Trials that did not finish",
                [stopped],
                [["Trial", "End", "Settings", "Error"], *others],
            )
        ]
        * bool(others),
    ]
    return Page(
        kind="Sweep",
        title=best_job.name or best_job.method,
        facts=facts(best_job, run_id),
        description=best_job.description,
        verdict=headline,
        finding=[*finding, "That trial was then run in full, and has its own `report.html`."],
        chart=Chart("Holdout loss of the leaders (lower is better)", bars, digits=4),
        gaps=gaps,
        sections=sections,
        job=dump_job(best_job),
        paths=outputs.inputs_of(best_job, ()),
    )


def _heading(name: str) -> str:
    if name.startswith("val/"):
        _, row, metric = name.split("/")
        return f"{ROWS[row]}: {METRICS[metric]}"
    return {"trial": "Trial", "holdout loss": "Holdout loss\nlower is better"}.get(name, name)


def _figures(effects: Effects, plots: Mapping[str, bytes]) -> list[Figure]:
    figures = [
        Figure("The search as it went.", plots["progress.png"], "Each trial's loss, in order")
    ]
    if importance := plots.get("importance.png"):
        caption = "How much of the variation in the loss each setting explains by itself."
        figures.append(Figure(caption, importance, "A bar for each setting's importance"))
    for key, pairs in effects.tried.items():
        caption = f"{key}, in the {len(pairs)} finished trials in which it acted."
        png = search_plots.effects({key: pairs}, effects.logarithmic)
        figures.append(Figure(caption, png, f"Each trial's loss against its {key}"))
    return figures
