"""A few of a DDNet job's events, for `doctor` to take through every stage."""

from dataclasses import replace
from itertools import islice

from deconfound.data.events import Event
from deconfound.pipelines.ddnet.plan import PRETRAIN, DdnetPlan
from deconfound.pipelines.job import changed
from deconfound.pipelines.method import Sample
from deconfound.storage import digest

_ANSWERED, _EPOCHS, _FEWEST_TRAINED = 4, 2, 24


def sample_of(plan: DdnetPlan, trains: bool) -> Sample:
    """Takes a batch and a holdout to train on, for two epochs, and a few events to answer."""
    job = plan.job
    assert job.train.batch_size and job.train.epochs

    def some(events: list[Event], count: int) -> list[Event]:
        shuffled = sorted(events, key=lambda event: digest(event.id))
        return list(islice((e for e in shuffled if e.image not in plan.missing), count))

    trained = max(_FEWEST_TRAINED, round(job.train.batch_size / (1 - job.train.holdout)))
    splits = {
        split: some(events, _ANSWERED if split in ("val", "test") else trained)
        for split, events in plan.splits.items()
    }
    images = {event.image for events in splits.values() for event in events}
    pictures = {image: own for image, own in plan.pictures.items() if image in images}
    epochs = {"train.epochs": job.train.epochs, "bias.epochs": job.bias.epochs}
    epochs |= {"kmbart.epochs": job.kmbart.epochs} if job.kmbart else {}
    shorter = {key: min(count, _EPOCHS) for key, count in epochs.items()}
    small = changed(job, shorter | {"data.max_missing": 1.0})
    sizes, sampled = ({s: len(own[s]) for s in splits} for own in (plan.splits, splits))
    pictures_scale = len(plan.pictures) / max(1, len(pictures))

    def scale(title: str) -> float:
        if title.endswith("region features"):
            return pictures_scale
        if title == "Generating":
            return (sizes["val"] + sizes["test"]) / (sampled["val"] + sampled["test"])
        if title.startswith("Ranking"):
            most = job.evaluate.ranked_events or sizes["val"]
            return min(most, sizes["val"]) / min(most, sampled["val"])
        if title == "Scoring the references":
            return sizes["val"] / sampled["val"]
        captions = PRETRAIN if PRETRAIN in sizes else "train"
        if title.endswith("sentences"):
            return sizes[captions] / sampled[captions]
        split, key = "train", "bias.epochs" if "bias" in title else "train.epochs"
        if title.endswith("pretraining"):
            split, key = captions, "kmbart.epochs"
        return sizes[split] / sampled[split] * epochs[key] / shorter[key]

    seeing = [plan.source.resnet, plan.source.detector] if plan.source else []
    models = list(filter(None, (plan.backbone, plan.text_encoder, plan.commonsense, *seeing)))
    few = replace(plan, job=small, splits=splits, pictures=pictures, missing={})
    return Sample(few, trains, sum(sampled.values()), models, scale)
