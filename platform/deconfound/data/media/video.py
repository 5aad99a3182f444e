"""Evenly spaced frames of a video file or of a folder of pictures."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from deconfound import storage
from deconfound.data.media.containers import open_container
from deconfound.data.media.folders import PICTURES
from deconfound.data.media.image import read_image
from deconfound.data.media.video_stream import VideoStream
from deconfound.errors import MediaError

MOST_CLIP_PIXELS = 1 << 30


@dataclass(frozen=True)
class Clip:
    """Frames that were sampled from a video, with their times."""

    frames: np.ndarray
    """RGB uint8 [count, height, width, 3]."""
    seconds: np.ndarray
    """When each frame appears, from the start of the part that was asked for."""
    duration: float
    rate: float
    """Frames a second, on average."""

    @property
    def timing(self) -> dict[str, Any]:
        """Returns where the frames lie in the video, under the names of transformers and vLLM."""
        return {
            "total_num_frames": max(1, round(self.duration * self.rate)),
            "fps": self.rate,
            "duration": self.duration,
            "frames_indices": [round(second * self.rate) for second in self.seconds],
        }


def read_video(
    location: str,
    count: int,
    start: float | None = None,
    end: float | None = None,
    frame_rate: float | None = None,
) -> Clip:
    """Returns the frame on screen at the middle of each of `count` equal spans. Raises MediaError.

    A video with fewer frames repeats some. `frame_rate` is a folder's, and by default 1.
    """
    if storage.is_folder(location):
        return _read_folder(location, count, start, end, frame_rate or 1.0)
    with open_container(location) as container:
        stream = VideoStream(container, location)
        _check_size(location, count, stream.pixels)
        picks, first, last = _pick(stream.seconds, stream.end, count, start, end, location)
        numbers = np.unique(picks).tolist()
        pictures = dict(zip(numbers, stream.pictures(numbers), strict=True))
    frames = np.stack([pictures[pick] for pick in picks.tolist()])
    rate = len(stream.seconds) / float(stream.end - stream.seconds[0])
    return Clip(frames, (stream.seconds[picks] - first).clip(0), last - first, rate)


def frame_files(folder: str) -> list[str]:
    """Returns a folder's pictures, with frame2 before frame10."""
    names = [name for name in storage.list_files(folder) if name.lower().endswith(PICTURES)]
    return [storage.join(folder, name) for name in storage.in_number_order(names)]


def _pick(
    seconds: np.ndarray,
    finish: float,
    count: int,
    start: float | None,
    end: float | None,
    location: str,
) -> tuple[np.ndarray, float, float]:
    """Returns the frames' numbers, and the part of `start` to `end` in which there is a picture."""
    first, last = max(start or 0.0, float(seconds[0])), min(end or finish, finish)
    if first >= finish:
        raise MediaError(f"{location}: `start` is {first:g} s, but it ends at {finish:g} s")
    if first >= last:
        raise MediaError(f"{location}: `end` is {last:g} s, but its picture begins at {first:g} s")
    moments = first + (np.arange(count) + 0.5) * (last - first) / count
    return np.searchsorted(seconds, moments + 1e-6, side="right") - 1, first, last


def _read_folder(
    folder: str, count: int, start: float | None, end: float | None, rate: float
) -> Clip:
    if not (files := frame_files(folder)):
        raise MediaError(f"{folder}: the folder has no pictures")
    seconds = np.arange(len(files)) / rate
    picks, first, last = _pick(seconds, len(files) / rate, count, start, end, folder)
    width, height = read_image(files[picks[0]]).size
    _check_size(folder, count, width * height)
    frames = np.stack([np.asarray(read_image(files[i]).resize((width, height))) for i in picks])
    return Clip(frames, (seconds[picks] - first).clip(0), last - first, rate)


def _check_size(location: str, count: int, pixels: int) -> None:
    if count * pixels > MOST_CLIP_PIXELS:
        raise MediaError(
            f"{location}: {count} frames of {pixels:,} pixels are too many; lower scorer.frames"
        )
