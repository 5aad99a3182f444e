"""Reads the questions that a job's `data` section describes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress, islice

from deconfound import storage
from deconfound.data.layouts import official_file, read_nextqa, read_socialiq
from deconfound.data.perturb import perturb
from deconfound.data.question_settings import SPLITS, QuestionData
from deconfound.data.questions import Question, with_unique_ids
from deconfound.data.splits import choose_groups, set_aside
from deconfound.data.table import read_table
from deconfound.errors import InputError

_READERS = {"socialiq": read_socialiq, "nextqa": read_nextqa, "table": read_table}
_TABLE_VAL_FRACTION = 0.3


@dataclass(frozen=True)
class QuestionSet:
    questions: list[Question]
    """Train, then val, then test, each in its file's order."""
    notes: list[str]


def read_questions(data: QuestionData, training: bool) -> QuestionSet:
    """With `training`, there will be labelled training questions and a validation split."""
    return arrange(read_splits(data), data, training)


def read_splits(data: QuestionData) -> dict[str, list[Question]]:
    """Each file's questions, as they stand in it."""
    for key in ("root", "videos", "subtitles"):
        if (folder := getattr(data, key)) and not storage.is_folder(folder):
            raise InputError(f"data.{key}: {folder} is not a folder. Check the path.")
    return {split: read_file(file, split, data) for split, file in split_files(data).items()}


def arrange(read: Mapping[str, list[Question]], data: QuestionData, training: bool) -> QuestionSet:
    """Divides, perturbs and thins what `read_splits` gave, and leaves that as it is."""
    files, splits = split_files(data), dict(read)
    notes = [f"Only the first {data.limit} questions of each file are used."] if data.limit else []
    labelled = [split for split in ("train", "val") if split in splits]
    for split in labelled if training else []:
        _require_labels(splits[split], files[split], split == "train" or len(labelled) == 1)

    if data.val_fraction and len(labelled) != 1:
        raise InputError("data.val_fraction divides a single labelled split. Remove the key.")
    if data.val_fraction or (training and len(labelled) < 2):
        if not labelled or (data.format != "table" and not data.val_fraction):
            absent = "val" if "train" in labelled else "train"
            raise InputError(
                f"data.{absent}: no such split was found. Name its file, or set data.val_fraction "
                "to divide the one labelled split by video."
            )
        splits |= _divide(splits[labelled[0]], data)
        notes.append(
            f"{files[labelled[0]]} was divided by video or group into {len(splits['train'])} "
            f"training and {len(splits['val'])} validation questions."
        )
    if data.perturb:
        splits = {
            name: perturb(part, data.perturb, data.split_seed) for name, part in splits.items()
        }
    if "train" in splits and data.train_fraction < 1:
        groups = [question.group for question in splits["train"]]
        kept = choose_groups(groups, data.train_fraction, data.split_seed, "training share")
        splits["train"] = list(compress(splits["train"], kept))
    return QuestionSet([question for split in SPLITS for question in splits.get(split, [])], notes)


def read_file(location: str, split: str, data: QuestionData) -> list[Question]:
    return with_unique_ids(islice(_READERS[data.format](location, split, data), data.limit))


def split_files(data: QuestionData) -> dict[str, str]:
    files: dict[str, str] = {split: file for split in SPLITS if (file := getattr(data, split))}
    if data.format != "table":
        for split in ("train", "val"):
            if split not in files and storage.is_file(official_file(data, split)):
                files[split] = official_file(data, split)
        if not files:
            raise InputError(f"{official_file(data, 'val')}: no such file. Check data.root.")
    return files


def _require_labels(questions: Sequence[Question], file: str, is_needed: bool) -> None:
    """Validation may go without labels altogether, but then it has no metrics."""
    unlabelled = [question.id for question in questions if question.answer is None]
    if unlabelled and (is_needed or len(unlabelled) < len(questions)):
        raise InputError(
            f"{file}: question {unlabelled[0]} has no answer ({len(unlabelled)} in all). "
            "Fill it in, or give unlabelled questions as data.test."
        )


def _divide(questions: list[Question], data: QuestionData) -> dict[str, list[Question]]:
    groups = [question.group for question in questions]
    fraction = data.val_fraction or _TABLE_VAL_FRACTION
    is_val = set_aside(groups, fraction, data.split_seed, "validation split")
    return {
        "train": [replace(q, split="train") for q in compress(questions, ~is_val)],
        "val": [replace(q, split="val") for q in compress(questions, is_val)],
    }
