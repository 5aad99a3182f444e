"""Drawn clips for the demo, whose colours sometimes contradict common sense."""

import json
import math
import random
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

COLOURS = {
    "green": (46, 160, 67),
    "blue": (70, 140, 235),
    "yellow": (250, 215, 40),
    "red": (220, 50, 47),
    "purple": (150, 75, 190),
    "orange": (245, 140, 30),
}
THINGS = {
    "leaves": ("green", "What color are the leaves of the tree?"),
    "sun": ("yellow", "What color is the sun?"),
    "sky": ("blue", "What color is the sky?"),
    "grass": ("green", "What color is the grass?"),
}
"""Each with its usual colour and its question."""
_ODD_SHARE = 0.6
_SIZE, _FRAMES, _RATE = 256, 16, 8


def draw_scene(colours: Mapping[str, str], tree: float, moment: float) -> Image.Image:
    """Draws one frame.

    `tree` is its place across the picture, and the sun rises as `moment` goes from 0 to 1.
    """
    image = Image.new("RGB", (_SIZE, _SIZE), COLOURS[colours["sky"]])
    pen = ImageDraw.Draw(image)
    pen.rectangle((-5, 196, _SIZE + 5, _SIZE + 5), COLOURS[colours["grass"]], "black", 2)
    for x in range(8, _SIZE, 22):
        y = 216 + x * 7 % 30
        pen.line([(x - 4, y - 8), (x, y), (x + 4, y - 9)], "black")
    centre = (205 if tree < 0.5 else 51, 58 - 14 * moment)
    for ray in range(12):
        angle = ray * math.pi / 6 + moment / 2
        tip = (centre[0] + 38 * math.cos(angle), centre[1] + 38 * math.sin(angle))
        pen.line([centre, tip], COLOURS[colours["sun"]], 4)
    pen.circle(centre, 24, COLOURS[colours["sun"]], "black", 2)
    trunk, sway = tree * _SIZE, 3 * math.sin(2 * math.pi * moment)
    pen.rectangle((trunk - 10, 125, trunk + 10, 212), (110, 70, 35), "black", 2)
    for dx, dy, radius in ((-28, 118, 29), (28, 118, 29), (0, 88, 37)):
        pen.circle((trunk + dx + sway, dy), radius, COLOURS[colours["leaves"]], "black", 2)
    return image


def write_clip(
    path: Path, frames: list[Image.Image], rate: int = _RATE, sound: np.ndarray | None = None
) -> None:
    """Encodes frames as an MPEG-4 video with `rate` frames a second, and any `sound` at 16 kHz."""
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", rate)
        encoder = stream.codec_context
        encoder.width, encoder.height = frames[0].size
        encoder.bit_rate = 1_000_000
        encoder.thread_count = 1  # so that the bytes, and with them the keys, repeat
        if sound is not None:
            track = container.add_stream("aac", 16_000, layout="mono")
            samples = av.AudioFrame.from_ndarray(sound[None].astype(np.float32), "fltp", "mono")
            samples.sample_rate = 16_000
            container.mux([*track.encode(samples), *track.encode()])
        for image in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())


def write_questions(folder: Path, clips: int, seed: int = 0) -> Path:
    """Draws `clips` clips, and gives a table with four questions on each."""
    rng, rows = random.Random(seed), []
    for number in range(clips):
        colours = _choose_colours(rng)
        tree = rng.choice((0.3, 0.7)) + rng.uniform(-0.05, 0.05)
        video = f"clips/{number:03}.mp4"
        write_clip(folder / video, [draw_scene(colours, tree, i / _FRAMES) for i in range(_FRAMES)])
        for thing, (usual, question) in THINGS.items():
            options = list(dict.fromkeys([colours[thing], usual, *rng.sample(list(COLOURS), 4)]))[
                :4
            ]
            rng.shuffle(options)
            rows.append(
                {
                    "id": f"{number:03}-{thing}",
                    "video": video,
                    "question": question,
                    "options": options,
                    "answer": colours[thing],
                    "category": "usual colour" if colours[thing] == usual else "odd colour",
                }
            )
    table = folder / "questions.jsonl"
    table.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    return table


def _choose_colours(rng: random.Random) -> dict[str, str]:
    """Chooses colours so that nothing matches the sky that it stands against."""
    while True:
        colours = {
            thing: rng.choice([c for c in COLOURS if c != usual])
            if rng.random() < _ODD_SHARE
            else usual
            for thing, (usual, _) in THINGS.items()
        }
        if list(colours.values()).count(colours["sky"]) == 1:
            return colours
