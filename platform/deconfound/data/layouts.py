"""Social-IQ 2.0 and NExT-QA, in their official layouts."""

import json
import os
from collections.abc import Iterator

from deconfound import storage
from deconfound.data.answers import read_answers
from deconfound.data.folders import SUBTITLES, VIDEOS, MediaFolder
from deconfound.data.question_settings import QuestionData
from deconfound.data.questions import Context, Question
from deconfound.data.rows import Row, read_rows
from deconfound.errors import InputError


def official_file(data: QuestionData, split: str) -> str:
    assert data.root
    if data.format == "socialiq":
        return storage.join(data.root, "qa", f"qa_{split}.json")
    return storage.join(data.root, f"{split}.csv")


def read_socialiq(location: str, split: str, data: QuestionData) -> Iterator[Question]:
    """`ans_corr` and `idx_types` give the label away, and are never read."""
    assert data.root
    videos = MediaFolder(data.videos or storage.join(data.root, "video"), VIDEOS)
    subtitles = MediaFolder(data.subtitles or storage.join(data.root, "transcript"), SUBTITLES)
    sounds = storage.join(data.root, "audio", "wav")
    rows = read_rows(location, "q")
    options = [_options(row, 4) for row in rows]
    answers = read_answers(rows, options, "index", "answer_idx")
    for row, choices, answer in zip(rows, options, answers, strict=True):
        name = row.required("vid_name")
        audio = storage.join(sounds, f"{name}.wav")
        context = Context(videos.find(name), audio=audio, subtitles=subtitles.find(name))
        yield Question(
            row.required("qid"), split, name, row.required("q"), choices, answer, context
        )


def read_nextqa(location: str, split: str, data: QuestionData) -> Iterator[Question]:
    """Ids are `VIDEO_QID`, as in the official prediction files, since `qid` restarts by video."""
    assert data.root
    own = [storage.join(data.root, name) for name in ("videos", "NExTVideo")]
    videos = MediaFolder(data.videos or next(filter(storage.is_folder, own), own[0]), VIDEOS)
    subtitles = MediaFolder(data.subtitles, SUBTITLES) if data.subtitles else None
    subfolders = _vidor_map(data.root)
    rows = read_rows(location, "question")
    options = [_options(row, 5) for row in rows]
    for row, choices, answer in zip(
        rows, options, read_answers(rows, options, "index"), strict=True
    ):
        name, kind = row.required("video"), row.text("type")
        yield Question(
            id=f"{name}_{row.required('qid')}",
            split=split,
            group=name,
            text=row.required("question"),
            options=choices,
            answer=answer,
            context=Context(
                video=videos.find(subfolders.get(name, name), name),
                subtitles=subtitles.find(name) if subtitles else None,
            ),
            category="TN" if kind == "TP" else kind,  # as the official script counts it
        )


def _options(row: Row, count: int) -> tuple[str, ...]:
    for i in range(count):
        if f"a{i}" not in row.cells:
            raise row.error(f"`a{i}` is missing. Is data.format right for this file?")
    return tuple(row.text(f"a{i}") for i in range(count))


def _vidor_map(root: str) -> dict[str, str]:
    location = os.path.join(root, "map_vid_vidorID.json")
    if not storage.is_file(location):
        return {}
    try:
        return dict(json.loads(storage.read_text(location)))
    except (ValueError, TypeError) as error:
        raise InputError(f"{location}: not a JSON object ({error}). Download it again.") from None
