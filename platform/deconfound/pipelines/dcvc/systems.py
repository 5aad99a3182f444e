"""The rows of DeSIQ's multimodal T5 and of MMTC-ESC: their features, training and answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, compress
from typing import TYPE_CHECKING

import numpy as np

from deconfound import storage
from deconfound.data import faults
from deconfound.data.questions import Question
from deconfound.data.splits import set_aside
from deconfound.errors import InputError
from deconfound.pipelines.choices.features import StoredFeatures, extract_features, first_errors
from deconfound.pipelines.choices.plan import locate_media, media_keys, text_errors
from deconfound.pipelines.choices.results import ResultRow
from deconfound.pipelines.dcvc.plan import DcvcPlan, PinnedSystem
from deconfound.runtime.engine import Engine
from deconfound.runtime.records import History, PhaseRole, Record
from deconfound.runtime.settings import TrainSettings
from deconfound.runtime.stage import Files, Stage, Stored
from deconfound.scoring.arrays import padded
from deconfound.scoring.conditions import requests_under
from deconfound.scoring.inputs import restrict
from deconfound.scoring.media_keys import MediaKeys

if TYPE_CHECKING:
    from deconfound.runtime.worker import Worker

_SYSTEMS = Stage("systems", 1, History)
_ANSWERS = Stage("system-answers", 1, Files)
_WEIGHTS = "weights.safetensors"
_MEANINGS = {
    "t5_multimodal": "DeSIQ's T5, fine-tuned on text with features of video and sound",
    "mmtc": "MMTC-ESC: a text model that attends to video and sound, with contrastive terms",
}


@dataclass(frozen=True)
class Shown:
    """Questions with all that the systems read of them, whatever the scorer is shown."""

    questions: list[Question]
    media: MediaKeys
    features: dict[str, list[StoredFeatures]]
    """By row."""
    notes: list[str]


def with_features(plan: DcvcPlan, scored: Sequence[Question], engine: Engine) -> Shown:
    """Stores the features of these questions' clips. Raises InputError if too many have none."""
    given = {(q.split, q.id): q for q in plan.scoring.given}
    found, errors, _ = locate_media(
        [given[q.split, q.id] for q in scored],
        ["video", "audio", "subtitles", "context"],
        False,
        plan.scoring.digests,
    )
    questions = [
        replace(q, context=replace(q.context, transcript=own.context.transcript))
        for q, own in zip(found, scored, strict=True)
    ]
    unreadable = text_errors(question.context for question in questions)
    questions = [
        replace(q, context=replace(q.context, subtitles=None)) if error else q
        for q, error in zip(questions, unreadable, strict=True)
    ]
    contexts, job = [question.context for question in questions], plan.job
    media = media_keys(contexts, plan.scoring.digests, engine.workspace)
    what = "questions whose media the trained systems read"
    faults.check_limit(errors, len(errors), job.data.max_missing, what)
    features = {
        row: [
            extract_features(
                kind, {c: restrict(c, [kind.medium]) for c in contexts}, media, job.extract, engine
            )
            for kind in system.kinds
        ]
        for row, system in plan.systems.items()
    }
    undecoded = first_errors(contexts, chain(*features.values()))
    errors = [a or b or c for a, b, c in zip(errors, unreadable, undecoded, strict=True)]
    faults.check_limit(errors, len(errors), job.data.max_missing, what)
    notes = []
    if lost := list(filter(None, errors)):
        notes.append(f"The trained systems lack some media of {len(lost)} questions: {lost[0]}.")
    return Shown(questions, media, features, notes)


