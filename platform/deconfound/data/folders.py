"""Finds a video's files in a folder by its name, whatever their suffix or subfolder."""

import os
from collections import defaultdict
from functools import cached_property

from deconfound import storage

VIDEOS = (".mp4", ".mkv", ".webm", ".mov", ".avi", ".m4v", ".gif")
SUBTITLES = (".vtt", ".srt")


class MediaFolder:
    """`suffixes` are in order of preference."""

    def __init__(self, location: str, suffixes: tuple[str, ...]) -> None:
        self._location, self._suffixes = location, suffixes

    @cached_property
    def _files(self) -> dict[str, str]:
        """By path without suffix, and by bare name where only one subfolder has it."""
        by_path: dict[str, str] = {}
        files = [os.path.splitext(name) for name in storage.list_files(self._location, True)]
        for wanted in self._suffixes:
            for stem, suffix in files:
                if suffix.lower() == wanted:
                    by_path.setdefault(stem, stem + suffix)
        by_name = defaultdict(list)
        for stem, path in by_path.items():
            name = os.path.basename(stem)
            by_name[name].append(path)
            if self._suffixes is SUBTITLES and "." in name:  # yt-dlp writes NAME.en.vtt
                by_name[name.rpartition(".")[0]].append(path)
        return {name: paths[0] for name, paths in by_name.items() if len(paths) == 1} | by_path

    def find(self, *names: str) -> str:
        """The first of `names` that is there, or else where the first one should have been."""
        for name in names:
            if name in self._files:
                return storage.join(self._location, self._files[name])
        return storage.join(self._location, names[0] + self._suffixes[0])
