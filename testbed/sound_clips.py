"""Drawn clips whose picture, sound and depth each alone answer one question.

The colour and the tone last half of a clip: MMTC-ESC can tell options apart only by its spans.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from deconfound.data.drawn.clips import draw_scene, write_clip

QUESTIONS = {
    "video": ("What color is the sky at first?", ("blue", "red")),
    "audio": ("Is the tone low or high?", ("low", "high")),
    "depth": ("Is the tree near or far?", ("near", "far")),
}
_FRAMES, _SAMPLES = 4, 8000


def write_table(
    folder: Path, clips: int, asked: Sequence[str], shuffled: str = "", side: int = 256
) -> str:
    """Each clip has the questions on the modalities `asked`, with logits that know nothing.

    The modality that is `shuffled` is another clip's. Depth is in `folder`/depth.
    """
    rng, rows = np.random.default_rng(0), []
    truths = {name: rng.permutation(clips) % 2 for name in QUESTIONS}
    shown = truths | ({shuffled: rng.permutation(truths[shuffled])} if shuffled else {})
    for i in range(clips):
        colours, tree = (
            {"leaves": "green", "sun": "yellow", "grass": "green"},
            rng.uniform(0.25, 0.75),
        )
        skies = [QUESTIONS["video"][1][shown["video"][i]]] * 2 + ["purple"] * 2
        frames = [
            draw_scene(colours | {"sky": sky}, tree, t / _FRAMES).resize((side, side))
            for t, sky in enumerate(skies)
        ]
        pitch = (220, 1760)[shown["audio"][i]] * rng.uniform(0.9, 1.1)
        tone = 0.5 * np.sin(2 * np.pi * pitch * np.arange(_SAMPLES) / 16_000)
        tone[_SAMPLES // 2 :] = 0
        write_clip(folder / f"clips/{i}.mp4", frames, sound=tone)
        (folder / f"depth/{i}").mkdir(parents=True)
        for t in range(_FRAMES):
            depth = rng.normal((200, 60)[shown["depth"][i]], 15, (side, side))
            Image.fromarray(depth.clip(0, 255).astype(np.uint8)).save(folder / f"depth/{i}/{t}.png")
        for name in asked:
            question, options = QUESTIONS[name]
            row = {"video": f"clips/{i}.mp4", "question": question, "options": options}
            row |= {"answer": options[truths[name][i]], "category": name}
            rows.append(row | {"logits_full": [-1.0, -0.9], "logits_blind": [-1.0, -0.9]})
    (table := folder / "questions.jsonl").write_text("".join(json.dumps(r) + "\n" for r in rows))
    return str(table)
