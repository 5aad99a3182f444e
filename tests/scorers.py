"""Contexts and questions for the tiny models, and scorers of them."""

import numpy as np
from PIL import Image

from deconfound import hub
from deconfound.data.media.video import Clip
from deconfound.scoring.loading import load_model
from deconfound.scoring.model_scorer import ModelScorer
from deconfound.scoring.prompt import Ask, Material
from deconfound.scoring.settings import ScorerSettings

PIXELS = np.random.default_rng(0).integers(0, 255, (4, 96, 128, 3), np.uint8)
VIDEO = Material(Clip(PIXELS, np.arange(4.0), 4.0, 10.0), subtitles="the sun is in the sky")
PICTURE = Material(image=Image.fromarray(PIXELS[0]), text="a tree")
TEXT = Material(subtitles="the leaves of the tree are purple and the grass is red")
SOUND = Material(audio=np.sin(np.arange(8000, dtype=np.float32) / 5))
ASKS = [
    Ask("What color is the sun?", ("red", "blue")),
    Ask("Why?", ("green leaves of the tree in the sky", "no", "yellow", "purple", "orange")),
    Ask("What color is the grass " + "and the sky " * 30, ("green", "blue", "red")),
    Ask("What color is the sun?", ("red", "blue", "orange")),
] * 3


def scorer_for(folder, device="cpu", gpus=1, **settings):
    made = ScorerSettings(model=folder, **settings)
    return ModelScorer(*load_model(hub.pin(folder, "scorer.model"), made, device, gpus), made)


def scored(scorer, material, asks=ASKS):
    return scorer.score(scorer.encode(material, asks))
