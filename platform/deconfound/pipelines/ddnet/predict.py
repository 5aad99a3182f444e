"""Applies a saved DDNet to new events, with or without references."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import TYPE_CHECKING, Any

from deconfound import hub, storage
from deconfound.data.events import RELATIONS, Event
from deconfound.data.formats.visualcomet import (
    as_json,
    generation_records,
    parse_events,
    read_events,
)
from deconfound.ddnet.settings import DDNetSettings
from deconfound.errors import InputError
from deconfound.pipelines.ddnet.generation import StoredModel, generate
from deconfound.pipelines.ddnet.plan import (
    DdnetJob,
    DdnetPlan,
    check_positions,
    find_pictures,
    region_source,
)
from deconfound.pipelines.ddnet.regions import usable_events
from deconfound.pipelines.job import changed
from deconfound.pipelines.method import Interface, PredictionRequest, Predictions, column
from deconfound.runtime import gpu
from deconfound.runtime.engine import Engine
from deconfound.runtime.workspace import Workspace

if TYPE_CHECKING:
    from deconfound.ddnet.saved import TrainedModel

USAGE = "usage.json"
"""The file in a model's folder with the job's `regions` and `decoding`, for new events."""
_SPLIT = "new"
_FEW_EVENTS = 100
INTERFACE = Interface(
    [
        column(name, "string", required=name == "event")
        for name in ("event", "place", "img_fn", "metadata_fn")
    ],
    [column(relation, "string", is_list=True) for relation in RELATIONS],
    {"event": "1 holds a map", "place": "at a station"},
)


def prediction_job(job: DdnetJob, request: PredictionRequest) -> tuple[DdnetJob, list[str]]:
    """Returns the job that says where the new events' images are and how to decode."""
    return changed(job, {"data.limit": None} | request.overrides), []


def predict(job: DdnetJob, request: PredictionRequest, engine: Engine) -> Predictions:
    """Writes the text of generations.json for an annotation file."""
    from deconfound.ddnet import saved

    model_folder, data_file = request.model_folder, request.data_file
    if not (events := read_events(data_file, _SPLIT)):
        raise InputError(f"{data_file} has no events. Check that it is the right file.")
    engine = engine.for_small_work(job.extract) if len(events) <= _FEW_EVENTS else engine
    inputs = [event.without_references() for event in events]
    plan = plan_for(job, model_folder, inputs, engine.workspace)
    usable = usable_events(plan, engine, [_SPLIT])[_SPLIT]
    model = StoredModel(model_folder, saved.digest(model_folder))
    written = generate(plan, model, usable.events, usable.regions, engine)
    generations = [generation for own in written for generation in own.generations]
    records = generation_records(generations, usable.events)
    return Predictions(as_json(records).decode(), len(records), usable.notes)


@dataclass(frozen=True)
class LoadedModel:
    """A saved DDNet in this process."""

    folder: str
    trained: TrainedModel

    def generate(
        self, events: Sequence[Mapping[str, Any]], **decoding: Any
    ) -> list[dict[str, list[str]]]:
        """Returns each event's `before`, `intent` and `after` sentences.

        An event has `event`, and may have `place` and the paths `img_fn` and `metadata_fn`.
        `decoding` overrides the keys of that section. Raises InputError for any unusable image.
        """
        from deconfound.ddnet.generation import prompts_for, write_sentences

        usage = json.loads(storage.read_text(storage.join(self.folder, USAGE)))
        records = [
            {key: _from_root(value) if key.endswith("_fn") else value for key, value in own.items()}
            for own in events
        ]
        parsed = [e.without_references() for e in parse_events(records, "the events", _SPLIT)]
        job = DdnetJob.model_validate(
            {
                "method": "ddnet",
                "data": {"root": os.sep, "images": os.sep, "max_missing": 1},
                "regions": usage["regions"],
                "decoding": usage["decoding"] | decoding,
            }
        )
        with tempfile.TemporaryDirectory() as scratch:
            engine = Engine(Workspace.open(scratch))
            plan = plan_for(job, self.folder, parsed, engine.workspace)
            usable = usable_events(plan, engine, [_SPLIT])[_SPLIT]
            if len(usable.events) < len(parsed):
                _, index, _, cause = usable.faults[0]
                raise InputError(f"event {index}: {cause}")
            prompts = prompts_for(self.trained, parsed, usable.regions)
        return [
            {str(relation): sentences for relation, sentences in own.items()}
            for some in batched(prompts, job.decoding.batch_size, strict=False)
            for own in write_sentences(self.trained, some, job.decoding)
        ]


def load_model(folder: str) -> LoadedModel:
    """Loads a saved DDNet on the best device."""
    from deconfound.ddnet import saved

    return LoadedModel(os.path.abspath(folder), saved.load(folder, gpu.device_for(None)))


def predict_frame(model: LoadedModel, frame: Any) -> Any:
    """Returns a pandas row of generated sentences for each row of events."""
    import pandas

    records = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return pandas.DataFrame(model.generate(records), frame.index, list(RELATIONS))


def plan_for(
    job: DdnetJob, folder: str, events: Sequence[Event], workspace: Workspace
) -> DdnetPlan:
    """Returns the plan with which the model in `folder` reads the events of one split."""
    from deconfound.ddnet import saved

    description = saved.describe(folder)
    trained_on, source = description["regions"], None
    has_images = any(event.image for event in events)
    if trained_on and has_images:
        if not job.data.images:
            raise InputError("This model reads images. Set data.images to the events' folder.")
        source = region_source(job, workspace, like=trained_on)
        # Boxes may come from anywhere, but another encoder's features would mean nothing to it.
        if any(
            source.identity.get(key) != trained_on.get(key) for key in ("model", "size", "weights")
        ):
            raise InputError(
                f"This model was trained on region features from {trained_on}, and the job would "
                f"give it {source.identity}. Use the `regions` and data.features of its training."
            )
    else:
        job = job.model_copy(update={"data": job.data.model_copy(update={"images": None})})
    job = job.model_copy(update={"ddnet": DDNetSettings(**description["ddnet"])})
    splits = {events[0].split if events else _SPLIT: list(events)}
    pictures, missing = find_pictures(job, splits, workspace)
    backbone = hub.pin(storage.join(folder, saved.BACKBONE), "the model's backbone")
    check_positions(backbone, job.ddnet.lengths, job.decoding.max_tokens)
    return DdnetPlan(job, splits, pictures, missing, source, backbone, None, {})


def _from_root(path: Any) -> Any:
    return os.path.relpath(path, os.sep) if path and isinstance(path, str | os.PathLike) else path
