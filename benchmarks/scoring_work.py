"""Real prompts, and deconfound's scores of them by the path that a job's worker takes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks import timing
from deconfound import hub
from deconfound.data.question_sets import read_file
from deconfound.data.question_settings import QuestionData
from deconfound.data.questions import Context, Question
from deconfound.runtime.extraction import ShardWriter, make_shards
from deconfound.scoring.extraction import (
    BLIND,
    Request,
    ScoringExtractor,
    scoring_units,
    shown_pixels,
)
from deconfound.scoring.loading import load_model
from deconfound.scoring.model_scorer import ModelScorer
from deconfound.scoring.prompt import Ask
from deconfound.scoring.settings import ScorerSettings
from testbed import llama_server

MODEL = llama_server.MODEL
_VIDEOS_WITH_SUBTITLES = 8


def clip_questions(data: Path) -> list[Question]:
    """NExT-QA's nine questions on one real clip."""
    found = _having(_read(data, "nextqa", "val.csv", "nextqa"), "video")
    return [question for question in found if question.context == found[0].context]


def subtitle_questions(data: Path) -> list[Question]:
    """Social-IQ's questions on a few videos, with their subtitles alone."""
    found = _having(_read(data, "socialiq2", "qa/qa_val.json", "socialiq"), "subtitles")
    groups = sorted({question.group for question in found})[:_VIDEOS_WITH_SUBTITLES]
    return [question for group in groups for question in found if question.group == group]


def picture_questions(data: Path) -> list[Question]:
    """Every eighth of PuzzleVQA's, each with a picture of its own."""
    return _having(_read(data, "puzzlevqa", "questions.jsonl", "table"), "image")[::8]


def _read(data: Path, folder: str, file: str, format: str) -> list[Question]:
    settings = QuestionData(format=format, root=str(data / folder))
    return read_file(str(data / folder / file), "val", settings)


def _having(questions: list[Question], kind: str) -> list[Question]:
    files = ((question, getattr(question.context, kind)) for question in questions)
    return [replace(q, context=Context(**{kind: f})) for q, f in files if Path(f).exists()]


def full_and_blind(questions: Sequence[Question]) -> list[Request]:
    full = [(question.context, Ask(question.text, question.options)) for question in questions]
    return full + [(BLIND, ask) for _, ask in full]


class Local:
    """SmolVLM in this process. Each use of it as a job's scorer starts cold."""

    shard_rows, is_client = 32, False

    def __init__(self, **settings: object) -> None:
        self.settings = ScorerSettings(model=MODEL, **settings)
        self.model, self.processor = load_model(hub.pin(MODEL, "model"), self.settings, "cpu")

    def load(self, device: str = "cpu", gpus: float = 0) -> ModelScorer:
        return ModelScorer(self.model, self.processor, self.settings)


def probabilities(scorer, requests: Sequence[Request]) -> list[np.ndarray]:
    """Decodes and scores, unit by unit and shard by shard, and stores nothing."""
    units = scoring_units(requests, list(map(str, range(len(requests)))))
    writer = ShardWriter(ScoringExtractor(scorer, 0, "cpu"), None, None)
    shards = [units] if scorer.is_client else make_shards(units, scorer.shard_rows, 1, shown_pixels)
    rows = {int(row["key"]): row for shard in shards for row in writer._rows(shard, 2)}
    return [np.exp(rows[i]["logp"]) for i in range(len(requests))]


@contextmanager
def counting(model: torch.nn.Module) -> Iterator[Counter]:
    """Counts `products`: the tokens that pass each linear layer, times that layer's weights."""
    total = Counter()

    def count(layer: torch.nn.Linear, inputs: tuple[torch.Tensor], _: object) -> None:
        total["products"] += inputs[0].numel() * layer.out_features

    with ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, torch.nn.Linear):
                hooks.enter_context(module.register_forward_hook(count))
        yield total


def beside(baseline: float, expected, scorer, requests, tolerance: float = 1e-4) -> dict:
    """Times our side, checks its answers against the baseline's, and returns the row."""
    seconds, stock, found = timing.with_each_kernels(lambda: probabilities(scorer, requests))
    row = timing.compared(baseline, seconds, timing.largest_gap(expected, found, tolerance))
    return row | {"ratio_stock_kernels": baseline / stock, "prompts": len(requests)}
