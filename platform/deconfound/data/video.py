"""Evenly spaced frames of a video, found by seeking."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from deconfound import storage
from deconfound.data.containers import open_container
from deconfound.data.image import read_image
from deconfound.errors import MediaError

MOST_PIXELS = 8192 * 8192
_PICTURES = (".jpg", ".jpeg", ".png", ".webp", ".bmp")
_FOLDER_RATE = 1.0
_SHORTFALL_SECONDS = 1.0


@dataclass(frozen=True)
class Clip:
    frames: np.ndarray
    """RGB uint8 [count, height, width, 3]."""
    seconds: np.ndarray
    """When each frame appears, from the start of the part that was asked for."""
    duration: float
    rate: float
    """Frames a second, on average."""


def read_video(
    location: str, count: int, start: float | None = None, end: float | None = None
) -> Clip:
    """The frame on screen at the middle of each of `count` equal spans. Raises MediaError.

    A video with fewer frames repeats some. A folder of pictures counts as one a second.
    """
    if storage.is_folder(location):
        return _read_folder(location, count, start, end)
    with open_container(location) as container:
        stream, stamps, keyframes, duration = _index(container, location)
        seconds = (stamps - stamps[0]) * float(stream.time_base)
        picks, first, last = _pick(seconds, duration, count, start, end, location)
        pictures = dict(_decode(container, stream, np.unique(stamps[picks]), keyframes, location))
    frames = np.stack([pictures[stamp] for stamp in stamps[picks]])
    return Clip(frames, (seconds[picks] - first).clip(0), last - first, len(stamps) / duration)


def frame_files(folder: str) -> list[str]:
    """A folder's pictures, with frame2 before frame10."""
    names = [name for name in storage.list_files(folder) if name.lower().endswith(_PICTURES)]
    names.sort(key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name))
    return [storage.join(folder, name) for name in names]


def _pick(
    seconds: np.ndarray,
    duration: float,
    count: int,
    start: float | None,
    end: float | None,
    location: str,
) -> tuple[np.ndarray, float, float]:
    first, last = start or 0.0, min(end or duration, duration)
    if first >= last:
        raise MediaError(f"{location}: `start` is {first:g} s, but it ends at {duration:g} s")
    moments = first + (np.arange(count) + 0.5) * (last - first) / count
    return np.searchsorted(seconds, moments + 1e-6, side="right") - 1, first, last


def _read_folder(folder: str, count: int, start: float | None, end: float | None) -> Clip:
    if not (files := frame_files(folder)):
        raise MediaError(f"{folder}: the folder has no pictures")
    seconds = np.arange(len(files)) / _FOLDER_RATE
    picks, first, last = _pick(seconds, len(files) / _FOLDER_RATE, count, start, end, folder)
    images = [read_image(files[pick]) for pick in picks]
    frames = np.stack([np.asarray(image.resize(images[0].size)) for image in images])
    return Clip(frames, (seconds[picks] - first).clip(0), last - first, _FOLDER_RATE)


def _index(container: Any, location: str) -> tuple[Any, np.ndarray, np.ndarray, float]:
    """The stream, its frames' and keyframes' timestamps, and its length, without decoding.

    Headers often lack the frame count or state a wrong one; the packets do not.
    """
    import av

    cover = av.stream.Disposition.attached_pic
    stream = next((s for s in container.streams.video if not s.disposition & cover), None)
    if stream is None or stream.codec_context is None:
        raise MediaError(f"{location}: has no video stream that can be decoded")
    width, height = stream.codec_context.width, stream.codec_context.height
    if width * height > MOST_PIXELS:
        raise MediaError(f"{location}: frames of {width}x{height} are too large")
    # This filter walks each packet's structure, so it finds damage in frames that we skip.
    codec = stream.codec_context.codec.canonical_name
    walker = None
    if codec in ("h264", "hevc"):
        walker = av.BitStreamFilterContext(f"{codec}_mp4toannexb", stream)
    stamps, keyframes, finish, reached = [], [], 0, 0.0
    for packet in container.demux():
        stamp = packet.dts if packet.pts is None else packet.pts
        if stamp is None:
            continue
        reached = max(reached, float((stamp + (packet.duration or 0)) * packet.time_base))
        if packet.stream.index != stream.index:
            continue
        if packet.is_corrupt:
            raise MediaError(f"{location}: the file is damaged or cut short")
        if packet.is_keyframe:
            keyframes.append(stamp)
        if not packet.is_discard:
            stamps.append(stamp)
            finish = max(finish, stamp + (packet.duration or 1))
        if walker:
            walker.filter(packet)
    stated = (container.duration or 0) / av.time_base
    if not stamps or reached < stated - min(_SHORTFALL_SECONDS, stated / 4):
        raise MediaError(f"{location}: the file is damaged or cut short")
    duration = float((finish - min(stamps)) * stream.time_base)
    return stream, np.sort(stamps), np.sort(keyframes or [min(stamps)]), duration


def _decode(
    container: Any, stream: Any, wanted: np.ndarray, keyframes: np.ndarray, location: str
) -> Iterator[tuple[int, np.ndarray]]:
    """Each wanted timestamp's picture. Seeks only if a keyframe lies between here and there."""
    stream.codec_context.options = {"err_detect": "explode"}
    frames: Iterator[Any] = iter(())
    frame, size = None, None
    for stamp in wanted.tolist():
        key = max(0, int(np.searchsorted(keyframes, stamp, side="right")) - 1)
        if frame is None or keyframes[key] > frame.pts:
            frame, frames = _seek(container, stream, keyframes, key, stamp)
        while frame is not None and frame.pts < stamp and not frame.is_corrupt:
            frame = next(frames, None)
        if frame is None or frame.is_corrupt:
            raise MediaError(f"{location}: the file is damaged or cut short")
        size = size or {"width": frame.width, "height": frame.height}
        yield stamp, np.rot90(frame.to_ndarray(format="rgb24", **size), round(frame.rotation / 90))


def _seek(
    container: Any, stream: Any, keyframes: np.ndarray, key: int, stamp: int
) -> tuple[Any, Iterator[Any]]:
    """A frame at or before `stamp`, and those after it. Formats without an index overshoot."""
    for target in (keyframes[key], keyframes[max(0, key - 2)], min(0, keyframes[0])):
        container.seek(int(target), stream=stream)
        frames = (frame for frame in container.decode(stream) if frame.pts is not None)
        frame = next(frames, None)
        if frame is not None and frame.pts <= stamp:
            break
    return frame, frames
