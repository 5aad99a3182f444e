"""A DDNet job, and its plan: the data read and the models pinned before any work."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import PurePosixPath
from typing import Any, Literal, Self, override

from pydantic import model_validator

from deconfound import hub, storage
from deconfound.data import faults
from deconfound.data.events import Event
from deconfound.data.formats.visualcomet import VisualCometSettings, read_events, read_splits
from deconfound.data.media.boxes import PERSON
from deconfound.data.splits import set_aside
from deconfound.ddnet.pictures import Picture
from deconfound.ddnet.routing import dictionaries_for
from deconfound.ddnet.settings import (
    FASTER_RCNN,
    MODALITIES,
    BiasSettings,
    DDNetSettings,
    DecodingSettings,
    EvaluateSettings,
    KmbartSettings,
    LengthSettings,
    Modality,
    RegionSettings,
)
from deconfound.errors import InputError
from deconfound.memory import remembered
from deconfound.pipelines.job import Job
from deconfound.pipelines.method import DATA_KEY
from deconfound.runtime.model_checks import check_weights, checked
from deconfound.runtime.workspace import Workspace

# The paper's. Its 256 sentences to a batch are about 24 of VisualCOMET's events.
_TRAINING_DEFAULTS = {"epochs": 30, "batch_size": 24, "learning_rate": 5e-5}
PRETRAIN = "pretrain"
"""The split of `kmbart.captions`."""


class DdnetJob(Job):
    """A job file with `method: ddnet`."""

    method: Literal["ddnet"]
    data: VisualCometSettings
    regions: RegionSettings = RegionSettings()
    bias: BiasSettings = BiasSettings()
    ddnet: DDNetSettings = DDNetSettings()
    decoding: DecodingSettings = DecodingSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    kmbart: KmbartSettings | None = None
    """Pretrain as KM-BART does. `{}` takes the defaults."""

    @property
    @override
    def subject(self) -> str:
        return self.ddnet.backbone

    @property
    @override
    def source(self) -> str:
        return f"events in {posixpath.basename(self.data.root)}"

    @override
    def ignores(self, key: str) -> bool:
        return key in ("ddnet.confounders", "ddnet.text_encoder") and self.ddnet.routing == "none"

    @model_validator(mode="after")
    def _one_source_of_boxes(self) -> Self:
        if self.data.features and self.regions.detector:
            raise ValueError(
                "data.features holds features of VCR's own boxes; remove it or regions.detector"
            )
        return self


@dataclass(frozen=True)
class RegionSource:
    """What turns the job's images into features."""

    resnet: hub.Pinned | None
    detector: hub.Pinned | None
    identity: dict[str, Any]


@dataclass(frozen=True)
class DdnetPlan:
    """A DDNet job with its events read and its models pinned."""

    job: DdnetJob
    splits: dict[str, list[Event]]
    pictures: dict[str, Picture]
    """By `Event.image`, for the images whose files are all there."""
    missing: dict[str, str]
    """The error of each other image."""
    source: RegionSource | None
    """None for a job without images."""
    backbone: hub.Pinned
    text_encoder: hub.Pinned | None
    provenance: dict[str, str]
    commonsense: hub.Pinned | None = None
    """What writes KM-BART's sentences."""

    def input_key(self, event: Event) -> str:
        """Stands for all that a model sees of the event, given the source of regions."""
        picture = self.pictures.get(event.image)
        return storage.digest(event.text, event.place, event.image, picture and picture.key)


def prepare(job: DdnetJob, workspace: Workspace, training: bool = True) -> DdnetPlan:
    """Does all that `run`, or without `training` `extract`, does before any work.

    Raises InputError.
    """
    job = job.model_copy(update={"train": job.train.with_defaults(**_TRAINING_DEFAULTS)})
    splits, pictures, missing, fingerprint, data_key = _read(job, workspace)
    if training:
        cut_holdout(job, [event for event in splits["train"] if event.image not in missing])
    used = dictionaries_for(job.ddnet.routing, modalities_of(job, splits["train"]))

    source = region_source(job, workspace) if job.data.images else None
    backbone = hub.pin(job.ddnet.backbone, "ddnet.backbone")
    check_positions(backbone, job.ddnet.lengths, job.decoding.max_tokens)
    text_encoder = None
    if training and set(used) - {"image"}:
        text_encoder = hub.pin(job.ddnet.text_encoder, "ddnet.text_encoder")
    if training:
        _check_models(backbone, text_encoder, workspace)
    commonsense = _pin_kmbart(job, backbone) if training else None
    pinned = {
        "commonsense": commonsense,
        "backbone": backbone,
        "text_encoder": text_encoder,
        "regions": source and source.resnet,
        "detector": source and source.detector,
    }
    provenance = {f"revision.{name}": model.revision for name, model in pinned.items() if model}
    provenance |= {"fingerprint": fingerprint, DATA_KEY: data_key}
    return DdnetPlan(
        job, splits, pictures, missing, source, backbone, text_encoder, provenance, commonsense
    )


