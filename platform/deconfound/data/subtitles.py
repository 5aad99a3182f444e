"""WebVTT and SRT files as running text."""

import html
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pysubs2

from deconfound import storage
from deconfound.errors import InputError, MediaError

MOST_BYTES = 16 << 20
_ECHO_SECONDS = 0.05
# Inline timestamps, and WebVTT's class, voice and language spans, which the parser leaves in.
_MARKUP = re.compile(r"<\d[\d:.]+>|</?(?:c|v|lang|ruby|rt)(?:[. ][^>]*)?>")
# Blocks that are not cues, and a cue's name: the parser would take them for the last cue's text.
_NOT_TEXT = re.compile(r"\n\n(?:(?:NOTE|STYLE|REGION)\b.*(?:\n.+)*|(?!.*-->).+(?=\n.*-->))")


@dataclass(frozen=True)
class Cue:
    start: float
    end: float
    lines: list[list[str]]
    """The words of each line."""


def read_subtitles(location: str, start: float | None = None, end: float | None = None) -> str:
    """What is said from `start` to `end` seconds, each word once. Raises MediaError."""
    cues = [
        words
        for cue, words in without_rolling_repeats(list(_cues(location)))
        if cue.end > (start or 0) and (end is None or cue.start < end)
    ]
    return " ".join(word for words in cues for word in words)


def _cues(location: str) -> Iterator[Cue]:
    try:
        if storage.size(location) > MOST_BYTES:
            raise InputError(f"{location}: over {MOST_BYTES >> 20} MiB, too large for subtitles")
        text = "\n".join(storage.read_text(location).splitlines())
    except (InputError, FileNotFoundError) as error:
        raise MediaError(str(error)) from None
    is_vtt = text.lstrip().startswith("WEBVTT")
    spoken = _MARKUP.sub("", _NOT_TEXT.sub("\n", text) if is_vtt else text)
    events = pysubs2.SSAFile.from_string(spoken, "vtt" if is_vtt else "srt")
    if not events and not is_vtt and text.strip():
        raise MediaError(f"{location}: not WebVTT or SRT. Put plain text in a `context` column")
    for event in events:
        lines = [line.split() for line in html.unescape(event.plaintext).splitlines()]
        if any(lines):
            yield Cue(event.start / 1000, event.end / 1000, [line for line in lines if line])


def without_rolling_repeats(cues: Sequence[Cue]) -> Iterator[tuple[Cue, list[str]]]:
    """Each cue with the words that are new in it.

    YouTube shows each line three times: as it is spoken, alone in a cue of 10 ms, and above the
    next line. Only those patterns are removed, so a speaker who says "No." twice is kept.
    """
    before: list[str] = []
    last_line: list[str] = []
    was_echo = False
    for cue in cues:
        words = [word for line in cue.lines for word in line]
        is_echo = cue.end - cue.start <= _ECHO_SECONDS
        half = words[: len(words) // 2]
        if cue is cues[-1] and words == 2 * half and (is_echo or was_echo or len(half) > 3):
            words = half  # transcripts trimmed to a clip often hold their last cue twice over
        if is_echo and before[-len(words) :] == words:
            repeated = len(words)
        elif was_echo and words[: len(before)] == before:
            repeated = len(before)
        else:
            repeated = len(last_line) if len(cue.lines) > 1 and cue.lines[0] == last_line else 0
        yield cue, words[repeated:]
        before, last_line, was_echo = words, cue.lines[-1], is_echo
