"""Reads a multiple-choice job's data and pins its scorer, so that faults show before any work."""

import os
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import compress
from pathlib import PurePosixPath
from typing import Annotated, Self, override

from pydantic import AfterValidator, ValidationInfo, model_validator

from deconfound import hub, storage
from deconfound.data import faults
from deconfound.data.contents import ABSENT, media_digests
from deconfound.data.folds import cut_folds
from deconfound.data.formats.known import FORMATS
from deconfound.data.overlap import overlap_notes, without_validation_copies
from deconfound.data.question_sets import Splits, arrange, read_splits
from deconfound.data.question_settings import QuestionData
from deconfound.data.questions import Context, Question
from deconfound.data.splits import set_aside
from deconfound.errors import InputError, MediaError
from deconfound.memory import remembered
from deconfound.pipelines.job import Job
from deconfound.pipelines.method import DATA_KEY
from deconfound.runtime.model_checks import check_weights, checked
from deconfound.runtime.stage import Files, Stage
from deconfound.runtime.workspace import Workspace
from deconfound.scoring.backends import pin_scorer
from deconfound.scoring.conditions import requests_under, unmet_need
from deconfound.scoring.inputs import choose_inputs, restrict
from deconfound.scoring.media_keys import MediaKeys
from deconfound.scoring.own_class import module_of_class
from deconfound.scoring.prompt import read_material
from deconfound.scoring.scorer import Scorer
from deconfound.scoring.settings import (
    AuditCondition,
    AuditSettings,
    ConditionSettings,
    Input,
    ScorerSettings,
)

_MEDIA = Stage("media", 1, Files)


def _naming_files(data: QuestionData, info: ValidationInfo) -> QuestionData:
    name = re.sub(r"[-_ ]", "", data.format.lower())  # as in Video-MME
    if name not in FORMATS:
        raise ValueError(f"there is no format `{data.format}`; choose {', '.join(FORMATS)}")
    data, layout = data.model_copy(update={"format": name}), FORMATS[name]
    has_files = data.train or data.val or data.test or (info.context or {}).get("in_memory")
    if layout.split_path or (layout.question_files and not has_files):
        if not data.root:
            raise ValueError(f"format {name} needs data.root, the data set's folder")
    elif not has_files:
        raise ValueError(f"format {name} needs a file as data.train, data.val or data.test")
    return data


NAMES_FILES = AfterValidator(_naming_files)
"""Checks that a section like `data` has a known format, and says where its files are."""


class ChoiceJob(Job):
    """The sections that any job on multiple-choice questions has."""

    data: Annotated[QuestionData, NAMES_FILES]
    scorer: ScorerSettings | None = None
    """Leave it out if the files hold a model's answers, or to audit the questions alone."""
    evaluate: ConditionSettings = ConditionSettings()
    audit: AuditSettings = AuditSettings()

    @model_validator(mode="after")
    def _tunes_without_folds(self) -> Self:
        if self.data.folds and self.scorer and self.scorer.tuning:
            key = "lora" if self.scorer.lora else "crema"
            raise ValueError(f"data.folds does not go with scorer.{key}; remove one")
        return self

    @property
    @override
    def subject(self) -> str:
        return self.scorer.model if self.scorer else "not named in the data"

    @property
    @override
    def source(self) -> str:
        data = self.data
        if data.format != "table":
            return data.format
        listed = (own if isinstance(own, list) else [own] for own in (data.train, data.val) if own)
        files = [posixpath.basename(file) for own in listed for file in own]
        return ", ".join(files[:2]) + f" and {len(files) - 2} more" * (len(files) > 2) or "a table"

    @property
    def own_module(self) -> str | None:
        """Returns the module of the user's scorer class, if the job names one."""
        return module_of_class(self.scorer.model) if self.scorer else None