def _pin_kmbart(job: DdnetJob, backbone: hub.Pinned) -> hub.Pinned | None:
    """Checks that the models suit pretraining, and returns the one that writes its sentences."""
    if job.kmbart is None:
        return None
    writer = job.kmbart.generator and hub.pin(job.kmbart.generator, "kmbart.generator")
    for key, model in (("ddnet.backbone", backbone), ("kmbart.generator", writer)):
        if model and not model.config.get("is_encoder_decoder"):
            raise InputError(
                f"{key}: KM-BART needs an encoder-decoder model, which {model.name} is not. Use "
                "one such as facebook/bart-base."
            )
    return writer or None


def reads_tags(job: DdnetJob, box_names: Iterable[Sequence[str]]) -> bool:
    """Says whether numbers are person tags, given the classes of each training image's boxes."""
    if job.ddnet.tags is None:
        return any(PERSON in names for names in box_names)
    return job.ddnet.tags


def _captions(job: DdnetJob) -> str | None:
    return job.kmbart.captions if job.kmbart else None


@remembered(by=lambda job, workspace: (job.data, bool(job.regions.detector), _captions(job)))
def _read(
    job: DdnetJob, workspace: Workspace
) -> tuple[dict[str, list[Event]], dict[str, Picture], dict[str, str], str, str]:
    """Returns the splits, the images found and missing, the fingerprint, and the data's own key."""
    splits = read_splits(job.data)
    if file := _captions(job):
        splits[PRETRAIN] = read_events(file, PRETRAIN)[: job.data.limit]
    pictures, missing = find_pictures(job, splits, workspace)
    events = [(e.id, e.text, e.place, e.image, e.sentences()) for e in chain(*splits.values())]
    fingerprint = storage.digest(events, {image: own.key for image, own in pictures.items()})
    digests = workspace.digests(picture.source for picture in pictures.values())
    contents = {image: digests[picture.source] for image, picture in pictures.items()}
    data_key = storage.digest(events, contents)
    return with_originals(splits, contents), pictures, missing, fingerprint, data_key


def with_originals(
    splits: Mapping[str, Sequence[Event]], contents: Mapping[str, str]
) -> dict[str, list[Event]]:
    """Marks copies, links and other spellings of one image, so that their events stay together."""
    first: dict[str, str] = {}
    originals = {"": ""}
    for events in splits.values():
        for image in sorted({event.image for event in events} - originals.keys()):
            key = contents.get(image) or posixpath.normpath(image)
            originals[image] = first.setdefault(key, image)
    return {
        split: [
            e if (name := originals[e.image]) == e.image else replace(e, original=name)
            for e in events
        ]
        for split, events in splits.items()
    }


def _check_models(
    backbone: hub.Pinned, text_encoder: hub.Pinned | None, workspace: Workspace
) -> None:
    """Checks the models that are folders. One on the Hub is checked as it loads."""

    def examine_backbone() -> object:
        from deconfound.ddnet.backbone import load_backbone, load_vocabulary

        return load_backbone(backbone, "meta"), load_vocabulary(backbone, tagged=False)

    def examine_encoder(encoder: hub.Pinned) -> object:
        from deconfound.ddnet.word_features import load_word_encoder

        return load_word_encoder(encoder, "meta")

    if backbone.is_folder:
        checked(workspace, backbone, "backbone", examine_backbone)
    if text_encoder and text_encoder.is_folder:
        checked(workspace, text_encoder, "words", partial(examine_encoder, text_encoder))


def modalities_of(job: DdnetJob, events: Sequence[Event]) -> list[Modality]:
    """Returns the modalities that the job reads and some event has."""
    has = {
        "image": bool(job.data.images) and any(event.image for event in events),
        "event": True,
        "place": bool(job.ddnet.lengths.place) and any(event.place for event in events),
    }
    return [modality for modality in MODALITIES if has[modality]]


def cut_holdout(job: DdnetJob, events: Sequence[Event]) -> tuple[list[Event], list[Event]]:
    """Returns the events to train on and the holdout, of those that have a sentence."""
    events = [event for event in events if event.sentences()]
    groups = [event.group for event in events]
    held = set_aside(groups, job.train.holdout, job.data.split_seed, "holdout")
    return (
        [event for event, is_held in zip(events, held, strict=True) if not is_held],
        [event for event, is_held in zip(events, held, strict=True) if is_held],
    )