@dataclass(frozen=True)
class _Training:
    row: str
    system: PinnedSystem
    features: list[StoredFeatures]
    parts: tuple[list[Question], list[Question]]
    train: TrainSettings
    seed: int
    entry: Stored[History]
    asked: list[Question]
    """Without their answers."""
    answers: Stored[Files] | None
    role: PhaseRole | None

    def __call__(self, worker: Worker) -> None:
        import safetensors.torch

        from deconfound.runtime import loop
        from deconfound.systems.objective import System

        readers, own = [store.read for store in self.features], self.system
        task = System(
            self.row, own.settings, own.text, readers, self.parts, self.seed, worker.device
        )

        def fit() -> History:
            if own.emotions:
                task.choose_negatives(own.emotions)
            history = loop.fit(
                task, self.train, worker, self.entry, phase=self.row, seed=self.seed, role=self.role
            )
            if worker.is_first:
                state = {k: t.to("cpu", copy=True) for k, t in task.model.state_dict().items()}
                self.entry.write(_WEIGHTS, safetensors.torch.save(state))
            return history

        def answer(entry: Stored[Files]) -> Files:
            task.model.load_state_dict(safetensors.torch.load(self.entry.read(_WEIGHTS)))
            asked = task.tokenised(self.asked)
            batches = loop.like_length_batches(asked.lengths, 2 * own.settings.batch_size)
            with loop.autocast(self.train, worker.device):
                logp = list(chain(*worker.map(partial(task.logp, asked), batches)))
            if worker.is_first:
                entry.write_array("logp", padded(logp)[np.argsort(np.concatenate(batches))])
            return Files()

        self.entry.once(fit, worker)
        if self.answers:
            self.answers.once(partial(answer, self.answers), worker)


def _training(
    plan: DcvcPlan, row: str, shown: Shown, asked: list[Question], engine: Engine
) -> _Training:
    job, system, features = plan.job, plan.systems[row], shown.features[row]
    questions = [question for question in shown.questions if question.split == "train"]
    held = set_aside(
        [q.group for q in questions], job.train.holdout, job.data.split_seed, "holdout"
    )
    parts = list(compress(questions, ~held)), list(compress(questions, held))
    for kind, store in zip(system.kinds, features, strict=True):
        if not any(question.context in store.keys for question in parts[0]):
            remedy = "Set it to null" if kind.medium == "audio" else "Check the data's videos"
            raise InputError(f"{kind.setting}: no training clip has {kind.medium}. {remedy}.")

    def key(some: list[Question]) -> str:
        contexts = {c: shown.media.key(c) for c in {question.context for question in some}}
        return storage.digest(
            [
                (
                    q.text,
                    q.options,
                    q.answer,
                    contexts[q.context],
                    [f.name(q.context) for f in features],
                )
                for q in some
            ]
        )

    budget = system.settings.model_dump(include={"epochs", "batch_size", "learning_rate"})
    train = job.train.model_copy(update=budget)
    entry = _SYSTEMS.locate(
        engine.workspace,
        system=[row, system.identity],
        data=list(map(key, parts)),
        train=train.identity,
        seed=job.seed,
    )
    answers = (
        _ANSWERS.locate(engine.workspace, system=entry.key, asked=key(asked)) if asked else None
    )
    role: PhaseRole | None = None if asked else "last"
    return _Training(row, system, features, parts, train, job.seed, entry, asked, answers, role)


def fit_system(plan: DcvcPlan, row: str, train: Sequence[Question], engine: Engine) -> Record:
    """Trains one system and no more, as a sweep's trial does."""
    training = _training(plan, row, with_features(plan, train, engine), [], engine)
    engine.train_missing([training.entry], training, training.train)
    history = training.entry.finished()
    return Record(metrics=dict(history.best), points=history.points(row))


def system_rows(
    plan: DcvcPlan, train: Sequence[Question], val: Sequence[Question], engine: Engine
) -> tuple[dict[str, ResultRow], Record, list[str]]:
    """Trains the job's systems, and returns their rows on validation, their curves, and notes.

    Each also answers with another item's video, sound and subtitles, for its context gain.
    """
    if not plan.systems:
        return {}, Record(), []
    shown = with_features(plan, [*train, *val], engine)
    own = [replace(question, answer=None) for question in shown.questions[len(train) :]]
    draws = requests_under("other_context", own, shown.media, plan.job.evaluate)
    others = [replace(q, context=c) for draw in draws for q, (c, _) in zip(own, draw, strict=True)]
    trainings = [_training(plan, row, shown, own + others, engine) for row in plan.systems]
    outputs = [entry for one in trainings for entry in (one.entry, one.answers) if entry]
    engine.train_missing(outputs, partial(_each, trainings), plan.job.train)
    rows, record = {}, Record()
    for one in trainings:
        assert one.answers
        logp = one.answers.read_array("logp").reshape(1 + len(draws), len(own), -1)
        rows[one.row] = ResultRow(_MEANINGS[one.row], None, own_answers=logp)
        record.points += one.entry.finished().points(one.row)
    return rows, record, shown.notes


def _each(trainings: Sequence[_Training], worker: Worker) -> None:
    for training in trainings:
        training(worker)
