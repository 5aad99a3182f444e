"""CREMA's training on its share of the questions: the features, and the work on the workers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from deconfound.data.questions import Context, Question
from deconfound.pipelines.choices.features import StoredFeatures, extract_features
from deconfound.pipelines.choices.plan import ScoringPlan
from deconfound.runtime.engine import Engine
from deconfound.runtime.records import History
from deconfound.runtime.settings import TrainSettings
from deconfound.runtime.workspace import Entry
from deconfound.scoring.crema.scorer import CremaScorer
from deconfound.scoring.inputs import restrict
from deconfound.scoring.settings import Input

if TYPE_CHECKING:
    from deconfound.runtime.worker import Worker


def crema_features(
    plan: ScoringPlan, scorer: CremaScorer, questions: Sequence[Question], engine: Engine
) -> dict[str, StoredFeatures]:
    """Stores each modality's features of these questions' clips."""
    contexts = list(dict.fromkeys(question.context for question in questions))
    stores = {}
    for name, kind in scorer.kinds.items():
        number = scorer.pictures.index(name) if name in scorer.pictures else 0
        own = {context: _clip_of(context, kind.medium, number) for context in contexts}
        stores[name] = extract_features(kind, own, plan.media, plan.job.extract, engine)
    return stores


def _clip_of(context: Context, medium: Input, number: int) -> Context:
    """Returns the sound, or the video, or for `number` from 1 that one of `more_videos` too."""
    more = context.more_videos[number - 1 : number] if number else ()
    return replace(restrict(context, [medium]), more_videos=more)


def train_crema(
    scorer: CremaScorer,
    features: Mapping[str, StoredFeatures],
    parts: tuple[list[Question], list[Question]],
    train: TrainSettings,
    seed: int,
    entry: Entry,
    worker: Worker,
) -> tuple[History, bytes]:
    """Trains modality by modality, and returns the curves and the weights' file."""
    import safetensors.torch

    from deconfound.runtime import loop
    from deconfound.scoring.crema.engine import CremaEngine, CremaTuning

    engine = CremaEngine(scorer.model, scorer.settings, scorer.kinds, str(worker.device), seed)
    task = CremaTuning(engine, {name: own.read for name, own in features.items()}, *parts)
    history = loop.fit(
        task, train, worker, entry, phase="crema", seed=seed, turns=task.model.turns()
    )
    weights = {name: weight.cpu() for name, weight in engine.trained_weights().items()}
    return history, safetensors.torch.save(weights)
