"""VisualCOMET's annotation files, and the files of generations that its scripts score."""

import json
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import Field, TypeAdapter, ValidationError, model_validator

from deconfound import storage
from deconfound.data.events import RELATIONS, BoxLabels, Event, Relation
from deconfound.data.faults import DEFAULT_LIMIT
from deconfound.errors import InputError
from deconfound.settings import Location, Settings

SPLITS = ("train", "val", "test")
_BOX_LABELS = TypeAdapter(BoxLabels)


class VisualCometSettings(Settings):
    """Where the events and their images are."""

    format: Literal["visualcomet"] = "visualcomet"
    root: Location
    """The folder of train_annots.json, val_annots.json and, if there is one, test_annots.json."""
    images: Location | None = None
    """VCR's vcr1images folder, or your own pictures. Without it the models read text alone."""
    features: Location | None = None
    """VisualCOMET's published feature pickles, used in place of computing features."""
    limit: int | None = Field(None, ge=1)
    """Use only the first events of each split."""
    evaluation_limit: int | None = Field(None, ge=1)
    """Use only the first events of the validation and test splits."""
    split_seed: int = Field(0, ge=0)
    """Seeds the holdout and Acc@50's candidates, so that runs with other seeds share them."""
    max_missing: float = Field(DEFAULT_LIMIT, ge=0, le=1)
    """The job stops if a larger share of a split's events is left out or has to be mended."""

    @model_validator(mode="after")
    def _features_need_metadata(self) -> Self:
        if self.features and not self.images:
            raise ValueError("`features` needs `images` too, for the boxes in VCR's metadata files")
        return self

    def file(self, split: str) -> str:
        """Returns the location of a split's annotation file."""
        return storage.join(self.root, f"{split}_annots.json")


@dataclass(frozen=True, slots=True)
class Generation:
    """What a model wrote for one event and relation."""

    event: int
    relation: Relation
    sentences: tuple[str, ...]


def read_splits(settings: VisualCometSettings) -> dict[str, list[Event]]:
    """Returns each split's events. The test split is empty where it has no file."""
    for key in ("root", "images", "features"):
        if (folder := getattr(settings, key)) and not storage.is_folder(folder):
            raise InputError(f"data.{key}: {folder} is not a folder. Check the path.")
    splits: dict[str, list[Event]] = {}
    for split in SPLITS:
        file = settings.file(split)
        events = read_events(file, split) if split != "test" or storage.is_file(file) else []
        if split != "test" and not events:
            raise InputError(f"{file} has no events. Add some, or check data.root.")
        events = events[: settings.limit]
        splits[split] = events if split == "train" else events[: settings.evaluation_limit]
    if not any(event.sentences() for event in splits["train"]):
        raise InputError(
            f"{settings.file('train')} has no sentences to learn from. Give its events "
            "`before`, `intent` or `after` lists."
        )
    if settings.images and not any(event.image for event in splits["train"]):
        raise InputError(
            f"data.images is set, but no event of {settings.file('train')} has an `img_fn`. "
            "Add it, or leave data.images out."
        )
    return splits


def read_events(location: str, split: str) -> list[Event]:
    """Reads an annotation file. Raises InputError."""
    return parse_events(_read_records(location), location, split)


def parse_events(records: Sequence[dict[str, Any]], location: str, split: str) -> list[Event]:
    """Makes events of annotation records. Errors name `location` as their source."""
    events = []
    for index, record in enumerate(records):
        where = f"{location}, event {index}"
        if not (text := _text(record, "event", where)):
            raise InputError(f"{where}: `event` is missing or empty. Describe what happens.")
        image = _path(record, "img_fn", where)
        metadata = _path(record, "metadata_fn", where)
        if image and not metadata:
            metadata = f"{image.rpartition('.')[0] or image}.json"
        before, intent, after = (
            tuple(filter(None, map(_one_line, _sentences(record, relation, where))))
            for relation in RELATIONS
        )
        place = _text(record, "place", where)
        events.append(Event(split, index, text, place, image, metadata, before, intent, after))
    return events


