"""Scoring with a shared context, beside a plain transformers loop. Imports neither Ray nor MLflow.

python -m benchmarks.scoring [--data FOLDER] [--device cuda]
"""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import torch

from benchmarks import timing
from benchmarks.scoring_work import MODEL, clip_questions, subtitle_questions
from deconfound import hub
from deconfound.data.media.video import Clip
from deconfound.scoring import forward
from deconfound.scoring.frame_memory import FrameMemory
from deconfound.scoring.loading import load_model
from deconfound.scoring.model_scorer import ModelScorer
from deconfound.scoring.prompt import Ask, Material, passage, read_material
from deconfound.scoring.settings import ScorerSettings
from testbed import tiny_models
from testbed.plain_scoring import plain_scores

FRAMES = 8


@torch.inference_mode()
def _padded_scores(scorer, prompts: list[tuple[Material, Ask]], size: int = 8) -> list[np.ndarray]:
    """Text prompts in right-padded batches of like length."""
    rows = [
        scorer.chat.inputs(m, scorer.chat.render(m, passage(m), a))["input_ids"][0]
        for m, a in prompts
    ]
    order, scores = sorted(range(len(rows)), key=lambda i: len(rows[i])), {}
    for start in range(0, len(order), size):
        batch = order[start : start + size]
        ids = torch.nn.utils.rnn.pad_sequence([rows[i] for i in batch], True).to(
            scorer.model.device
        )
        last = torch.tensor([len(rows[i]) - 1 for i in batch], device=ids.device)
        logits = scorer.model(ids, logits_to_keep=last, use_cache=False).logits
        for place, i in enumerate(batch):
            logp = scorer.letter_logp(logits[place, place], len(prompts[i][1].options))
            scores[i] = logp.softmax(0).cpu().numpy()
    return [scores[i] for i in range(len(rows))]


def _ours(scorer, work) -> list[np.ndarray]:
    """`work` has, for each context, a function that reads it and its questions."""
    blind = [ask for _, asks in work for ask in asks]
    units = [*work, (Material, blind)]
    scorer._frames = FrameMemory(scorer.model)  # cold
    answers = scorer.stream(scorer.encode(read(), asks) for read, asks in units)
    return [np.exp(score.logp) for *_, score in sorted(answers, key=lambda placed: placed[:2])]


def _loop(scorer, work) -> list[np.ndarray]:
    """As lmms-eval's transformers back end does, each question reads its media again."""
    prompts = [(read, ask) for read, asks in work for ask in asks]
    prompts += [(Material, ask) for _, ask in prompts]
    return [plain_scores(scorer, read(), [ask])[0] for read, ask in prompts]


@torch.inference_mode()
def _floor(scorer, groups) -> None:
    """Each distinct frame and token through the model once, with no masks and nothing kept."""
    for group in groups:
        forward.plain_logits(scorer.model, group.shared)
        for tail in forward.packs(group.tails, 512):
            forward.plain_logits(scorer.model, {"input_ids": torch.tensor([sum(tail, [])])})  # noqa: RUF017


def _token_ratio(scorer, units) -> float:
    """The loop's tokens for each of ours, which is what sharing alone can gain."""
    groups = [group for read, asks in units for group in scorer.encode(read(), asks).groups]
    sizes = [(group.shared["input_ids"].shape[1], group.tails) for group in groups]
    whole = sum(shared + len(tail) for shared, tails in sizes for tail in tails)
    return whole / sum(shared + sum(map(len, tails)) for shared, tails in sizes)


def _work(questions):
    return [
        (partial(read_material, c, FRAMES), [Ask(q.text, q.options) for q in qs])
        for c, qs in groupby(questions, key=lambda q: q.context)
    ]


def _real_work(data: Path):
    return _work(clip_questions(data)), _work(subtitle_questions(data))


def _made_work():
    """Random frames and words, of the sizes that NExT-QA and Social-IQ have."""
    rng = np.random.default_rng(0)

    def words(count: int) -> str:
        return " ".join(rng.choice(["the", "sun", "tree", "is", "red", "of", "sky"], count))

    def asks(count: int, options: int, length: int) -> list[Ask]:
        return [Ask(words(11), tuple(words(length) for _ in range(options))) for _ in range(count)]

    frames = rng.integers(0, 255, (FRAMES, 480, 640, 3), np.uint8)
    video = [(partial(Material, Clip(frames, np.arange(FRAMES) * 4.0, 32.0, 30.0)), asks(9, 5, 3))]
    return video, [(partial(Material, subtitles=words(170)), asks(6, 4, 12)) for _ in range(8)]


def _load(device: str) -> ModelScorer:
    settings = ScorerSettings(model=MODEL)
    if device == "cpu":
        return ModelScorer(*load_model(hub.pin(MODEL, "model"), settings, device), settings)
    with torch.device(device):
        model, processor = tiny_models.video_llava(tiny_models.LLAMA_7B, tiny_models.CLIP_LARGE)
    return ModelScorer(model.bfloat16().eval(), processor, settings)


def main(argv: Sequence[str] | None = None) -> dict[str, dict]:
    options = timing.parse(argv, __doc__)
    scorer = _load(options.device)
    video, subtitles = _real_work(options.data) if options.data else _made_work()
    tolerance = 1e-4 if options.device == "cpu" else 5e-2
    timed = partial(timing.timed, device=options.device)
    _ours(scorer, subtitles[:1])  # warm-up
    results = {}
    for name, work in (("score_video", video), ("score_subtitles", subtitles)):
        with timing.stock_kernels():
            plain, expected = timed(_loop, scorer, work)
            same_kernels, _ = timed(_ours, scorer, work)
        fast, found = timed(_ours, scorer, work)
        results[name] = timing.compared(plain, fast, timing.largest_gap(expected, found, tolerance))
        results[name] |= {"ratio_stock_kernels": plain / same_kernels, "prompts": len(found)}

    prompts = [
        (material, ask) for material, asks in ((r(), a) for r, a in subtitles) for ask in asks
    ]
    with timing.stock_kernels():
        padded, batched = timed(
            _padded_scores, scorer, prompts + [(Material(), a) for _, a in prompts]
        )
    timing.largest_gap(batched, found, tolerance)
    results["score_subtitles"]["ratio_padded_batches"] = padded / fast
    units = [*subtitles, (Material, [ask for _, ask in prompts])]
    results["score_subtitles"]["ratio_tokens"] = _token_ratio(scorer, units)

    ((read, asks),) = video
    groups = [g for material in (read(), Material()) for g in scorer.encode(material, asks).groups]
    floor, _ = timed(_floor, scorer, groups)
    results["score_video_floor"] = timing.compared(floor, results["score_video"]["seconds"])
    return results


if __name__ == "__main__":
    timing.show(main())
