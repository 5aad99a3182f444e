"""A multiple-choice question and what it is about."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from string import ascii_uppercase

LETTERS = ascii_uppercase


@dataclass(frozen=True, slots=True)
class Context:
    """What a model may be shown besides the question. The files named need not exist."""

    video: str | None = None
    """A file, or a folder of frames."""
    image: str | bytes | None = None
    """A file, or a file's contents."""
    audio: str | None = None
    subtitles: str | None = None
    transcript: str = ""
    """Speech as a recogniser heard it, in place of subtitles."""
    text: str = ""
    start: float | None = None
    """With `end`, the part of the video, sound and subtitles to use, in seconds."""
    end: float | None = None
    shuffle: int | None = None
    """A seed that puts the frames out of order."""


@dataclass(frozen=True, slots=True)
class Question:
    id: str
    """Unique within its split."""
    split: str
    """`train`, `val` or `test`."""
    group: str
    """Questions of one group, such as a video's, are never divided between splits."""
    text: str
    options: tuple[str, ...]
    answer: int | None
    context: Context = Context()
    category: str = ""
    logits_full: tuple[float, ...] | None = None
    logits_blind: tuple[float, ...] | None = None


def with_unique_ids(questions: Iterable[Question]) -> list[Question]:
    """An id's second use becomes `ID#2`, and so on: every row is a question of its own."""
    seen: Counter[str] = Counter()
    unique = []
    for question in questions:
        seen[question.id] += 1
        uses = seen[question.id]
        unique.append(question if uses == 1 else replace(question, id=f"{question.id}#{uses}"))
    return unique
