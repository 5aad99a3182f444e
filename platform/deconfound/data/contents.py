"""Names media by their contents, so that copies, links and other spellings are one medium."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from deconfound import storage
from deconfound.data.media.video import frame_files
from deconfound.data.questions import Context, Picture
from deconfound.digests import Digester

ABSENT = "absent:"
"""Begins the name of a medium that is not there, which is known by its path alone."""


def media_digests(contexts: Iterable[Context], digester: Digester) -> dict[str, str]:
    """Returns a digest for each file and each folder of frames that exists, by location."""
    contexts = set(contexts)
    digests = digester(file for context in contexts for file in context.files)
    unfound = {v for c in contexts if c.video for v in (c.video, *c.more_videos)} - digests.keys()
    folders = {folder: files for folder in unfound if (files := frame_files(folder))}
    frames = digester(file for inside in folders.values() for file in inside)
    return digests | {
        folder: storage.digest([frames.get(file) for file in files])
        for folder, files in folders.items()
    }


def by_contents(context: Context, digests: Mapping[str, str]) -> Context:
    """Returns the context with a name for each medium's contents in the place of that medium."""

    def name(medium: Picture) -> str:
        if isinstance(medium, bytes):
            return storage.bytes_digest(medium)
        if medium in digests:
            return digests[medium]
        return ABSENT + (medium if storage.is_remote(medium) else os.path.realpath(medium))

    single = {field: getattr(context, field) for field in ("video", "image", "audio", "subtitles")}
    named: dict[str, Any] = {field: name(medium) for field, medium in single.items() if medium}
    named |= {
        key: tuple(map(name, getattr(context, key))) for key in ("more_images", "more_videos")
    }
    return replace(context, **named)
