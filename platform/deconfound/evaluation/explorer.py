"""The data of a report's question explorer, within a bound on its size."""

import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from deconfound.data.questions import Context, Question
from deconfound.errors import MediaError
from deconfound.evaluation.picks import Picks
from deconfound.evaluation.report import Section, data_address
from deconfound.scoring.prompt import passage, read_material

_MOST_BYTES = 6_000_000
_MOST_PREVIEWS = 100
_FRAMES, _FRAME_SIZE = 3, (200, 150)
_PASSAGE_CHARACTERS = 400
_BYTES_A_QUESTION, _BYTES_AN_ANSWER = 24, 4
"""What JSON adds to the text."""


@dataclass(frozen=True)
class Preview:
    """A context in small: a few frames side by side, as an address, and its text's start."""

    picture: str
    text: str


type Previews = Callable[[Sequence[Context]], list[Preview]]


def preview(context: Context) -> Preview:
    """Decodes a context for the explorer. One that cannot be read has an empty preview."""
    try:
        material = read_material(context, _FRAMES)
    except MediaError:
        return Preview("", "")
    text, picture = passage(material), ""
    if images := [image.copy() for image in material.pictures(False)[1][:_FRAMES]]:
        for image in images:
            image.thumbnail(_FRAME_SIZE if len(images) > 1 else (300, 300))
        strip = Image.new(
            "RGB", (sum(i.width + 4 for i in images), max(i.height for i in images)), "white"
        )
        for number, image in enumerate(images):
            strip.paste(image, (sum(i.width + 4 for i in images[:number]), 0))
        strip.save(buffer := io.BytesIO(), "jpeg", quality=70)
        picture = data_address("jpeg", buffer.getvalue())
    return Preview(picture, text[:_PASSAGE_CHARACTERS] + "…" * (len(text) > _PASSAGE_CHARACTERS))


def explorer_section(
    questions: Sequence[Question],
    answers: Mapping[str, Picks],
    changes: Mapping[str, np.ndarray],
    shortcuts: np.ndarray | None,
    previews: Previews | None = None,
) -> Section:
    """Returns the explorer of labelled questions, or of a random sample if they are too many.

    `answers` are by plain label. `changes` has, by its cause, each question's change in credit.
    """
    kept = _fitting(questions, len(answers))
    nothing = Context()
    # Those whose answers changed are the ones that people open.
    is_changed = np.any([own[kept] != 0 for own in changes.values()] or [kept < 0], 0)
    wanted = dict.fromkeys(
        questions[i].context for i in kept[np.argsort(~is_changed, kind="stable")]
    )
    contexts = [context for context in wanted if context != nothing] if previews else []
    numbers = {context: i for i, context in enumerate(contexts[:_MOST_PREVIEWS])}
    kept = np.array(sorted(kept, key=lambda i: questions[i].context not in numbers))
    shown = [questions[i] for i in kept]
    categories = {name: i for i, name in enumerate(sorted({q.category for q in shown} - {""}))}
    columns = {
        "id": [question.id for question in shown],
        "category": [categories.get(question.category, -1) for question in shown],
        "question": [question.text for question in shown],
        "options": [question.options for question in shown],
        "answer": [question.answer for question in shown],
        "preview": [numbers.get(question.context, -1) for question in shown],
        "shortcut": None if shortcuts is None else (100 * shortcuts[kept]).astype(int).tolist(),
    }
    data = {
        "total": len(questions),
        "categories": list(categories),
        "columns": columns,
        "answers": [
            {"label": label, "letters": Picks(own.draws[:, kept]).letters()}
            for label, own in answers.items()
        ],
        "changes": [
            {"cause": cause, "values": np.sign(own[kept]).astype(int).tolist()}
            for cause, own in changes.items()
        ],
        "previews": list(map(vars, previews(list(numbers)))) if previews and numbers else [],
    }
    text = []
    if shortcuts is not None:
        text.append(
            "The shortcut score is how sure of the right option a model of the text alone is."
        )
    if len(numbers) < len(contexts):
        text.append(f"Of {len(contexts):,} contexts, the first {len(numbers)} here are shown.")
    return Section("Explore the questions", [" ".join(text)] if text else [], explorer=data)


def _fitting(questions: Sequence[Question], answers: int) -> np.ndarray:
    """Returns the positions of as many questions, drawn at random, as the page has room for."""
    kept, size = list[int](), 0
    for i in np.random.default_rng(0).permutation(len(questions)).tolist():
        text = '","'.join((questions[i].id, questions[i].text, *questions[i].options))
        escaped = sum(map(text.count, "<>&'\n"))  # each takes up to six bytes
        size += len(text.encode(errors="replace")) + 5 * escaped
        size += _BYTES_A_QUESTION + _BYTES_AN_ANSWER * answers
        if kept and size > _MOST_BYTES:
            break
        kept.append(i)
    return np.sort(kept)
