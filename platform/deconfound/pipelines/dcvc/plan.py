"""Reads a DCVC job's data and pins its models, so that faults show before anything starts."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

from deconfound import hub, storage
from deconfound.data import faults
from deconfound.data.overlap import shared_media, without_validation_copies
from deconfound.data.question_sets import read_questions
from deconfound.data.questions import Context, Question
from deconfound.data.splits import set_aside
from deconfound.data.video import frame_files
from deconfound.dcvc import modalities
from deconfound.dcvc.conditions import contexts_under
from deconfound.dcvc.defaults import training_defaults
from deconfound.dcvc.own_scorer import ScorerClass, names_class, pin_class
from deconfound.dcvc.scoring import FILE_FIELDS, context_key
from deconfound.dcvc.settings import Input, ScorerSettings
from deconfound.errors import InputError
from deconfound.memory import remember
from deconfound.pipelines.dcvc.job import DcvcJob
from deconfound.runtime.workspace import Workspace


@dataclass(frozen=True)
class Plan:
    job: DcvcJob
    questions: list[Question]
    """Each context holds only what the scorer will be shown."""
    errors: list[str]
    """For each question, why it cannot be scored; "" if it can."""
    digests: dict[str, str]
    """Of the media files."""
    sounds: dict[int, Context]
    """What to transcribe, by question."""
    scorer: hub.Pinned | ScorerClass | None
    transcriber: hub.Pinned | None
    notes: list[str]
    provenance: dict[str, str]
    encoder: hub.Pinned | None = None
    reader: hub.Pinned | None = None
    adapter: str | None = None
    """The location of the scorer's LoRA weights, once it has them."""


def prepare(job: DcvcJob, workspace: Workspace, training: bool) -> Plan:
    lora = job.scorer and job.scorer.lora
    key = ("dcvc", job.data, job.scorer, job.train.holdout, training)
    plan = remember(repr(key), lambda: _read(job, workspace, training or bool(lora)))
    plan = replace(plan, job=job.model_copy(update={"scorer": plan.job.scorer}))
    _check_conditions(plan)
    return _with_encoders(plan) if training else plan


def _read(job: DcvcJob, workspace: Workspace, training: bool) -> Plan:
    data = read_questions(job.data, training)
    questions, notes = data.questions, list(data.notes)
    if training:
        questions, copies = without_validation_copies(questions)
        if copies:
            notes.append(f"{copies} training rows repeat a validation row and were not trained on.")
        if shared := shared_media(questions):
            notes.append(f"{len(shared)} videos or images are in both training and validation.")
        if job.scorer and job.scorer.lora:
            questions = _with_tuning_split(questions, job.scorer.lora.fraction, job.data.split_seed)
        groups = [question.group for question in questions if question.split == "train"]
        set_aside(groups, job.train.holdout, job.data.split_seed, "holdout")
    plan = plan_scoring(job, questions, workspace)
    plan = replace(plan, notes=notes + plan.notes)
    faults.check_limit(plan.errors, len(questions), job.data.max_missing, "questions")
    return plan


def _with_tuning_split(questions: list[Question], fraction: float, seed: int) -> list[Question]:
    """Scores on what a model was tuned on are too good, so the calibrator must not see them."""
    groups = [question.group for question in questions if question.split == "train"]
    tuning = set(compress(groups, set_aside(groups, fraction, seed, "share for LoRA")))
    return [
        replace(q, split="lora") if q.split == "train" and q.group in tuning else q
        for q in questions
    ]


def _with_encoders(plan: Plan) -> Plan:
    job, count = plan.job, sum(question.split == "train" for question in plan.questions)
    encoder = hub.pin(job.calibrator.encoder, "calibrator.encoder", job.calibrator.revision)
    train = job.train.with_defaults(**training_defaults(job.calibrator, encoder.config, count))
    reader = hub.pin(job.evaluate.reader, "evaluate.reader") if job.evaluate.reader else None
    if reader and not (
        plan.sounds or any(q.context.subtitles or q.context.text for q in plan.questions)
    ):
        raise InputError("evaluate.reader needs subtitles or context in scorer.inputs. Add them.")
    revisions = {"revision.encoder": encoder, "revision.reader": reader}
    return replace(
        plan,
        job=plan.job.model_copy(update={"train": train}),
        encoder=encoder,
        reader=reader,
        provenance=plan.provenance
        | {key: model.revision for key, model in revisions.items() if model},
    )


def plan_scoring(job: DcvcJob, questions: Sequence[Question], workspace: Workspace) -> Plan:
    """The part of a plan that scoring needs."""
    if job.scorer is None:
        bare = [replace(question, context=Context()) for question in questions]
        provenance = {"fingerprint": _fingerprint(bare, {})}
        errors = [""] * len(bare)
        return Plan(job, bare, errors, {}, {}, None, None, _logit_notes(bare), provenance)
    scorer, accepted = _pin_scorer(job.scorer)
    inputs = modalities.choose_inputs(job.scorer.inputs, questions, accepted)
    name = job.scorer.transcriber if "subtitles" in inputs else None
    transcriber = hub.pin(name, "scorer.transcriber") if name else None
    shown, errors, digests, sounds = locate_media(questions, inputs, bool(name), workspace)
    insists = "subtitles" in (job.scorer.inputs or []) or inputs == ["subtitles"]
    if insists and not sounds and not any(question.context.subtitles for question in shown):
        _explain_no_subtitles(questions, is_sample=bool(job.data.limit))
    notes = []
    if any(question.logits_full for question in questions):
        notes.append("The job names a scorer, so the logits in the file were not used.")
    provenance = {"fingerprint": _fingerprint(shown, digests), "revision.scorer": scorer.revision}
    provenance |= {"revision.transcriber": transcriber.revision} if transcriber else {}
    job = job.model_copy(update={"scorer": job.scorer.model_copy(update={"inputs": inputs})})
    return Plan(job, shown, errors, digests, sounds, scorer, transcriber, notes, provenance)


