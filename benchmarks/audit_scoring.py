"""What an audit scores: a clip under many conditions, and pictures with one question each.

python -m benchmarks.audit_scoring --data FOLDER
"""

from collections.abc import Sequence
from itertools import batched
from pathlib import Path

import numpy as np
import torch

from benchmarks import scoring_work as work
from benchmarks import timing
from deconfound.scoring.conditions import requests_under
from deconfound.scoring.extraction import Request
from deconfound.scoring.media_keys import MediaKeys
from deconfound.scoring.prompt import read_material
from deconfound.scoring.settings import ConditionSettings

_BATCH_SIZES = (4, 13)


def _conditions(data: Path) -> dict:
    scorer, questions = work.Local(), work.clip_questions(data)
    both, media = work.full_and_blind(questions), MediaKeys({questions[0].context.video: "clip"})
    passes = [both[: len(questions)], both[len(questions) :]]
    for name in ("one_frame", "shuffled", "reversed", "rotations"):
        draws = requests_under(name, questions, media, ConditionSettings())
        passes += draws[1:] if name == "rotations" else draws  # the first is the full prompt
    work.probabilities(scorer, passes[1])  # warm-up
    with timing.stock_kernels():
        seconds, expected = timing.timed(
            lambda: [own for requests in passes for own in work.probabilities(scorer, requests)]
        )
    return work.beside(seconds, expected, scorer, [own for requests in passes for own in requests])


@torch.inference_mode()
def _padded(local: work.Local, requests: Sequence[Request], size: int) -> list[np.ndarray]:
    """Left-padded batches through the processor and the model, with logits at the end alone."""
    scorer, found = local.load(), []
    for half in batched(requests, len(requests) // 2, strict=True):
        for batch in batched(half, size, strict=False):
            shown = [(read_material(context, 1), ask) for context, ask in batch]
            inputs = local.processor(
                text=[scorer.chat.render(material, "", ask) for material, ask in shown],
                images=[material.images for material, _ in shown if material.images] or None,
                padding=True,
                padding_side="left",
                add_special_tokens=False,
                return_tensors="pt",
            )
            logits = local.model(**inputs, logits_to_keep=1, use_cache=False).logits[:, 0]
            for own, (_, ask) in zip(logits, batch, strict=True):
                found.append(scorer.letter_logp(own, len(ask.options)).softmax(0).numpy())
    return found


def _images(data: Path) -> dict:
    scorer = work.Local(processor={"do_image_splitting": False})
    requests = work.full_and_blind(work.picture_questions(data))
    with timing.stock_kernels():
        with work.counting(scorer.model) as ours:  # also the warm-up
            work.probabilities(scorer, requests)
        tries = []
        for size in _BATCH_SIZES:
            with work.counting(scorer.model) as theirs:
                tries.append((*timing.timed(_padded, scorer, requests, size), theirs["products"]))
    seconds, expected, products = min(tries, key=lambda own: own[0])
    return work.beside(seconds, expected, scorer, requests) | {"cap": products / ours["products"]}


def main(argv: Sequence[str] | None = None) -> dict[str, dict]:
    data = timing.parse(argv, __doc__).data
    return {"audit_conditions": _conditions(data), "score_images": _images(data)}


if __name__ == "__main__":
    timing.show(main())
