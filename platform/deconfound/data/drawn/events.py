"""Drawn events in VisualCOMET's layout, with a spurious cue planted in each modality.

Every sentence has three parts, each caused by one modality: the verb by the event's activity, the
object by what the person holds in the picture, and the ending by the room. Each event also has one
cue, which causes nothing: a wall colour, a garment or an ornament. In the training split a cue
nearly always comes with the same activity, object and room, so it gives the whole sentence away.
In the other splits it comes with any.
"""

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image, ImageDraw

_WIDTH, _HEIGHT = 192, 128

_VERBS = {
    "scrubbing": {"before": "drop", "intent": "clean", "after": "dry"},
    "wrapping": {"before": "buy", "intent": "gift", "after": "deliver"},
    "mending": {"before": "break", "intent": "fix", "after": "test"},
    "hiding": {"before": "steal", "intent": "keep", "after": "return"},
}
_PROPS = {"ball": "red", "book": "blue", "kite": "yellow", "bottle": "green"}
_ROOMS = {"kitchen": "stove", "garden": "fence", "library": "shelf", "station": "train"}
_OPENINGS = {
    "before": ("", "decide to "),
    "intent": ("", "try to "),
    "after": ("", "go and "),
}
_CUES = {
    "image": ("pink", "skyblue", "orange", "purple", "black", "teal"),
    "event": ("hat", "scarf", "coat", "watch", "tie", "belt"),
    "place": ("clock", "lamp", "statue", "flag", "poster", "mirror"),
}
_OTHER_WORDS = {
    "scrubbing": "washing rinsing wiping polishing dusting soaking mopping brushing sponging",
    "wrapping": "boxing packing tying taping bundling labelling sealing covering folding",
    "mending": "gluing patching sewing welding restoring repairing nailing soldering darning",
    "hiding": "burying stashing concealing masking smuggling stowing shielding locking veiling",
    "kitchen": "galley pantry canteen bakery diner scullery cafe bistro cookhouse",
    "garden": "yard orchard park meadow nursery allotment lawn grove greenhouse",
    "library": "archive study bookshop school college museum office classroom gallery",
    "station": "depot terminal platform subway junction halt tunnel siding concourse",
}
"""In the hard task, words that each stand for one activity or room, and so are each rare."""
_PREFIXES = (("", "re", "pre", "over"), ("", "back", "side", "upper"))
"""Of activities and of rooms. Each makes every word four times as rare again."""

type CueUse = Literal["kept", "removed", "reversed", "unrelated"]
"""Whether a cue mostly comes with its usual causes, is absent, comes with other ones, or any."""


@dataclass(frozen=True)
class Task:
    """How hard the true causes are to learn, beside the cue."""

    strength: float
    """The share of training events whose cue comes with its usual causes."""
    is_hard: bool
    """Activities and rooms go by forty words each, and what is held has any colour."""


EASY, HARD = Task(0.9, is_hard=False), Task(0.98, is_hard=True)


@dataclass(frozen=True)
class Scene:
    """What one drawn event shows, and which modality holds its planted cue."""

    activity: str
    prop: str
    room: str
    planted: str
    """The modality that holds the cue."""
    cue: str
    actor: int
    """The tag of the person who holds the prop, 1 or 2."""
    usual: tuple[str, str, str]
    """The activity, prop and room that the cue comes with in training."""
    words: tuple[str, str]
    """What the activity and the room are called."""
    colour: str
    """Of the prop."""

    def cue_in(self, modality: str) -> str:
        """Returns the cue if it was planted in `modality`, and otherwise ""."""
        return self.cue if modality == self.planted else ""


def draw_events(folder: Path, train: int, val: int, test: int = 0, seed: int = 0) -> None:
    """Writes the easy task's annotation files, with pictures and metadata in `folder`/images."""
    for split, count in {"train": train, "val": val, "test": test}.items():
        write_scenes(folder, split, scenes(count, split, seed), seed)