@dataclass(frozen=True)
class ScoringPlan:
    """A job's questions, with all that is needed to score them."""

    job: ChoiceJob
    questions: list[Question]
    """Each context holds only what the scorer will be shown."""
    errors: list[str]
    """For each question, why it cannot be scored; "" if it can."""
    media: MediaKeys
    sounds: dict[int, Context]
    """What to transcribe, by question."""
    scorer: Scorer | None
    """None where the file brings its own scores."""
    transcriber: hub.Pinned | None
    notes: list[str]
    provenance: dict[str, str]
    given: Sequence[Question]
    """The questions as they were read, with all of their media, in any order."""
    digests: Mapping[str, str]

    def keeping(self, kept: Sequence[int]) -> ScoringPlan:
        """Returns the plan for only the questions at these positions."""
        return replace(
            self,
            questions=[self.questions[i] for i in kept],
            errors=[self.errors[i] for i in kept],
            sounds={new: self.sounds[old] for new, old in enumerate(kept) if old in self.sounds},
        )


def prepare_scoring(job: ChoiceJob, workspace: Workspace, training: bool) -> ScoringPlan:
    """Reads and checks the job's files. With `training`, there are two labelled splits.

    Raises InputError.
    """
    plan = _read(job, workspace, training or bool(job.scorer and job.scorer.tuning))
    plan = replace(plan, job=job.model_copy(update={"scorer": plan.job.scorer}))
    check_usable(plan, plan.errors, training)
    return plan


@remembered()
def read_data(data: QuestionData, workspace: Workspace) -> Splits:
    """Reads each split's files, with the workspace's digests of the media."""
    return read_splits(data, workspace.digests)


def check_usable(plan: ScoringPlan, errors: Sequence[str], training: bool) -> None:
    """Raises InputError unless the questions without an error are enough for the job."""
    job = plan.job
    faults.check_limit(errors, len(errors), job.data.max_missing, "questions")
    usable = [question for question, error in zip(plan.questions, errors, strict=True) if not error]
    val = [question for question in usable if question.split == "val"]
    if job.scorer is None and job.evaluate.pride:
        raise InputError("evaluate.pride needs scorer.model, since it scores again. Remove it.")
    check_conditions(plan, val, job.evaluate.conditions, "evaluate.conditions")
    if training and not val:
        cause = next(e for q, e in zip(plan.questions, errors, strict=True) if q.split == "val")
        raise InputError(f"No validation question could be scored: {cause}.")
    tunes = any(question.split == "lora" for question in plan.questions)
    if training and job.data.folds:
        cut_folds(val, job.data.folds, job.train.holdout, job.data.split_seed)
    for split in [job.data.training_split] * training + ["lora"] * tunes:
        groups = [question.group for question in usable if question.split == split]
        set_aside(groups, job.train.holdout, job.data.split_seed, "holdout")


@remembered(by=lambda job, workspace, training: (job.data, job.scorer, training))
def _read(job: ChoiceJob, workspace: Workspace, training: bool) -> ScoringPlan:
    read = read_data(job.data, workspace)
    data = arrange(read, job.data, training)
    questions, notes = data.questions, list(data.notes)
    if training and not job.data.folds:
        questions, copies = without_validation_copies(questions, read.digests)
        if copies:
            notes.insert(0, f"{copies} training rows repeat a validation row and are left out.")
        if job.scorer and (tuning := job.scorer.tuning):
            questions = _with_tuning_split(questions, tuning.fraction, job.data.split_seed)
    plan = plan_scoring(job, questions, read.digests, workspace)
    return replace(
        plan,
        notes=notes + overlap_notes(data.questions) + plan.notes,
        provenance=plan.provenance | {DATA_KEY: data_key(data.questions)},
    )


def _with_tuning_split(questions: list[Question], fraction: float, seed: int) -> list[Question]:
    """Scores on what a model was tuned on are too good, so the calibrator must not see them."""
    groups = [question.group for question in questions if question.split == "train"]
    tuning = set(compress(groups, set_aside(groups, fraction, seed, "share for LoRA")))
    return [
        replace(q, split="lora") if q.split == "train" and q.group in tuning else q
        for q in questions
    ]


