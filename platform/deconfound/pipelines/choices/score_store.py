"""Gets prompts' scores, serving stored ones only if they would be computed the same today."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import count, takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from deconfound.data.questions import Context
from deconfound.pipelines.choices.plan import ScoringPlan
from deconfound.runtime.engine import Engine
from deconfound.runtime.extraction import Extraction, can_read, forget, has_rows, stored_rows
from deconfound.runtime.stage import Files, Stage
from deconfound.runtime.workspace import Entry
from deconfound.scoring import extraction as scoring
from deconfound.scoring.prompt import read_material
from deconfound.scoring.scorer import TOO_LONG, Scorer

_SCORES = Stage("scores", 1, Files)
_CLAIMS = Stage("claims", 1, Files)
_SAMPLED_WITH_CONTEXT, _SAMPLED_BLIND = 6, 2
_TOLERANCE = 1e-4


def extract_scores(
    plan: ScoringPlan,
    engine: Engine,
    title: str,
    requests: Sequence[scoring.Request],
    check: Callable[[list[str]], None] = lambda errors: None,
) -> tuple[pa.Table, list[str]]:
    """Returns a row for each request, and notes.

    `check` is given each one's error, and raises to stop.
    """
    assert plan.scorer
    keys = scoring.request_keys(requests, plan.media, plan.scorer.settings.frames)
    store = _Store(plan, plan.scorer, engine, title, requests, keys)
    if not plan.scorer.is_repeatable:
        with engine.claim(_CLAIMS.locate(engine.workspace, **plan.scorer.identity)):
            rows, notes = store.after_sampling(check)
        check(rows["error"].to_pylist())
        return rows, notes
    return engine.extract(store.stage(store.entry(), range(len(keys)), check)), []


@dataclass(frozen=True)
class _Store:
    """The scores of one scorer for a list of prompts."""

    plan: ScoringPlan
    scorer: Scorer
    engine: Engine
    title: str
    requests: Sequence[scoring.Request]
    keys: Sequence[str]

    def entry(self, batch: int = 0) -> Entry:
        """Returns the folder of scores. Only a scorer that is not repeatable has several."""
        identity = self.scorer.identity | ({"batch": batch} if batch else {})
        return _SCORES.locate(self.engine.workspace, **identity)

    def stage(
        self,
        entry: Entry,
        positions: Sequence[int],
        check: Callable[[list[str]], None] = lambda errors: None,
    ) -> Extraction:
        """Returns the extraction of the prompts at `positions`. `check` sees "" for all others."""
        requests, keys = [self.requests[i] for i in positions], [self.keys[i] for i in positions]

        def check_all(errors: list[str]) -> None:
            found = dict(zip(positions, errors, strict=True))
            check([found.get(i, "") for i in range(len(self.keys))])

        resources = self.plan.job.extract
        if resources.gpus is None and not self.scorer.uses_gpu:
            resources = resources.model_copy(update={"gpus": 0})
        return Extraction(
            title=self.title,
            entry=entry,
            columns=scoring.COLUMNS,
            keys=keys,
            units=lambda todo: scoring.scoring_units(
                [requests[i] for i in todo], [keys[i] for i in todo]
            ),
            build=partial(scoring.ScoringExtractor, self.scorer, resources.gpus or 0),
            resources=resources,
            check=check_all,
            shard_rows=self.scorer.shard_rows,
            kinship=scoring.shown_pixels,
            is_client=self.scorer.is_client,
            stale=partial(self._stale, requests),
        )

    def _stale(self, requests: Sequence[scoring.Request], rows: pa.Table) -> list[int]:
        """Returns the rows whose media can now be read, and those that release 0.1 computed
        wrongly.
        """

        @cache
        def is_readable(context: Context) -> bool:
            return can_read(partial(read_material, context, self.scorer.settings.frames))

        outcomes = zip(rows["error"].to_pylist(), rows["retry"].to_pylist(), strict=True)
        return self.scorer.outdated(rows) + [
            i
            for i, (error, retry) in enumerate(outcomes)
            if error
            and retry is None
            and not error.endswith(TOO_LONG)
            and is_readable(requests[i][0])
        ]

    def after_sampling(self, check: Callable[[list[str]], None]) -> tuple[pa.Table, list[str]]:
        """Gets the scores of a scorer that may depend on anything: other modules, weights, its
        environment.

        Each job's new scores are a batch. A batch is reused if a sample of it, scored afresh, comes
        out the same.
        """
        everything = range(len(self.keys))
        batches = list(takewhile(has_rows, map(self.entry, count())))
        fresh = self.entry(len(batches))
        stored = [stored_rows(self.stage(entry, everything)) for entry in batches]
        samples = [self._sample(rows) for rows in stored]
        sampled = sorted({i for sample in samples for i in sample})
        again = self.engine.extract(
            replace(self.stage(fresh, sampled), title="Checking stored scores")
        )
        now = dict(zip(sampled, again["logp"].to_pylist(), strict=True))
        sources = np.full(len(everything), -1)
        """For each prompt, its row among all batches' rows, end to end."""
        for number, (rows, sample) in enumerate(zip(stored, samples, strict=True)):
            before = rows["logp"].take(pa.array(sample, pa.int64())).to_pylist()
            if all(_agree(old, now[i]) for i, old in zip(sample, before, strict=True)):
                takes = np.flatnonzero(rows["logp"].is_valid().to_numpy() & (sources < 0))
                sources[takes] = number * len(everything) + takes
        rest = np.flatnonzero(sources < 0).tolist()
        new = self.engine.extract(self.stage(fresh, rest, check))
        sources[rest] = len(stored) * len(everything) + np.arange(len(rest))
        if new["logp"].null_count == len(new):  # else every run would leave a batch to check
            forget(fresh, self.keys)
        notes, name = [], self.scorer.settings.model
        if reused := len(everything) - len(rest):
            notes.append(
                f"{reused} stored scores of {name} were reused, since a sample scored "
                "afresh came out the same. A class with a `version` is not checked."
            )
        elif sampled:
            notes.append(f"{name} no longer gives its stored scores, so it scored again.")
        return pa.concat_tables([*stored, new]).take(sources), notes

    def _sample(self, rows: pa.Table) -> list[int]:
        """Returns positions of stored scores, evenly spread, with and without context."""
        stored = pc.indices_nonzero(rows["logp"].is_valid()).to_pylist()
        sample = []
        for is_blind, size in ((False, _SAMPLED_WITH_CONTEXT), (True, _SAMPLED_BLIND)):
            alike = [i for i in stored if (self.requests[i][0] == scoring.BLIND) == is_blind]
            spread = np.linspace(0, len(alike) - 1, min(size, len(alike))).astype(int)
            sample += [alike[i] for i in spread]
        return sample


def _agree(stored: list[float], fresh: list[float] | None) -> bool:
    return fresh is not None and np.allclose(stored, fresh, rtol=0, atol=_TOLERANCE)
