"""Gathers what KM-BART pretrains on: captions, their commonsense sentences, and the filter."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from functools import partial
from itertools import batched, compress

from deconfound import hub, storage
from deconfound.data.events import RELATIONS, Event
from deconfound.data.formats.visualcomet import read_box_labels
from deconfound.data.splits import set_aside
from deconfound.ddnet.requests import GENERATION_COLUMNS, EventBatch
from deconfound.errors import InputError
from deconfound.pipelines.ddnet.generation import StoredModel, likelihoods
from deconfound.pipelines.ddnet.plan import PRETRAIN, DdnetPlan, cut_holdout
from deconfound.pipelines.ddnet.regions import UsableEvents, usable_events
from deconfound.pipelines.ddnet.training import Pretraining, pretraining_settings
from deconfound.runtime.engine import Engine
from deconfound.runtime.extraction import Extraction, Extractor
from deconfound.runtime.records import History
from deconfound.runtime.stage import Files, Stage

_COMMONSENSE = Stage("commonsense", 1, Files)
_PRETRAINED = Stage("pretrained", 1, History)


def gather(
    plan: DdnetPlan, train: UsableEvents, engine: Engine, judge: Callable[[], StoredModel]
) -> tuple[Pretraining, list[str]]:
    """Returns the pretraining's data, and notes on it. `judge` trains the filter's model."""
    job, settings = plan.job, plan.job.kmbart
    assert settings
    own, notes = train, []
    if settings.captions:
        own = usable_events(plan, engine, ["train"], [PRETRAIN])[PRETRAIN]
        notes += own.notes
    # Else it would see what chooses the epoch, or what it is measured on.
    kept_apart = [*cut_holdout(job, train.events)[1], *plan.splits["val"], *plan.splits["test"]]
    groups = {event.group for event in kept_apart}
    events = [event for event in own.events if event.group not in groups]
    if settings.captions and (shared := len(own.events) - len(events)):
        notes.append(f"{shared} captions of holdout, validation or test images are left out.")
    if "kcg" in settings.tasks:
        events = _with_commonsense(plan, events, engine) if plan.commonsense else events
        if not (count := sum(len(event.sentences()) for event in events)):
            raise InputError(
                "kmbart: the captions have no commonsense sentences. Add `before`, `intent` or "
                "`after` to them, name kmbart.generator, or take kcg out of kmbart.tasks."
            )
        if settings.threshold:
            events = _filtered(plan, replace(own, events=events), judge(), engine)
            kept = sum(len(event.sentences()) for event in events)
            notes.append(f"KM-BART's filter kept {kept} of {count} commonsense sentences.")
    file = settings.captions or job.data.file("train")
    labels = {i: own for i, own in read_box_labels(file).items() if any(astuple(own))}
    held = set_aside([e.group for e in events], job.train.holdout, job.data.split_seed, "holdout")
    entry = _PRETRAINED.locate(
        engine.workspace,
        data=storage.digest(
            [(plan.input_key(event), event.sentences()) for event in events],
            [astuple(labels[event.index]) if event.index in labels else None for event in events],
            held.tolist(),
        ),
        regions=[plan.source and plan.source.identity, train.has_tags],
        backbone=plan.backbone.identity,
        lengths=job.ddnet.lengths.model_dump(),
        tasks=sorted(settings.tasks),
        train=pretraining_settings(job).identity,
        seed=job.seed,
    )
    parts = list(compress(events, ~held)), list(compress(events, held))
    return Pretraining(*parts, own.regions, labels, entry), notes


def _with_commonsense(plan: DdnetPlan, events: Sequence[Event], engine: Engine) -> list[Event]:
    model, settings = plan.commonsense, plan.job.kmbart
    assert model and settings
    keys = [storage.digest(event.text) for event in events]
    stage = Extraction(
        title="Writing commonsense sentences",
        entry=_COMMONSENSE.locate(engine.workspace, model=model.identity, prompt=settings.prompt),
        columns=GENERATION_COLUMNS,
        keys=keys,
        units=lambda todo: [
            EventBatch([keys[i] for i in some], [events[i] for i in some])
            for some in batched(todo, plan.job.decoding.batch_size, strict=False)
        ],
        build=partial(_writer, model, settings.prompt),
        resources=plan.job.extract,
    )
    rows = engine.extract(stage, RELATIONS).to_pylist()
    return [
        event.with_sentences([(name, text) for name in RELATIONS for text in row[name]])
        for event, row in zip(events, rows, strict=True)
    ]


def _writer(model: hub.Pinned, prompt: str, device: str) -> Extractor:
    from deconfound.ddnet.commonsense import CommonsenseWriter

    return CommonsenseWriter(model, prompt, device)


def _filtered(
    plan: DdnetPlan, captions: UsableEvents, judge: StoredModel, engine: Engine
) -> list[Event]:
    assert plan.job.kmbart
    events, threshold = captions.events, plan.job.kmbart.threshold
    scores = likelihoods(plan, judge, events, captions.regions, engine, "Filtering sentences")
    return [
        event.with_sentences(list(compress(event.sentences(), -own < threshold)))
        for event, own in zip(events, scores, strict=True)
    ]