def _explain_no_subtitles(questions: Sequence[Question], is_sample: bool) -> None:
    """Some videos may lack subtitles, and so may all of a small sample. Otherwise it is a fault."""
    example = next(filter(None, (question.context.subtitles for question in questions)), None)
    if not (is_sample and example and storage.list_files(os.path.dirname(example))):
        raise InputError(
            f"scorer.inputs has subtitles, but none was found{f' ({example})' if example else ''}. "
            "Set data.subtitles to their folder, or scorer.transcriber to write them."
        )


def _pin_scorer(settings: ScorerSettings) -> tuple[hub.Pinned | ScorerClass, frozenset[Input]]:
    if names_class(settings.model):
        if settings.lora:
            raise InputError("scorer.lora needs a transformers model as scorer.model. Remove it.")
        return pin_class(settings.model), modalities.MEDIA
    pinned = hub.pin(settings.model, "scorer.model", settings.revision)
    return pinned, modalities.accepted_media(pinned.config)


def locate_media(
    questions: Sequence[Question], inputs: Sequence[Input], transcribes: bool, workspace: Workspace
) -> tuple[list[Question], list[str], dict[str, str], dict[int, Context]]:
    """Contexts cut down to the inputs that exist; errors; the files' digests; sounds to hear."""
    needs = [*inputs, "audio"] if transcribes else inputs
    distinct = {question.context for question in questions}
    wanted = {context: modalities.restrict(context, needs) for context in distinct}
    digests = _digests(wanted.values(), workspace)
    if "audio" in needs:  # without a sound file of its own, a video's track is used
        silent = [c for c in distinct if c.audio not in digests and c.video]
        digests |= workspace.digests(str(context.video) for context in silent)
        wanted |= {context: replace(wanted[context], audio=context.video) for context in silent}
    shown, errors, sounds = [], [], {}
    for i, question in enumerate(questions):
        found = wanted[question.context]
        if found.subtitles not in digests:
            if transcribes and found.audio in digests:
                sounds[i] = modalities.restrict(found, ["audio"])
            found = replace(found, subtitles=None)
        found = modalities.restrict(found, inputs)
        absent = [file for file in _files(found) if file not in digests]
        visual = [name for name in ("video", "image") if name in inputs]
        if absent:
            errors.append(f"{absent[0]}: no such file")
        elif visual and not (found.video or found.image):
            errors.append(f"{question.split} question {question.id} names no {' or '.join(visual)}")
        else:
            errors.append("")
        present: dict[str, Any] = {
            name: None for name in FILE_FIELDS if getattr(found, name) in absent
        }
        shown.append(replace(question, context=replace(found, **present)))
    return shown, errors, digests, sounds


def _files(context: Context) -> list[str]:
    return [file for name in FILE_FIELDS if isinstance(file := getattr(context, name), str)]


def _digests(contexts: Iterable[Context], workspace: Workspace) -> dict[str, str]:
    contexts = list(contexts)
    digests = workspace.digests(file for context in contexts for file in _files(context))
    unfound = {context.video for context in contexts if context.video} - digests.keys()
    folders = {folder: files for folder in unfound if (files := frame_files(folder))}
    frames = workspace.digests(file for inside in folders.values() for file in inside)
    return digests | {name: storage.digest([frames[f] for f in fs]) for name, fs in folders.items()}


def _logit_notes(questions: Sequence[Question]) -> list[str]:
    has_blind = any(question.logits_blind for question in questions)
    for question in questions:
        if not question.logits_full or (has_blind and not question.logits_blind):
            column = "logits_blind" if question.logits_full else "logits_full"
            raise InputError(
                f"{question.split} question {question.id} has no `{column}`. Give it in every "
                "row, or set scorer.model."
            )
    return [] if has_blind else ["The file has no `logits_blind`, so the prior is uniform."]


def _check_conditions(plan: Plan) -> None:
    evaluate, val = plan.job.evaluate, [q for q in plan.questions if q.split == "val"]
    if plan.scorer is None and (evaluate.conditions or evaluate.pride):
        raise InputError("evaluate.conditions and evaluate.pride need scorer.model. Remove them.")
    for condition in evaluate.conditions if val and not plan.sounds else []:
        contexts_under(condition, [q.context for q in val], [q.group for q in val], 0)


def _fingerprint(questions: Sequence[Question], digests: Mapping[str, str]) -> str:
    contexts = {c: context_key(c, digests, 0) for c in {q.context for q in questions}}
    return storage.digest(
        [
            (q.id, q.split, q.group, q.text, q.options, q.answer, contexts[q.context])
            for q in questions
        ],
        [(q.logits_full, q.logits_blind) for q in questions],
    )
