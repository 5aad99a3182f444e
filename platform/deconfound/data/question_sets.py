"""Reads the questions that a job's `data` section describes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

from deconfound import storage
from deconfound.data.contents import media_digests
from deconfound.data.formats.known import FORMATS
from deconfound.data.groups import regroup
from deconfound.data.hub_data import with_local_copies
from deconfound.data.perturb import perturb
from deconfound.data.question_settings import SPLITS, QuestionData
from deconfound.data.questions import Question, QuestionSet, with_unique_ids
from deconfound.data.splits import choose_groups, set_aside
from deconfound.data.tables.shards import Source, files_of, matching, name_of
from deconfound.digests import Digester, file_digests
from deconfound.errors import InputError

_TABLE_VAL_FRACTION = 0.3


@dataclass(frozen=True)
class Splits:
    """A job's files as they stand, with each question in its group."""

    questions: dict[str, list[Question]]
    digests: dict[str, str]
    """Of the media that exist."""
    notes: list[str]
    names: Mapping[str, str] = field(default_factory=dict)
    """Each split's files, for messages."""


def read_splits(data: QuestionData, digester: Digester = file_digests) -> Splits:
    """Reads and groups every split that the job names. Raises InputError."""
    data = with_local_copies(data)
    for key in ("root", "videos", "subtitles"):
        if (folder := getattr(data, key)) and not storage.is_folder(folder):
            raise InputError(f"data.{key}: {folder} is not a folder. Check the path.")
    read: dict[str, QuestionSet] = {}
    sources = split_files(data)
    for split, source in sources.items():
        counts_from_zero = any(earlier.counts_from_zero for earlier in read.values())
        read[split] = read_split(source, split, data, counts_from_zero)
    names = {split: name_of(source) for split, source in sources.items()}
    return replace(grouped(read, digester), names=names)


def grouped(read: Mapping[str, QuestionSet], digester: Digester) -> Splits:
    """Looks at the media's contents, and joins the groups of each split that belong together."""
    digests = media_digests((q.context for own in read.values() for q in own.questions), digester)
    questions = {split: regroup(own.questions, digests) for split, own in read.items()}
    return Splits(questions, digests, [note for own in read.values() for note in own.notes])


def arrange(read: Splits, data: QuestionData, training: bool) -> QuestionSet:
    """Divides, perturbs and thins the splits, and gives train, val and test in the files' order."""
    files, splits, notes = read.names, dict(read.questions), list(read.notes)
    notes += [f"Only the first {data.limit} questions of each file are used."] if data.limit else []
    labelled = [split for split in ("train", "val") if split in splits]
    for split in labelled if training else []:
        _require_labels(splits[split], files[split], split == "train" or len(labelled) == 1)

    for key in ("val_fraction", "folds"):
        if getattr(data, key) and len(labelled) != 1:
            raise InputError(f"data.{key} divides a single labelled split. Remove the key.")
    if data.folds and training:  # every question is answered, and trains the other folds
        splits["val"] = [replace(question, split="val") for question in splits.pop(labelled[0])]
    elif data.val_fraction or (training and len(labelled) < 2):
        if not labelled or (FORMATS[data.format].split_path and not data.val_fraction):
            absent = "val" if "train" in labelled else "train"
            raise InputError(
                f"data.{absent}: no such split was found. Name its file, or set data.val_fraction "
                "to divide the one labelled split by video."
            )
        splits |= _divide(splits[labelled[0]], data)
        notes.append(
            f"{files[labelled[0]]} was divided by group into {len(splits['train'])} "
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


def read_split(
    source: Source, split: str, data: QuestionData, counts_from_zero: bool = False
) -> QuestionSet:
    """Returns one split's questions, before their groups are joined. Raises InputError."""
    files, notes = files_of(source)
    read = FORMATS[data.format].read(files, split, data, counts_from_zero)
    return replace(read, questions=with_unique_ids(read.questions), notes=notes + read.notes)


def read_file(source: Source, split: str, data: QuestionData) -> list[Question]:
    """Returns the questions of one split's files, without the notes."""
    return read_split(source, split, data).questions


def split_files(data: QuestionData) -> dict[str, Source]:
    """Returns each split's file or shards. Raises InputError if an official layout has none."""
    files: dict[str, Source] = {split: file for split in SPLITS if (file := getattr(data, split))}
    if pattern := FORMATS[data.format].split_path:
        official = {s: storage.join(data.root or "", pattern.format(split=s)) for s in SPLITS}
        for split in ("train", "val"):
            if split not in files and storage.is_file(official[split]):
                files[split] = official[split]
        if not files:
            raise InputError(f"{official['val']}: no such file. Check data.root.")
    if (globs := FORMATS[data.format].question_files) and not files:
        root = data.root or ""
        if not (names := next(filter(None, (matching(root, glob) for glob in globs)), None)):
            raise InputError(
                f"{root} has none of {data.format}'s files ({', '.join(globs)}). Check data.root, "
                "or name the questions as data.val."
            )
        files["val"] = [storage.join(root, name) for name in storage.in_number_order(names)]
    return files


def _require_labels(questions: Sequence[Question], file: str, is_needed: bool) -> None:
    """Refuses unlabelled questions.

    Validation may lack labels altogether, and then has no metrics.
    """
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
