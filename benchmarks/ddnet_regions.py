"""Region features once for an image, against a backbone pass for each event and box.

It also shows the ratio to one pass for each event, which is what a loader that runs the backbone
while it trains would do in every epoch. All three read the image files, and must agree.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import ConvNextImageProcessor, ResNetConfig, ResNetModel

from deconfound import hub
from deconfound.ddnet.pictures import Picture
from deconfound.ddnet.regions import RegionExtractor
from deconfound.ddnet.settings import RegionSettings
from deconfound.ddnet.vision import ResNetEncoder

_EVENTS = (2, 3, 2)
"""Of successive images. VisualCOMET has 139,000 events on 59,000 images."""
_BOXES = np.array([[0.1, 0.1, 0.4, 0.9], [0.35, 0.2, 0.6, 1.0], [0.6, 0.15, 0.95, 0.8]])


def frames(video: str | None, count: int) -> Iterator[Image.Image]:
    if video is None:
        for pixels in np.random.default_rng(0).integers(
            256, size=(count, 27, 48, 3), dtype=np.uint8
        ):
            yield Image.fromarray(pixels).resize((768, 432), Image.Resampling.BICUBIC)
        return
    import av

    with av.open(video) as container:
        decoded = container.decode(video=0)
        for _, frame in zip(
            range(count), (f for i, f in enumerate(decoded) if i % 30 == 0), strict=False
        ):
            yield frame.to_image()


def write_pictures(folder: Path, video: str | None, count: int) -> list[Picture]:
    pictures = []
    for index, image in enumerate(frames(video, count)):
        file, metadata = folder / f"{index}.jpg", folder / f"{index}.json"
        image.save(file, quality=90)
        boxes = (_BOXES * (image.size * 2)).tolist()
        size = {"width": image.width, "height": image.height}
        metadata.write_text(json.dumps({"boxes": boxes, "names": ["person"] * len(boxes), **size}))
        pictures.append(Picture(str(index), str(file), str(metadata), ""))
    return pictures


@torch.inference_mode()
def plain_features(
    encoder: ResNetEncoder, pixels: np.ndarray, device: str, by_box: bool
) -> np.ndarray:
    image = torch.tensor(pixels, device=device).permute(2, 0, 1)[None] / 255
    corners = np.concatenate([[[0, 0, 1, 1]], _BOXES]) * (pixels.shape[1::-1] * 2)
    boxes = torch.tensor(corners, dtype=torch.float32, device=device)
    groups = boxes.split(1) if by_box else [boxes]
    return torch.cat([encoder(image, [group]) for group in groups]).cpu().numpy()


def main(argv: list[str] | None = None) -> dict[str, dict[str, float]]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--video", help="take frames from this file; by default, made-up ones")
    parser.add_argument("--images", type=int, default=6)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args(argv)
    settings, device = RegionSettings(), arguments.device
    with tempfile.TemporaryDirectory() as scratch:
        name = settings.model
        if device == "cuda":  # ResNet-50 with random weights needs no download
            ResNetModel(ResNetConfig()).save_pretrained(name := f"{scratch}/resnet")
            ConvNextImageProcessor().save_pretrained(name)
        model = hub.pin(name, "model")
        extractor, encoder = (
            RegionExtractor(settings, model, None, device),
            ResNetEncoder(model, device),
        )
        pictures = write_pictures(Path(scratch), arguments.video, arguments.images)
        events = [p for i, p in enumerate(pictures) for _ in range(_EVENTS[i % len(_EVENTS)])]
        list(extractor.compute(map(extractor.load, pictures if device == "cuda" else pictures[:1])))
        plain_features(encoder, extractor.load(pictures[0]).pixels, device, by_box=False)

        start = time.perf_counter()
        ours = {
            row["key"]: row["features"] for row in extractor.compute(map(extractor.load, pictures))
        }
        seconds, slow = time.perf_counter() - start, {}
        for by_box in (False, True):
            start = time.perf_counter()
            theirs = [
                plain_features(encoder, extractor.load(p).pixels, device, by_box) for p in events
            ]
            slow[by_box] = time.perf_counter() - start
            for picture, features in zip(events, theirs, strict=True):
                if np.abs(features.ravel() - ours[picture.key]).max() > 5e-3 * features.max():
                    raise SystemExit("The features differ.")
    print(
        f"{len(events)} events on {len(pictures)} images of {1 + len(_BOXES)} regions: "
        f"{len(pictures) / seconds:.2f} images/s; {slow[True] / seconds:.1f}x a pass for each "
        f"event and box, {slow[False] / seconds:.1f}x a pass for each event"
    )
    result = {"ratio": slow[True] / seconds, "baseline_seconds": slow[True], "seconds": seconds}
    return {"regions": result | {"ratio_to_pass_per_event": slow[False] / seconds}}


if __name__ == "__main__":
    main()
