"""What a DDNet run says about itself: its notes, audit and examples."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from deconfound.data.events import RELATIONS, Event
from deconfound.data.media.image import read_image
from deconfound.ddnet.pictures import Picture
from deconfound.ddnet.requests import EventOutput
from deconfound.ddnet.settings import MODALITIES
from deconfound.errors import MediaError
from deconfound.evaluation.captions_audit import CoOccurrence
from deconfound.evaluation.report import Example, Figure, Section
from deconfound.evaluation.table import Rows, cells, shown

LEGEND = [
    "All are shown times 100, and higher is better. bleu2, meteor and cider are COCO caption's, "
    "with each generated sentence as one hypothesis. unique is the share of different sentences, "
    "and novel the share that are not in the training split. acc50 is the share of an event's "
    "references that the model's perplexity ranks first among 50 sentences. n/a is not computed, "
    "for the reason in the notes. Intervals are 95%, from resampling images. nll, where shown, is "
    "the references' negative log-likelihood a token, as it is; lower is better.",
]
_EXAMPLES = 6
_ROUTE_COLUMNS = {
    "reference": "equation 3, all of training",
    "reference_unseen": "equation 3, events unseen by the bias models",
    "train": "used in training",
    "val": "used in validation",
}


def overlap_notes(splits: Mapping[str, Sequence[Event]]) -> list[str]:
    """Counts the validation and test events that share an image or text with training."""
    trained_on = {event.group for event in splits["train"]}
    return [
        f"{shared} {split} events have a training event's image or, having none, its text."
        for split in ("val", "test")
        if (shared := sum(event.group in trained_on for event in splits[split]))
    ]


def audit_section(audited: Sequence[CoOccurrence], rows: Sequence[str]) -> list[Section]:
    """Shows how far generations follow training's co-occurrences, if any were audited."""
    if not audited:
        return []
    table = [["confounder", "modality", "events", *(f"lean of {row}" for row in rows)]]
    table += [
        [
            one.confounder,
            one.modality,
            str(one.events),
            *(f"{100 * one.lean(r):+.1f}" for r in rows),
        ]
        for one in audited
    ]
    worst = max(audited, key=lambda one: one.lean(rows[0]))
    caption = (
        f'How sentences begin when the {worst.modality} has "{worst.confounder}", the confounder '
        f"with the largest lean in the row {rows[0]}. Bars that follow training and miss the line "
        "repeat a co-occurrence."
    )
    text = (
        "For the events in which a frequent confounder appears, lean is how much nearer the "
        "generations' first two words are to the training split's than to the references', in "
        "total variation distance times 100. Above 0 they follow training. With few events the "
        "references are a rough sample, so compare rows with each other more than with 0."
    )
    return [Section("Co-occurrence audit", [text], table, [Figure(caption, worst.plot())])]


def relations_section(rows: Rows) -> list[Section]:
    """Shows the metrics of each relation."""
    tables = {relation: cells(rows, relation) for relation in RELATIONS}
    tables = {relation: table for relation, table in tables.items() if len(table[0]) > 1}
    if not tables:
        return []
    header = max((table[0] for table in tables.values()), key=len)
    lines = [
        [f"{line[0]}, {relation}", *line[1:]]
        for relation, table in tables.items()
        for line in table[1:]
    ]
    return [Section("By relation", table=[header, *lines])]


def routes_section(metrics: Mapping[str, float]) -> list[Section]:
    """Shows each dictionary's size and share of the routes."""
    modalities = [name for name in MODALITIES if f"confounders/{name}" in metrics]
    if not modalities:
        return []
    columns = [name for name in _ROUTE_COLUMNS if f"routes/{name}/{modalities[0]}" in metrics]
    table = [["dictionary", "confounders", *(_ROUTE_COLUMNS[name] for name in columns)]]
    for modality in modalities:
        shares = [shown("share", metrics[f"routes/{name}/{modality}"]) for name in columns]
        table.append([modality, str(metrics[f"confounders/{modality}"]), *shares])
    text = [
        "A dictionary holds one input's most frequent objects or nouns, the confounders. A "
        "sentence's route is the dictionary that it is debiased with, and the table gives each "
        "one's share, in percent. The paper's equation 3 picks the input that alone best predicts "
        "the reference sentence."
    ]
    if "router/accuracy" in metrics:
        text.append(
            f"From the inputs alone, the router agrees with equation 3 on "
            f"{metrics['router/accuracy']:.0%} of sentences that it was not fitted on. Always "
            f"choosing the commonest route would agree on {metrics['router/majority']:.0%}."
        )
    return [Section("Routes", text, table)]


def examples_section(
    pictures: Mapping[str, Picture],
    events: Sequence[Event],
    written: Mapping[str, Sequence[EventOutput]],
) -> list[Section]:
    """Shows events that are evenly spaced through the split, and not chosen for how they
    came out.
    """
    examples = []
    for index in np.linspace(0, len(events) - 1, min(_EXAMPLES, len(events)), dtype=int):
        event, image = events[index], None
        if (picture := pictures.get(event.image)) and picture.image:
            with suppress(MediaError):
                image = read_image(picture.image)
        routes = written["ddnet"][index].routes.reshape(len(RELATIONS), -1)
        table = [["relation", "route", *written, "references"]]
        for number, (relation, route) in enumerate(zip(RELATIONS, routes, strict=True)):
            sentences = [own[index].generations[number].sentences for own in written.values()]
            joined = map("; ".join, [*sentences, event.references(relation)])
            table.append([relation, _route_name(route), *joined])
        examples.append(Example(event.text, table, image, event.place))
    return [Section("Examples", examples=examples)] if examples else []


def _route_name(route: np.ndarray) -> str:
    parts = [
        modality if weight == 1 else f"{modality} {weight:.0%}"
        for modality, weight in zip(MODALITIES, route, strict=True)
        if weight
    ]
    return ", ".join(parts) or "none"
