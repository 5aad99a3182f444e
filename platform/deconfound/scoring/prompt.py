"""What a scorer is asked and what it answers, and the prompt's wording."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from PIL import Image

from deconfound.data.media.audio import read_audio
from deconfound.data.media.image import read_image
from deconfound.data.media.subtitles import read_subtitles
from deconfound.data.media.video import Clip, frame_files, read_video
from deconfound.data.questions import LETTERS, Context, Question

VERSION = 1
"""Part of every score's key. A change to how only some media are read belongs in `media_keys`."""
SAMPLE_RATE = 16_000
SUBTITLES_LABEL = "Subtitles:"
BLANKS = ("black", "grey", "noise")
"""The views that replace every pixel."""
_PIECE = re.compile(r"[^\s\u0e00-\u0eff\u2e80-\U0010ffff]{1,40}|\S")


@dataclass(frozen=True, slots=True)
class Ask:
    """A question with its options, as a scorer gets it. The question may be withheld, as ""."""

    question: str
    options: tuple[str, ...]


@dataclass(frozen=True)
class Material:
    """A context, decoded. All of it is empty for a blind prompt."""

    clip: Clip | None = None
    image: Image.Image | None = None
    audio: np.ndarray | None = None
    """float32 [samples], one channel at 16 kHz."""
    subtitles: str = ""
    text: str = ""
    more_images: tuple[Image.Image, ...] = ()
    """Those after the first, which is `image`."""
    more_clips: tuple[Clip, ...] = ()
    """The same moments as `clip` in other ways, such as depth."""

    @property
    def images(self) -> list[Image.Image]:
        """Returns every picture, in order."""
        return [self.image, *self.more_images] if self.image else []

    def pictures(self, takes_video: bool) -> tuple[Clip | None, list[Image.Image]]:
        """Returns the video and the pictures. Unless `takes_video`, its frames are the first."""
        if self.clip and not takes_video:
            return None, [*map(Image.fromarray, self.clip.frames), *self.images]
        return self.clip, self.images

    @property
    def has_media(self) -> bool:
        """Says whether there is a video, a picture or sound."""
        return not (self.clip is None and self.image is None and self.audio is None)

    @property
    def inputs(self) -> list[str]:
        """Returns the names of what is there."""
        media = {"video": self.clip, "image": self.image, "audio": self.audio}
        texts = {"subtitles": self.subtitles or None, "context": self.text or None}
        return [name for name, value in (media | texts).items() if value is not None]


def read_material(
    context: Context, frames: int, decode: Callable[..., Clip] = read_video
) -> Material:
    """Decodes a context, taking `frames` frames of its video. Raises MediaError."""
    span, view = (context.start, context.end), context.view
    count = 1 if view == "one_frame" else frames
    clips = [decode(context.video, count, *span, context.frame_rate)] if context.video else []
    if context.more_videos:  # each folder's frames are spread evenly over the whole video
        whole = decode(context.video, 1, None, None, context.frame_rate) if any(span) else clips[0]
        for folder in context.more_videos:
            clips.append(decode(folder, count, *span, len(frame_files(folder)) / whole.duration))
    clips = [_as_viewed(clip, context) for clip in clips]
    images = list(map(read_image, context.images))
    if view in BLANKS:
        images = [Image.fromarray(_blank(view, (own.height, own.width, 3))) for own in images]
    if offset := context.subtitles_offset:
        span = offset + (context.start or 0), context.end and offset + context.end
    return Material(
        clip=clips[0] if clips else None,
        image=images[0] if images else None,
        audio=read_audio(context.audio, SAMPLE_RATE, context.start, context.end)
        if context.audio
        else None,
        subtitles=read_subtitles(context.subtitles, *span)
        if context.subtitles
        else context.transcript,
        text=context.text,
        more_images=tuple(images[1:]),
        more_clips=tuple(clips[1:]),
    )


def _as_viewed(clip: Clip, context: Context) -> Clip:
    if context.shuffle is not None:
        clip = _shuffled(clip, context.shuffle)
    if context.view == "reversed":
        return replace(clip, frames=clip.frames[::-1].copy())
    if context.view in BLANKS:
        return replace(clip, frames=_blank(context.view, clip.frames.shape))
    return clip


def _blank(view: str | None, shape: tuple[int, ...]) -> np.ndarray:
    """Returns RGB pixels that show nothing. The noise is the same for every picture of a size."""
    if view == "noise":
        return np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    return np.full(shape, 128 if view == "grey" else 0, np.uint8)


def _shuffled(clip: Clip, seed: int) -> Clip:
    """Puts the frames in an order other than their own, unless they are all one."""
    rng, order = np.random.default_rng(seed), np.arange(len(clip.frames))
    while np.ptp(clip.seconds) and np.array_equal(clip.seconds[order], clip.seconds):
        order = rng.permutation(len(order))
    return replace(clip, frames=clip.frames[order])


def passage(material: Material) -> str:
    """Returns the part of the prompt that a video's questions share. It is cut from its end."""
    parts = [material.text, material.subtitles and f"{SUBTITLES_LABEL} {material.subtitles}"]
    return "\n".join(filter(None, parts))


def with_passages(questions: Sequence[Question]) -> list[str]:
    """Puts each passage after its question, since that is the end that a text encoder cuts."""

    @cache
    def read(context: Context) -> str:
        return passage(read_material(context.without_media(), 1))

    return [f"{question.text}\n{read(question.context)}".strip() for question in questions]


def cut_points(text: str) -> Iterator[int]:
    """Yields where a passage may end: after a word, or any character of a script without spaces."""
    return (piece.end() for piece in _PIECE.finditer(text))


def cut_at(text: str, end: int) -> str:
    """Returns the start of a passage, without a label that nothing follows."""
    return text[:end].removesuffix(SUBTITLES_LABEL).rstrip()


def spaced(prefix: str, after: str) -> str:
    """Returns the start of a reply, with a space before it if the template `after` ends in none."""
    return f" {prefix}" if prefix and not after[-1:].isspace() else prefix


def wording(shared: str, ask: Ask, instruction: str) -> str:
    """Returns a prompt's text: the shared passage, the question, its lettered options and the
    instruction.
    """
    options = [f"{LETTERS[i]}. {option}" for i, option in enumerate(ask.options)]
    lines = [
        shared,
        ask.question and f"Question: {ask.question}",
        "Choices:",
        *options,
        instruction,
    ]
    return "\n".join(filter(None, lines))
