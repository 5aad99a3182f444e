"""A multiple-choice question and what it is about."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from string import ascii_uppercase
from typing import Literal

LETTERS = ascii_uppercase

type Picture = str | bytes
"""An image's file, or such a file's contents."""
type View = Literal["reversed", "one_frame", "black", "grey", "noise"]
"""A change to the pictures that a model is shown. The last three replace every pixel."""


@dataclass(frozen=True, slots=True)
class Context:
    """What a model may be shown besides the question. The files named need not exist."""

    video: str | None = None
    """A file, or a folder of frames."""
    image: Picture | None = None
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
    more_images: tuple[Picture, ...] = ()
    """Those after the first."""
    frame_rate: float | None = None
    """The pictures a second in a folder of frames."""
    subtitles_offset: float | None = None
    """The time on the subtitles' clock at which the video begins, in seconds."""
    view: View | None = None
    more_videos: tuple[str, ...] = ()
    """Folders of frames that show the whole of `video` in other ways, such as its depth."""

    @property
    def images(self) -> tuple[Picture, ...]:
        """Returns every picture, in order."""
        return (self.image, *self.more_images) if self.image else ()

    @property
    def files(self) -> list[str]:
        """Returns every file and folder that it names."""
        media = (self.video, *self.more_videos, *self.images, self.audio, self.subtitles)
        return [medium for medium in media if isinstance(medium, str)]

    def without_media(self) -> Context:
        """Returns only what can be read as text."""
        return replace(
            self,
            video=None,
            image=None,
            more_images=(),
            more_videos=(),
            audio=None,
            frame_rate=None,
        )


@dataclass(frozen=True, slots=True)
class Reply:
    """What a model wrote, in a result file."""

    text: str
    choice: int | None
    """The index of the option that it names, or None if it is unread."""
    is_judged: bool = False
    """Whether only a judge could read it."""


@dataclass(frozen=True, slots=True)
class Question:
    """A multiple-choice question. `answer` is an index from 0, or None if it has no label."""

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
    is_group_given: bool = True
    """False where the file has no group, and `group` is only a name for this row's."""
    rotation: str = ""
    """The same for rows that the file numbers as one question with its options rotated."""
    subjects: tuple[str, ...] = ()
    """Its media or else its passage, named by their contents. `groups.regroup` fills it in."""
    subsets: tuple[str, ...] = ()
    """Other parts of the benchmark that it counts in besides its category, as `duration: long`."""
    pair: str = ""
    """The same for questions that count as one in pair accuracy: right only if all are."""
    reply_full: Reply | None = None
    reply_blind: Reply | None = None


@dataclass(frozen=True)
class QuestionSet:
    """Questions as a reader gives them."""

    questions: list[Question]
    notes: list[str]
    """What the user should know about how they were read."""
    counts_from_zero: bool = False
    """Whether the file gives its answers as indices from 0."""


def with_unique_ids(questions: Iterable[Question]) -> list[Question]:
    """Renames an id's second use to `ID#2`, and so on, since every row is a question of its own."""
    seen: Counter[str] = Counter()
    unique = []
    for question in questions:
        seen[question.id] += 1
        uses = seen[question.id]
        unique.append(question if uses == 1 else replace(question, id=f"{question.id}#{uses}"))
    return unique
