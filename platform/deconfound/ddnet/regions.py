"""Region features: the whole image and each of its boxes, computed once for an image."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from PIL import Image

from deconfound.data.boxes import Boxes, read_boxes
from deconfound.data.image import read_image
from deconfound.data.region_pickles import read_region_pickle
from deconfound.ddnet.region_store import BOX_WIDTH
from deconfound.ddnet.settings import FASTER_RCNN, RegionSettings
from deconfound.ddnet.vision import Detector, FasterRcnnEncoder, RegionEncoder, ResNetEncoder
from deconfound.errors import MediaError
from deconfound.hub import Pinned

FORMAT = 1
COLUMNS = pa.schema(
    [
        ("names", pa.list_(pa.string())),
        ("faults", pa.list_(pa.string())),
        ("boxes", pa.list_(pa.float32())),
        ("features", pa.large_list(pa.float16())),
    ]
)
"""`boxes` and `features` are flattened from (1 + boxes, ...), with the whole image first."""

_WHOLE_IMAGE = np.array([[0, 0, 1, 1]], np.float32)
_LONGEST_SIDE = 5 / 3
_ASPECT_TOLERANCE = 0.03
_BATCH_PIXELS = {"cpu": 400_000, "cuda": 8_000_000}


@dataclass(frozen=True, slots=True)
class Picture:
    """The files of one image. Those that a job does not read are ""."""

    key: str
    image: str
    metadata: str
    features: str

    @property
    def keys(self) -> list[str]:
        return [self.key]


def read_picture(picture: Picture) -> tuple[Image.Image, Boxes | None]:
    """The image, and its boxes if it has metadata. Raises MediaError."""
    image = read_image(picture.image)
    if not picture.metadata:
        return image, None
    boxes = read_boxes(picture.metadata)
    # Boxes are kept as shares of the image, so a resized copy is fine; a turned one is not.
    if abs(boxes.aspect * image.height / image.width - 1) > _ASPECT_TOLERANCE:
        raise MediaError(
            f"{picture.metadata}: its `width` and `height` do not have the shape of the image, "
            f"which is {image.width} by {image.height}"
        )
    return image, boxes


def read_imported(picture: Picture) -> tuple[Boxes, np.ndarray]:
    """The boxes and the published features. Raises MediaError."""
    boxes, features = read_boxes(picture.metadata), read_region_pickle(picture.features)
    if len(features) != 1 + len(boxes.names):
        raise MediaError(
            f"{picture.features}: has {len(features) - 1} objects, and {picture.metadata} has "
            f"{len(boxes.names)} boxes"
        )
    return boxes, features


@dataclass(frozen=True)
class _Loaded:
    key: str
    pixels: np.ndarray
    """Resized for the encoder."""
    source: Boxes | Image.Image
    """The boxes, or the image in which to find them."""


class RegionExtractor:
    def __init__(
        self, settings: RegionSettings, resnet: Pinned | None, detector: Pinned | None, device: str
    ) -> None:
        self._size, self._device = settings.size, torch.device(device)
        self._encoder: RegionEncoder = (
            ResNetEncoder(resnet, device)
            if resnet and settings.model != FASTER_RCNN
            else FasterRcnnEncoder(settings.weights, device)
        )
        self._detector = Detector(detector, settings.threshold, device) if detector else None

    def load(self, picture: Picture) -> _Loaded:
        image, boxes = read_picture(picture)
        scale = self._size * min(1 / min(image.size), _LONGEST_SIDE / max(image.size))
        size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
        pixels = np.asarray(image.resize(size, Image.Resampling.BILINEAR))
        return _Loaded(picture.key, pixels, boxes or image)

    def compute(self, loaded: Iterator[_Loaded]) -> Iterator[dict[str, Any]]:
        # Only images of one size share a batch, since padding would change their features.
        waiting: dict[tuple[int, ...], list[_Loaded]] = defaultdict(list)
        for item in loaded:
            height, width, _ = shape = item.pixels.shape
            waiting[shape].append(item)
            if len(waiting[shape]) * height * width >= _BATCH_PIXELS[self._device.type]:
                yield from self._encode(waiting.pop(shape))
        for batch in waiting.values():
            yield from self._encode(batch)

    @torch.inference_mode()
    def _encode(self, batch: list[_Loaded]) -> list[dict[str, Any]]:
        found = [self._boxes(item.source) for item in batch]
        pixels = torch.from_numpy(np.stack([item.pixels for item in batch])).to(self._device)
        size = np.array([pixels.shape[2], pixels.shape[1]] * 2, np.float32)
        corners = [torch.from_numpy(_with_whole(boxes) * size).to(self._device) for boxes in found]
        features = self._encoder(pixels.permute(0, 3, 1, 2) / 255, corners).cpu()
        parts = features.split([len(own) for own in corners])
        return [
            _row(item.key, boxes, own.numpy())
            for item, boxes, own in zip(batch, found, parts, strict=True)
        ]

    def _boxes(self, source: Boxes | Image.Image) -> Boxes:
        if isinstance(source, Boxes):
            return source
        assert self._detector
        return self._detector(source)


class PickleImporter:
    """Takes VisualCOMET's published features in place of computing any."""

    def __init__(self, device: str) -> None:
        """It runs no model, so `device` is not used."""

    def load(self, picture: Picture) -> dict[str, Any]:
        return _row(picture.key, *read_imported(picture))

    def compute(self, loaded: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        return loaded


def region_rows(shard: pa.Table) -> Iterator[tuple[str, np.ndarray]]:
    """Each usable image's key and its (regions, width + 4) rows, from a table of `COLUMNS`."""
    for key, boxes, features in zip(shard["key"], shard["boxes"], shard["features"], strict=True):
        if boxes.is_valid:
            corners = boxes.values.to_numpy().reshape(-1, BOX_WIDTH)
            rows = features.values.to_numpy().reshape(len(corners), -1)
            yield key.as_py(), np.concatenate([rows, corners], axis=1, dtype=np.float16)


def _with_whole(boxes: Boxes) -> np.ndarray:
    return np.concatenate([_WHOLE_IMAGE, boxes.corners])


def _row(key: str, boxes: Boxes, features: np.ndarray) -> dict[str, Any]:
    usable = np.array([True, *map(bool, boxes.names)])
    features = np.where(usable[:, None], features, 0)
    if not (np.abs(features) <= np.finfo(np.float16).max).all():
        return {"key": key, "error": "its features are not finite in half precision"}
    return {
        "key": key,
        "names": boxes.names,
        "faults": boxes.faults,
        "boxes": _with_whole(boxes).ravel(),
        "features": features.astype(np.float16).ravel(),
    }
