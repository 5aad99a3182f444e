"""A context's pictures and sound as the parts of a chat message."""

import base64
import io
import wave
from typing import Any

import numpy as np
from PIL import Image

from deconfound.scoring.prompt import SAMPLE_RATE, Material

_MOST_LOSSLESS_PIXELS = 1 << 20
"""A clip of larger frames as PNG would exceed what hosted services take in a request."""


def media_parts(material: Material, as_video: bool) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Returns the parts, and the request's fields that go with them. `as_video` is vLLM's form."""
    clip, images = material.pictures(as_video)
    parts: list[dict[str, Any]] = []
    fields = {}
    if clip:
        frames = ",".join(_encoded(Image.fromarray(frame), "jpeg") for frame in clip.frames)
        parts.append(
            {"type": "video_url", "video_url": {"url": f"data:video/jpeg;base64,{frames}"}}
        )
        timing = clip.timing | {"num_frames": -1}
        timing["total_num_frames"] = max(timing["total_num_frames"], len(clip.frames))
        fields["media_io_kwargs"] = {"video": timing}
    for image in images:
        kind = "png" if image.width * image.height <= _MOST_LOSSLESS_PIXELS else "jpeg"
        address = f"data:image/{kind};base64,{_encoded(image, kind)}"
        parts.append({"type": "image_url", "image_url": {"url": address}})
    if material.audio is not None:
        sound = {"data": _wav(material.audio), "format": "wav"}
        parts.append({"type": "input_audio", "input_audio": sound})
    return parts, fields


def _encoded(image: Image.Image, kind: str) -> str:
    options = {"compress_level": 1} if kind == "png" else {"quality": 95, "subsampling": 0}
    image.save(file := io.BytesIO(), kind, **options)
    return base64.b64encode(file.getvalue()).decode()


def _wav(samples: np.ndarray) -> str:
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        writer.writeframes((samples.clip(-1, 1) * 32767).round().astype("<i2").tobytes())
    return base64.b64encode(file.getvalue()).decode()