def check_positions(backbone: hub.Pinned, lengths: LengthSettings, generated: int) -> None:
    """Raises InputError if the longest context and sentence exceed the backbone's positions."""
    available = backbone.config.get("n_positions") or backbone.config.get("max_position_embeddings")
    needed = lengths.longest_context + max(lengths.sentence, generated) + 2
    if available and needed > available:
        raise InputError(
            f"{backbone.name} has {available} positions, and the longest event would need "
            f"{needed}. Lower ddnet.lengths or decoding.max_tokens."
        )


def check_split(job: DdnetJob, events: Sequence[Event], errors: Mapping[str, str]) -> None:
    """Raises InputError if too many of one split's events have an image with an error."""
    if events:
        own = [errors.get(event.image, "") for event in events]
        faults.check_limit(own, len(own), job.data.max_missing, f"{events[0].split} events")


def find_pictures(
    job: DdnetJob, splits: Mapping[str, Sequence[Event]], workspace: Workspace
) -> tuple[dict[str, Picture], dict[str, str]]:
    """Returns the files of each image that has them all, and the error of each other one."""
    files: dict[str, tuple[str, str, str]] = {}
    for event in chain.from_iterable(splits.values()):
        if job.data.images and event.image:
            own = _files_of(job, event)
            if files.setdefault(event.image, own) != own:
                raise InputError(
                    f"{event.split} event {event.index}: {event.image} has "
                    "another `metadata_fn` in an earlier event. Give an image one metadata file."
                )
    digests = workspace.digests(file for own in files.values() for file in own if file)
    pictures, missing = {}, {}
    for image, own in files.items():
        if absent := [file for file in own if file and file not in digests]:
            hint = " (regions.detector finds boxes without it)" if absent[0] == own[1] else ""
            missing[image] = f"{absent[0]}: no such file{'' if job.data.features else hint}"
        else:
            pictures[image] = Picture(storage.digest([digests.get(file) for file in own]), *own)
    for events in splits.values():
        check_split(job, events, missing)
    return pictures, missing


def _files_of(job: DdnetJob, event: Event) -> tuple[str, str, str]:
    """Returns the image, metadata and features that the job reads for this event."""
    assert job.data.images
    for path in (event.image, event.metadata):
        if "://" in path or path.startswith("/") or ".." in PurePosixPath(path).parts:
            raise InputError(
                f"{event.split} event {event.index}: {path} is not inside "
                "data.images. Give it relative to that folder."
            )
    metadata = "" if job.regions.detector else storage.join(job.data.images, event.metadata)
    if job.data.features:
        return (
            "",
            metadata,
            storage.join(job.data.features, f"{PurePosixPath(event.image).stem}.pkl"),
        )
    return storage.join(job.data.images, event.image), metadata, ""


def region_source(
    job: DdnetJob, workspace: Workspace, like: Mapping[str, Any] | None = None
) -> RegionSource:
    """Pins what computes the regions.

    With `like`, an earlier source's identity, models are pinned to the revisions in it.
    """

    def pin(name: str, setting: str) -> hub.Pinned:
        earlier, _, revision = (like or {}).get(setting, "").partition("@")
        return hub.pin(name, f"regions.{setting}", revision if earlier == name else None)

    if job.data.features:
        return RegionSource(None, None, {"model": "imported"})
    settings, resnet, detector = job.regions, None, None
    identity: dict[str, Any] = {"model": settings.model, "size": settings.size}
    if settings.model != FASTER_RCNN:
        resnet = pin(settings.model, "model")
        if resnet.config.get("model_type") != "resnet":
            raise InputError(
                f"regions.model: {settings.model} is not a ResNet in transformers. Use "
                f"microsoft/resnet-50 or {FASTER_RCNN}."
            )
        identity["model"] = resnet.identity
    elif settings.weights:
        if not (found := workspace.digests([settings.weights])):
            raise InputError(f"regions.weights: {settings.weights}: no such file. Check the path.")
        identity["weights"] = found[settings.weights]
    if settings.detector:
        detector = pin(settings.detector, "detector")
        identity |= {"detector": detector.identity, "threshold": settings.threshold}
    check_weights(workspace, resnet, "ResNetModel", "regions.model")
    check_weights(workspace, detector, "AutoModelForObjectDetection", "regions.detector")
    return RegionSource(resnet, detector, identity)
