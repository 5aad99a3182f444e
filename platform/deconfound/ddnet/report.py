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
from deconfound.evaluation.glossary import ROWS, in_plain_words
from deconfound.evaluation.report import Example, Figure, Section
from deconfound.evaluation.table import Rows, cells, shown

_LEGEND = (
    "BLEU-2, METEOR and CIDEr measure how much of the references' wording the sentences have. "
    "Acc@50 is how often the model picks an event's references out of 50 sentences. Brackets hold "
    "95% intervals from resampling images."
)
_EXAMPLES, _SHOWN_CONFOUNDERS = 6, 20
_ROUTE_COLUMNS = {
    "reference": "Best predicts the reference\n% of training sentences",
    "reference_unseen": "The same on unseen events\n%",
    "train": "Used in training\n%",
    "val": "Used in validation\n%",
}


def results_section(rows: Rows, name: str) -> Section:
    """Shows each row's metrics, with the row `ddnet` as `name`."""
    header, *lines = in_plain_words(cells(rows))
    lines[-1][0] = name
    return Section("Results", [_LEGEND], [header, *lines], stressed=name)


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
    row = rows[-1]
    table = [["Confounder", "Input", "Events"]]
    table[0] += [f"{ROWS[own]}: gap\n0 to 100, lower is better" for own in rows]
    table[0] += [f"{ROWS[own]}: lean\nabove 0 follows training" for own in rows]
    table[0] += [f"Word that {ROWS[row]} overuses\n% of its sentences, and of references"]
    for one in sorted(audited, key=lambda one: -one.gap(row)):
        table.append([one.confounder, one.modality, str(one.events)])
        table[-1] += [f"{100 * one.gap(own):.1f}" for own in rows]
        table[-1] += [f"{100 * one.lean(own):+.1f}" for own in rows]
        word, written, wanted = one.overused(row)
        table[-1] += [f"{word}: {written:.0%}, {wanted:.0%}" if written > wanted else "none"]
    worst = max(audited, key=lambda one: one.gap(row))
    caption = (
        f'The words that differ most when the {worst.modality} has "{worst.confounder}". A bar '
        "that follows training and misses its mark repeats a co-occurrence."
    )
    text = (
        "For the events that have a frequent object or noun, the gap is how far the generations' "
        "words are from the references'. The lean is how much nearer they are to training's. With "
        "few events the references are a rough sample, so compare rows more than each with 0."
    )
    figure = Figure(caption, worst.plot(), "Bars of how many sentences have each word")
    return [Section("Where the wording goes wrong", [text], table, [figure])]


def dictionaries_section(names: Mapping[str, Sequence[str]]) -> list[Section]:
    """Shows each dictionary's most frequent entries."""
    lines = [
        [name, str(len(own)), ", ".join(own[:_SHOWN_CONFOUNDERS])] for name, own in names.items()
    ]
    text = (
        "A dictionary holds one input's most frequent objects or nouns, the confounders, which "
        "DDNet adjusts for. The folder `confounders` has each one whole."
    )
    table = [["Input", "Confounders", "The most frequent"], *lines]
    return [Section("Dictionaries", [text], table)] if lines else []


def relations_section(rows: Rows) -> list[Section]:
    """Shows the metrics of each relation."""
    tables = {relation: cells(rows, relation) for relation in RELATIONS}
    tables = {relation: table for relation, table in tables.items() if len(table[0]) > 1}
    if not tables:
        return []
    header = max((table[0] for table in tables.values()), key=len)
    lines = [
        [f"{ROWS[line[0]]}, {relation}", *line[1:]]
        for relation, table in tables.items()
        for line in table[1:]
    ]
    return [Section("By relation", table=in_plain_words([header, *lines]), is_folded=True)]


def routes_section(metrics: Mapping[str, float]) -> list[Section]:
    """Shows each dictionary's share of the routes."""
    modalities = [name for name in MODALITIES if f"confounders/{name}" in metrics]
    if not modalities:
        return []
    columns = [name for name in _ROUTE_COLUMNS if f"routes/{name}/{modalities[0]}" in metrics]
    table = [["Dictionary", *(_ROUTE_COLUMNS[name] for name in columns)]]
    for modality in modalities:
        shares = [shown("share", metrics[f"routes/{name}/{modality}"]) for name in columns]
        table.append([modality, *shares])
    text = [
        "A sentence's route is the dictionary that it is debiased with. The paper picks the input "
        "that alone best predicts the reference sentence."
    ]
    if "router/accuracy" in metrics:
        text.append(
            f"From the inputs alone, the router agrees with that on "
            f"{metrics['router/accuracy']:.0%} of sentences that it was not fitted on. Always "
            f"choosing the commonest route would agree on {metrics['router/majority']:.0%}."
        )
    return [Section("Which dictionary each sentence gets", text, table, is_folded=True)]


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
        table = [["Relation", "Route", *map(ROWS.__getitem__, written), "References"]]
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
