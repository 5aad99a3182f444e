"""The plain computation that shared-context scoring must equal."""

from collections.abc import Sequence

import numpy as np
import torch

from deconfound.scoring import forward
from deconfound.scoring.model_scorer import ModelScorer
from deconfound.scoring.prompt import Ask, Material, passage


@torch.inference_mode()
def plain_scores(scorer: ModelScorer, material: Material, asks: Sequence[Ask]) -> list[np.ndarray]:
    """Letter probabilities, from the processor and one forward pass for each question."""
    scores = []
    for ask in asks:
        inputs = scorer.chat.inputs(material, scorer.chat.render(material, passage(material), ask))
        logits = forward.plain_logits(scorer.model, inputs)[0]
        scores.append(scorer.letter_logp(logits, len(ask.options)).softmax(0).cpu().numpy())
    return scores
