"""The optional stage before scoring: the scorer is fine-tuned on its own share of the questions."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING

from deconfound import storage
from deconfound.data import faults
from deconfound.data.questions import Context, Question
from deconfound.data.splits import set_aside
from deconfound.pipelines.choices.crema import crema_features, train_crema
from deconfound.pipelines.choices.features import StoredFeatures, first_errors
from deconfound.pipelines.choices.plan import ScoringPlan, text_errors
from deconfound.pipelines.choices.scores import with_transcripts
from deconfound.runtime.engine import Engine
from deconfound.runtime.records import History, Point
from deconfound.runtime.settings import TrainSettings
from deconfound.runtime.stage import Stage, Stored
from deconfound.runtime.workspace import Workspace
from deconfound.scoring import peft_layout
from deconfound.scoring.crema.scorer import CremaScorer
from deconfound.scoring.extraction import request_keys
from deconfound.scoring.prompt import Ask
from deconfound.scoring.transformers_model import TransformersScorer

if TYPE_CHECKING:
    from deconfound.runtime.worker import Worker

ADAPTER = "adapter.safetensors"
_SAVED = "adapter"
"""Within a saved model, the folder that PEFT loads."""
_CREMA = "crema.safetensors"


@dataclass
class _Tuned(History):
    errors: list[str] = field(default_factory=list)
    """One for each question whose media could not be read."""


_ADAPTERS = Stage("adapters", 1, _Tuned)


@dataclass(frozen=True)
class _Tuning:
    scorer: TransformersScorer
    train: TrainSettings
    seed: int
    parts: tuple[list[Question], list[Question]]
    """The questions to learn from, and the holdout."""
    entry: Stored[_Tuned]
    features: Mapping[str, StoredFeatures]
    """For CREMA."""

    def __call__(self, worker: Worker) -> None:
        self.entry.once(partial(self._train, worker), worker)

    def _train(self, worker: Worker) -> _Tuned:
        if not isinstance(scorer := self.scorer, CremaScorer):
            return self._train_lora(worker)
        setup = self.features, self.parts, self.train, self.seed, self.entry
        history, weights = train_crema(scorer, *setup, worker)
        if worker.is_first:
            self.entry.write(ADAPTER, weights)
        return _Tuned(history.epochs)

    def _train_lora(self, worker: Worker) -> _Tuned:
        from deconfound.runtime import loop
        from deconfound.scoring import lora
        from deconfound.scoring.loading import load_model
        from deconfound.scoring.model_scorer import ModelScorer

        settings = self.scorer.settings
        assert settings.lora
        model, processor = load_model(self.scorer.model, settings, str(worker.device))
        lora.add_adapter(model, settings.lora, self.seed)
        fit, holdout = (
            [
                lora.TuningExample(
                    context, [Ask(q.text, q.options) for q in asked], [q.answer or 0 for q in asked]
                )
                for (context, _), asked in _by_context(part).items()
            ]
            for part in self.parts
        )
        scorer = ModelScorer(model, processor, settings)
        task = lora.LetterTuning(scorer, settings.frames, fit, holdout)
        history = loop.fit(task, self.train, worker, self.entry, phase="lora", seed=self.seed)
        if worker.is_first:
            self.entry.write(ADAPTER, lora.adapter_bytes(model))
        failed = {i: error for share in worker.gather(task.errors) for i, error in share.items()}
        errors = [error for i, error in failed.items() for _ in [*fit, *holdout][i].asks]
        return _Tuned(history.epochs, errors)


def tune_scorer(plan: ScoringPlan, engine: Engine) -> tuple[ScoringPlan, list[Point]]:
    """Returns the plan with the tuned scorer and without the questions that tuned it, and a curve.

    A job without `scorer.lora` or `scorer.crema` keeps its plan.
    """
    job, scorer = plan.job, plan.scorer
    if not (isinstance(scorer, TransformersScorer) and (settings := scorer.settings.tuning)):
        return plan, []
    questions, errors = with_transcripts(plan, engine)
    is_tuning = [question.split == "lora" for question in questions]
    features: dict[str, StoredFeatures] = {}
    if isinstance(scorer, CremaScorer):
        own = [q for q, e in zip(questions, errors, strict=True) if q.split == "lora" and not e]
        features = crema_features(plan, scorer, own, engine)
        unread = first_errors((question.context for question in questions), features.values())
        texts = text_errors(q.context if q.split == "lora" else Context() for q in questions)
        errors = [a or b or c for a, b, c in zip(errors, unread, texts, strict=True)]
    usable = [q for q, e in zip(questions, errors, strict=True) if q.split == "lora" and not e]
    groups = [question.group for question in usable]
    held = set_aside(groups, job.train.holdout, job.data.split_seed, "holdout")
    budget = settings.model_dump(include={"epochs", "batch_size", "learning_rate"})
    # One context at a time for LoRA, since a large model's activations for more would not fit.
    pieces = {} if features else {"accumulation": settings.batch_size}
    train = job.train.model_copy(update=budget | pieces)
    requests = [(q.context, Ask(q.text, q.options)) for q in usable]
    keys = request_keys(requests, plan.media, scorer.settings.frames)
    entry = _ADAPTERS.locate(
        engine.workspace,
        **scorer.identity,
        data=storage.digest(keys, [q.answer for q in usable], groups, held.tolist()),
        rank=settings.rank,
        train=train.identity,
        seed=job.seed,
    )
    parts = list(compress(usable, ~held)), list(compress(usable, held))
    engine.train_missing([entry], _Tuning(scorer, train, job.seed, parts, entry, features), train)
    result = entry.finished()

    what = f"questions for {'CREMA' if features else 'LoRA'}"
    lost = [*compress(errors, is_tuning), *result.errors]
    faults.check_limit(lost, sum(is_tuning), job.data.max_missing, what)
    note = (
        f"{sum(is_tuning)} training questions tuned the scorer and were kept from the calibrator."
    )
    rest = [i for i, tunes in enumerate(is_tuning) if not tunes]
    tuned = replace(
        plan.keeping(rest),
        notes=[*plan.notes, note, *faults.describe(lost, what)],
        scorer=replace(scorer, adapter=entry.path(ADAPTER)),
    )
    return tuned, result.points("crema" if features else "lora")


def adapter_files(plan: ScoringPlan) -> dict[str, bytes]:
    """Returns the scorer's LoRA adapter or CREMA's weights for a saved model, if it has any."""
    if not (isinstance(scorer := plan.scorer, TransformersScorer) and scorer.adapter):
        return {}
    if isinstance(scorer, CremaScorer):
        return {_CREMA: storage.read_bytes(scorer.adapter)}
    revision = scorer.model.arguments.get("revision")
    files = peft_layout.as_peft(storage.read_bytes(scorer.adapter), scorer.settings, revision)
    return {f"{_SAVED}/{name}": data for name, data in files.items()}


def with_saved_adapter(plan: ScoringPlan, folder: str, workspace: Workspace) -> ScoringPlan:
    """Gives the scorer a saved model's tuned weights, copied to where workers can see them."""
    if storage.is_file(file := storage.join(folder, _SAVED, peft_layout.WEIGHTS)):
        weights = peft_layout.from_peft(storage.read_bytes(file))
    elif storage.is_file(file := storage.join(folder, _CREMA)) or storage.is_file(
        file := storage.join(folder, ADAPTER)
    ):
        weights = storage.read_bytes(file)
    else:
        return plan
    if not isinstance(plan.scorer, TransformersScorer):
        return plan
    entry = _ADAPTERS.locate(workspace, contents=storage.bytes_digest(weights))
    entry.write(ADAPTER, weights)
    return replace(plan, scorer=replace(plan.scorer, adapter=entry.path(ADAPTER)))


def _by_context(questions: list[Question]) -> dict[tuple[Context, str], list[Question]]:
    together = defaultdict(list)
    for question in questions:
        together[question.context, question.group].append(question)
    return together