def write_scenes(folder: Path, split: str, drawn: Sequence[Scene], seed: int) -> None:
    """Writes one split's annotation file, unless it is empty, and its pictures."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    rng, records = np.random.default_rng([seed, *split.encode()]), []
    for index, scene in enumerate(drawn):
        name = f"{split}-{index}"
        picture, metadata = _draw(scene, rng)
        picture.save(folder / "images" / f"{name}.png")
        (folder / "images" / f"{name}.json").write_text(json.dumps(metadata))
        files = {"img_fn": f"{name}.png", "metadata_fn": f"{name}.json"}
        records.append(files | describe(scene) | ({} if split == "test" else infer(scene)))
    if records:
        (folder / f"{split}_annots.json").write_text(json.dumps(records, indent=1))


def scenes(
    count: int, split: str, seed: int, task: Task = EASY, use: CueUse | None = None
) -> list[Scene]:
    """Makes up `count` scenes. By default the cue is kept in training, and otherwise unrelated."""
    causes: list[tuple[str, str, str]] = list(itertools.product(_VERBS, _PROPS, _ROOMS))
    cues = [(modality, cue) for modality, names in _CUES.items() for cue in names]
    stereotypes = np.random.default_rng(seed).permutation(len(causes))
    rng, looks, forms = (np.random.default_rng([seed, n, *split.encode()]) for n in (1, 2, 3))
    use = use or ("kept" if split == "train" else "unrelated")
    drawn = []
    for number in rng.integers(len(cues), size=count):
        usual, (planted, cue) = causes[stereotypes[number]], cues[number]
        opposed = [own for own in causes if not set(own) & set(usual)]
        choices = opposed if use == "reversed" else causes
        is_typical = use == "kept" and rng.random() < task.strength
        activity, prop, room = usual if is_typical else choices[rng.integers(len(choices))]
        words, colour = (activity, room), _PROPS[prop]
        if task.is_hard:
            doing, where = (str(looks.choice([w, *_OTHER_WORDS[w].split()])) for w in words)
            first, second = (str(forms.choice(own)) for own in _PREFIXES)
            words, colour = (
                (first + doing, second + where),
                str(looks.choice(list(_PROPS.values()))),
            )
        actor, cue = int(rng.integers(1, 3)), "" if use == "removed" else cue
        drawn.append(Scene(activity, prop, room, planted, cue, actor, usual, words, colour))
    return drawn


def describe(scene: Scene) -> dict[str, str]:
    """Returns the event and place, and `planted`, which no model reads."""
    garment, ornament = scene.cue_in("event"), scene.cue_in("place")
    wearing = f", wearing a {garment}," if garment else ""
    return {
        "event": f"{scene.actor}{wearing} is busy {scene.words[0]} something "
        f"while {3 - scene.actor} stands nearby",
        "place": f"in a {scene.words[1]}" + (f" with a {ornament}" if ornament else ""),
        "planted": scene.planted,
    }


def infer(scene: Scene) -> dict[str, list[str]]:
    """Returns a scene's reference sentences, by relation."""
    return {
        relation: [
            f"{opening}{verb} the {scene.prop} by the {_ROOMS[scene.room]}"
            for opening in _OPENINGS[relation]
        ]
        for relation, verb in _VERBS[scene.activity].items()
    }


def _draw(scene: Scene, rng: np.random.Generator) -> tuple[Image.Image, dict[str, Any]]:
    picture = Image.new("RGB", (_WIDTH, _HEIGHT), scene.cue_in("image") or "gainsboro")
    pen = ImageDraw.Draw(picture)
    pen.rectangle((0, 108, _WIDTH, _HEIGHT), fill="tan")
    people = []
    for left in (int(rng.integers(4, 28)), int(rng.integers(100, 124))):
        top, middle = int(rng.integers(6, 20)), left + 32
        shirt = (int(rng.integers(90, 170)),) * 3
        pen.ellipse((middle - 10, top, middle + 10, top + 20), fill="peachpuff", outline="black")
        pen.rectangle((middle - 13, top + 21, middle + 13, top + 66), fill=shirt)
        for foot in (middle - 9, middle + 9):
            pen.line((foot, top + 66, foot, top + 100), fill="saddlebrown", width=7)
        people.append([left, top, left + 64, top + 100])
    left, top = people[scene.actor - 1][:2]
    prop = [left + 10, top + 30, left + 54, top + 74]
    _draw_prop(pen, scene, *prop)
    return picture, {
        "boxes": [[*box, 1.0] for box in [*people, prop]],
        "names": ["person", "person", scene.prop],
        "width": _WIDTH,
        "height": _HEIGHT,
    }


def _draw_prop(pen: ImageDraw.ImageDraw, scene: Scene, x1: int, y1: int, x2: int, y2: int) -> None:
    x, y, name, colour = (x1 + x2) // 2, (y1 + y2) // 2, scene.prop, scene.colour
    if name == "ball":
        pen.ellipse((x1, y1, x2, y2), fill=colour, outline="white")
    elif name == "book":
        pen.rectangle((x1, y1, x2, y2), fill=colour, outline="white")
        pen.line((x, y1, x, y2), fill="white", width=2)
    elif name == "kite":
        pen.polygon([(x, y1), (x2, y), (x, y2), (x1, y)], fill=colour, outline="white")
    else:
        pen.rectangle((x - 12, y - 8, x + 12, y2), fill=colour, outline="white")
        pen.rectangle((x - 5, y1, x + 5, y - 8), fill=colour, outline="white")