def plan_scoring(
    job: ChoiceJob, questions: Sequence[Question], digests: Mapping[str, str], workspace: Workspace
) -> ScoringPlan:
    """Pins the scorer, and decides what it is shown of each question.

    `digests` has the media that exist.
    """
    if job.scorer is None:
        nothing = Context()
        bare = [q if q.context == nothing else replace(q, context=nothing) for q in questions]
        provenance = {"fingerprint": _fingerprint(bare, MediaKeys())}
        errors = [""] * len(bare)
        return ScoringPlan(
            job,
            bare,
            errors,
            MediaKeys(),
            {},
            None,
            None,
            _logit_notes(bare),
            provenance,
            questions,
            digests,
        )
    scorer = pin_scorer(job.scorer, partial(checked, workspace))
    inputs = choose_inputs(job.scorer.inputs, questions, scorer.media)
    name = job.scorer.transcriber if "subtitles" in inputs else None
    transcriber = hub.pin(name, "scorer.transcriber") if name else None
    check_weights(workspace, transcriber, "AutoModelForSpeechSeq2Seq", "scorer.transcriber")
    shown, errors, sounds = locate_media(questions, inputs, bool(name), digests)
    if crema := job.scorer.crema:
        if "video" not in inputs:
            raise InputError("scorer.crema needs video in scorer.inputs. Add it.")
        shown, errors, more = _with_more_videos(shown, errors, crema.pictures, workspace)
        digests = {**digests, **more}
    contexts = [*(question.context for question in shown), *sounds.values()]
    media = media_keys(contexts, digests, workspace)
    insists = "subtitles" in (job.scorer.inputs or []) or inputs == ["subtitles"]
    if insists and not sounds and not any(question.context.subtitles for question in shown):
        _explain_no_subtitles(questions, is_sample=bool(job.data.limit))
    notes = []
    if any(question.logits_full for question in questions):
        notes.append("The job names a scorer, so the logits in the file were not used.")
    provenance = {"fingerprint": _fingerprint(shown, media), "revision.scorer": scorer.revision}
    provenance |= {"revision.transcriber": transcriber.revision} if transcriber else {}
    job = job.model_copy(update={"scorer": job.scorer.model_copy(update={"inputs": inputs})})
    return ScoringPlan(
        job,
        shown,
        errors,
        media,
        sounds,
        scorer,
        transcriber,
        notes,
        provenance,
        questions,
        digests,
    )


def media_keys(
    contexts: Iterable[Context], digests: Mapping[str, str], workspace: Workspace
) -> MediaKeys:
    """Returns what names these contexts, from what the workspace has found out about each file."""
    return MediaKeys.probe(contexts, digests, _MEDIA.locate(workspace).path("treatments.json"))


def text_errors(contexts: Iterable[Context]) -> list[str]:
    """Returns for each context why its subtitles cannot be read, or else ""."""

    @cache
    def error_of(context: Context) -> str:
        try:
            read_material(context.without_media(), 1)
        except MediaError as error:
            return str(error)
        return ""

    return list(map(error_of, contexts))


def _explain_no_subtitles(questions: Sequence[Question], is_sample: bool) -> None:
    """Raises InputError for a job that found no subtitles, unless it is a small sample that may
    lack them.
    """
    example = next(filter(None, (question.context.subtitles for question in questions)), None)
    if not (is_sample and example and storage.list_files(os.path.dirname(example))):
        raise InputError(
            f"scorer.inputs has subtitles, but none was found{f' ({example})' if example else ''}. "
            "Set data.subtitles to their folder, or scorer.transcriber to write them."
        )


def _with_more_videos(
    questions: Sequence[Question],
    errors: Sequence[str],
    roots: Mapping[str, str],
    workspace: Workspace,
) -> tuple[list[Question], list[str], dict[str, str]]:
    """Adds each video's folder in each of `roots`. It also returns their errors and digests."""

    @cache
    def widened(context: Context) -> Context:
        stem = PurePosixPath(context.video or "").stem
        more = tuple(storage.join(roots[name], stem) for name in sorted(roots) if stem)
        return replace(context, more_videos=more)

    contexts = [widened(question.context) for question in questions]
    folders = {folder for context in contexts for folder in context.more_videos}
    digests = media_digests((Context(video=folder) for folder in folders), workspace.digests)
    absent = [next((f for f in own.more_videos if f not in digests), None) for own in contexts]
    return (
        [replace(q, context=c) for q, c in zip(questions, contexts, strict=True)],
        [
            e or (f"{f}: no such folder of frames" if f else "")
            for e, f in zip(errors, absent, strict=True)
        ],
        digests,
    )


