"""A sweep's tables and plots."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from deconfound.evaluation import search_plots
from deconfound.evaluation.table import Cells, over_seeds
from deconfound.evaluation.table_files import as_csv
from deconfound.pipelines.job import Job, changed
from deconfound.runtime.search_space import Choices, Range, Space
from deconfound.runtime.trials import Trial

FEWEST_TRIALS = 10
"""With fewer finished trials, a key's importance is mostly chance."""


def trials_csv(space: Space, trials: Sequence[Trial]) -> bytes:
    """Returns a row for each trial, or with several seeds for each of its seeds."""
    attempts = [(trial, attempt) for trial in trials for attempt in trial.attempts]
    metrics = list(dict.fromkeys(name for _, attempt in attempts for name in attempt.metrics))
    keys = [key for key in space if key != "seed"]
    header = [
        "trial",
        *keys,
        "seed",
        "status",
        "objective",
        *metrics,
        "seconds",
        "run_id",
        "error",
        "rank",
    ]
    ranks = {trial.number: rank for rank, trial in enumerate(best_first(trials), 1)}
    lines = [
        [
            trial.number,
            *(_plain(trial.setting[key]) for key in keys),
            trial.setting.get("seed", a.seed),
            a.status,
            a.objective,
            *map(a.metrics.get, metrics),
            round(a.seconds, 2),
            a.run_id,
            a.error,
            ranks.get(trial.number),
        ]
        for trial, a in attempts
    ]
    return as_csv([header, *lines]).encode()


def ranking(space: Space, trials: Sequence[Trial], metrics: Sequence[str]) -> Cells:
    """Returns finished trials, best first, as mean ± standard deviation over seeds."""
    finished = best_first(trials)
    studied = [name for name in metrics if all(name in t.attempts[0].metrics for t in finished)]
    table = [["trial", *space, "holdout loss", *studied]]
    for trial in finished:
        setting = [
            f"{v:.3g}" if isinstance(v, float) else str(_plain(v))
            for v in map(trial.setting.get, space)
        ]
        columns = {"loss": [attempt.objective or 0.0 for attempt in trial.attempts]}
        columns |= {name: [attempt.metrics[name] for attempt in trial.attempts] for name in studied}
        table.append(
            [str(trial.number), *setting, *(over_seeds(*item) for item in columns.items())]
        )
    return table


@dataclass(frozen=True)
class Effects:
    """What each key did, from the finished trials in which it acted."""

    tried: dict[str, list[tuple[Any, float]]]
    """Each one's values with their objectives."""
    logarithmic: list[str]

    @classmethod
    def of(cls, job: Job, space: Space, trials: Sequence[Trial]) -> Effects:
        """Leaves stopped trials out: their loss is from earlier, perhaps before a key acted."""
        finished = [(t, changed(job, t.setting)) for t in trials if t.status == "finished"]
        tried = {
            key: [
                (
                    str(_plain(t.setting[key])) if isinstance(own, Choices) else t.setting[key],
                    t.objective,
                )
                for t, its_job in finished
                if not its_job.ignores(key)
            ]
            for key, own in space.items()
        }
        for key, own in space.items():
            if isinstance(own, Choices):  # so that a plot has them in the space's order
                order = [str(_plain(value)) for value in own.values]
                tried[key].sort(key=lambda pair: order.index(pair[0]))
        return cls(tried, [key for key, own in space.items() if isinstance(own, Range) and own.log])

    @property
    def importance(self) -> dict[str, float]:
        """Returns the share of the objective's variation that each key explains, where enough
        trials tell.
        """
        shares = {
            key: _explained(pairs)
            for key, pairs in self.tried.items()
            if len(pairs) >= FEWEST_TRIALS
        }
        return {key: share for key, share in shares.items() if share is not None}


def _explained(pairs: Sequence[tuple[Any, float]]) -> float | None:
    """Returns the adjusted R² of a mean for each choice, or of a parabola over a number's ranks."""
    values, losses = zip(*pairs, strict=True)
    distinct, ranks = np.unique(values, return_inverse=True)
    terms = np.eye(len(distinct))[ranks] if isinstance(values[0], str) else np.vander(ranks, 3)
    weights, _, fitted, _ = np.linalg.lstsq(terms, losses)
    if not (np.ptp(losses) and 1 < fitted <= len(losses) // 2):
        return None
    unexplained = np.square(losses - terms @ weights).sum() / (len(losses) - fitted)
    return max(0.0, float(1 - unexplained / np.var(losses, ddof=1)))


def plots(effects: Effects, trials: Sequence[Trial]) -> dict[str, bytes]:
    """Draws the search's progress and each key's effect and importance, as PNG files by name."""
    measured = [
        (t.number, t.objective, t.status == "finished") for t in trials if t.status != "failed"
    ]
    made = {
        "progress.png": search_plots.progress(*zip(*measured, strict=True)),
        "effects.png": search_plots.effects(effects.tried, effects.logarithmic),
    }
    return made | (
        {"importance.png": search_plots.importance(own)} if (own := effects.importance) else {}
    )


def best_first(trials: Sequence[Trial]) -> list[Trial]:
    """Returns the finished trials by their objective; of tied ones, the earliest first."""
    finished = (trial for trial in trials if trial.status == "finished")
    return sorted(finished, key=lambda trial: (trial.objective, trial.number))


def _plain(value: Any) -> Any:
    return value if isinstance(value, str | int | float) else json.dumps(value)