def read_generations(location: str, events: Sequence[Event]) -> list[Generation]:
    """Reads a file of generations, whose `event_idx` counts into `events`. Raises InputError."""
    generations = []
    for position, record in enumerate(_read_records(location)):
        where = f"{location}, entry {position}"
        index, relation = record.get("event_idx"), record.get("inference_relation")
        if type(index) is not int or not 0 <= index < len(events):
            raise InputError(
                f"{where}: `event_idx` is {index!r}, and must be from 0 to {len(events) - 1}. "
                "Check that these are the references that it was generated for."
            )
        if difference := _differing(record, events[index], where):
            raise InputError(
                f"{where} was written for {difference[0]!r}, and event {index} of the references "
                f"is {difference[1]!r}. Give the references that it was generated for."
            )
        if relation not in RELATIONS:
            raise InputError(
                f"{where}: `inference_relation` is {relation!r}. Use before, intent or after."
            )
        if not (written := _sentences(record, "generations", where)):
            raise InputError(f'{where}: no `generations`. For an empty output write [""].')
        # VisualCOMET's own models write person 2 as <|det2|>.
        sentences = (text.replace("<|det", "").replace("|>", "") for text in written)
        generations.append(Generation(index, relation, tuple(sentences)))
    return generations


def _differing(record: dict[str, Any], event: Event, where: str) -> tuple[str, str] | None:
    """Returns the inputs that a generation repeats and the event's, if they are not the same."""

    def letters(text: str) -> str:
        """Scripts change case and spacing, and write people in their own ways."""
        return re.sub(r"<\|\w*\|>|[\W\d_]", "", text.casefold())

    image, text = _path(record, "img_fn", where), _text(record, "event", where)
    if image and event.image and posixpath.basename(image) != posixpath.basename(event.image):
        return image, event.image
    return (text, event.text) if text and letters(text) != letters(event.text) else None


def read_box_labels(location: str) -> dict[int, BoxLabels]:
    """Returns by index each record's `attributes` and `relations`. Raises InputError."""
    labels = {}
    for index, record in enumerate(_read_records(location)):
        given = {key: record.get(key) or () for key in ("attributes", "relations")}
        try:
            labels[index] = _BOX_LABELS.validate_python(given)
        except ValidationError:
            raise InputError(
                f'{location}, event {index}: give `attributes` as [[3, "red"]] and `relations` as '
                '[[1, 3, "holds"]], with boxes numbered from 1.'
            ) from None
    return labels


def generation_records(
    generations: Sequence[Generation], events: Sequence[Event]
) -> list[dict[str, Any]]:
    """Returns the entries of generations.json. They repeat the inputs, as VisualCOMET's own do."""
    by_index = {event.index: event for event in events}
    return [
        {
            "img_fn": by_index[generation.event].image,
            "event": by_index[generation.event].text,
            "place": by_index[generation.event].place,
            "event_idx": generation.event,
            "inference_relation": generation.relation,
            "generations": list(generation.sentences),
        }
        for generation in generations
    ]


def annotation_records(events: Sequence[Event]) -> list[dict[str, Any]]:
    """Returns events as the records of an annotation file."""
    return [
        {"img_fn": event.image, "event": event.text, "place": event.place}
        | {relation: event.references(relation) for relation in RELATIONS}
        for event in events
    ]


def as_json(records: Sequence[dict[str, Any]]) -> bytes:
    """Writes records as a JSON list, one to a line."""
    return ("[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n").encode()


def _read_records(location: str) -> list[dict[str, Any]]:
    try:
        records = json.loads(storage.read_text(location))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{location}, line {error.lineno}: not JSON ({error.msg}). It must be one JSON list."
        ) from None
    except ValueError, RecursionError:
        raise InputError(f"{location}: too deeply nested, or a number is too long.") from None
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise InputError(f"{location}: must be a JSON list of objects, as VisualCOMET's files are.")
    known = {"event", "place", "img_fn", "metadata_fn", *RELATIONS}
    for key in {key for record in records for key in record} - known:
        # An optional field under another spelling would otherwise be dropped without a word.
        if (meant := key.strip().lower()) in known:
            raise InputError(f"{location}: has a field {key!r}. Rename it to `{meant}`.")
    return records


def _one_line(text: str) -> str:
    # JSON can spell half of a surrogate pair, which no tokenizer accepts.
    return " ".join(text.encode(errors="replace").decode().split())


def _text(record: dict[str, Any], key: str, where: str) -> str:
    return _one_line(_string(record, key, where))


def _path(record: dict[str, Any], key: str, where: str) -> str:
    return _string(record, key, where).strip().replace("\\", "/")


def _string(record: dict[str, Any], key: str, where: str) -> str:
    value = record.get(key)
    if value is not None and not isinstance(value, str):
        raise InputError(f"{where}: `{key}` is {value!r}, and must be text.")
    return value or ""


def _sentences(record: dict[str, Any], key: str, where: str) -> list[str]:
    value = record.get(key)
    if value is None:
        return []
    if not isinstance(value, list) or not all(isinstance(text, str) for text in value):
        raise InputError(f'{where}: `{key}` must be a list of sentences, such as ["sit down"].')
    return value