def locate_media(
    questions: Sequence[Question],
    inputs: Sequence[Input],
    transcribes: bool,
    digests: Mapping[str, str],
) -> tuple[list[Question], list[str], dict[int, Context]]:
    """Returns the questions with only the inputs that exist, their errors, and the sounds to
    transcribe.
    """
    needs = [*inputs, "audio"] if transcribes else inputs
    visual = [name for name in ("video", "image") if name in inputs]

    @cache
    def locate(context: Context) -> tuple[Context, str, Context | None]:
        found, sound = restrict(context, needs), None
        if "audio" in needs and context.audio not in digests and context.video:
            # Without a sound file of its own, a video's track is used.
            found = replace(
                found, audio=None if storage.is_folder(context.video) else context.video
            )
        if found.subtitles not in digests:
            if transcribes and found.audio in digests:
                sound = restrict(found, ["audio"])
            found = replace(found, subtitles=None)
        found = restrict(found, inputs)
        if absent := [file for file in found.files if file not in digests]:
            return found.without_media(), f"{absent[0]}: no such file", sound
        return found, "", sound

    shown, errors = [], []
    sounds: dict[int, Context] = {}
    for i, question in enumerate(questions):
        found, error, sound = locate(question.context)
        if not error and visual and not (found.video or found.image):
            error = f"{question.split} question {question.id} names no {' or '.join(visual)}"
        shown.append(replace(question, context=found))
        errors.append(error)
        sounds |= {i: sound} if sound else {}
    return shown, errors, sounds


def _logit_notes(questions: Sequence[Question]) -> list[str]:
    has_blind = any(question.logits_blind for question in questions)
    for question in questions:
        if (question.reply_full and not question.logits_full) or (
            question.reply_blind and not question.logits_blind
        ):
            raise InputError(
                "The result files hold generated text and no probabilities, which a calibrator "
                "needs. Use `deconfound audit` on them, log a task that scores each option's "
                "likelihood, or set scorer.model."
            )
        if not question.logits_full or (has_blind and not question.logits_blind):
            column = "logits_blind" if question.logits_full else "logits_full"
            raise InputError(
                f"{question.split} question {question.id} has no `{column}`. Give it in every "
                "row, or set scorer.model."
            )
    return (
        []
        if has_blind
        else ["The file has no `logits_blind`, so the model's language prior is unknown."]
    )


def check_conditions(
    plan: ScoringPlan, questions: Sequence[Question], conditions: Sequence[AuditCondition], key: str
) -> None:
    """Raises InputError, naming the job's `key`, for a condition that cannot apply."""
    if not conditions:
        return
    if plan.job.scorer is None:
        raise InputError(f"{key} needs scorer.model, since they score again. Remove the key.")
    if plan.sounds:  # until Whisper has heard them, clips are told apart by their questions
        questions = [replace(q, context=replace(q.context, transcript=q.id)) for q in questions]
    contexts = [question.context for question in questions]
    for condition in conditions if questions else ():
        if need := unmet_need(condition, contexts, plan.job.scorer.frames):
            raise InputError(f"{key}: `{condition}` needs {need}.")
        if condition == "other_context":
            requests_under(condition, questions, plan.media, plan.job.evaluate)


def data_key(questions: Sequence[Question]) -> str:
    """Stands for the questions, their splits and their media, whatever the model is shown."""
    return storage.digest(
        [
            (q.split, q.text, q.options, q.answer, [s for s in q.subjects if ABSENT not in s])
            + ((q.context.start, q.context.end, q.context.text) if q.subjects else ())
            for q in questions
        ]
    )


def _fingerprint(questions: Sequence[Question], media: MediaKeys) -> str:
    """Stands for the questions as this model is shown them, or for the scores that they bring."""
    contexts = {c: media.key(c) for c in {q.context for q in questions}}
    return storage.digest(
        [
            (q.id, q.split, q.group, q.text, q.options, q.answer, contexts[q.context])
            for q in questions
        ],
        [(q.logits_full, q.logits_blind) for q in questions],
    )
