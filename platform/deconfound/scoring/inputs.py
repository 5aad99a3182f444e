"""Decides what a scorer is shown, before any model is loaded."""

from collections.abc import Mapping, Sequence
from typing import Any

from deconfound.data.questions import Context, Question
from deconfound.errors import InputError
from deconfound.scoring.settings import Input

MEDIA: frozenset[Input] = frozenset({"video", "image", "audio"})
_FIELDS: dict[Input, str] = {
    "video": "video",
    "image": "image",
    "audio": "audio",
    "subtitles": "subtitles",
    "context": "text",
}


def accepted_media(config: Mapping[str, Any]) -> frozenset[Input]:
    """Judges a model's media by the parts in its config.json.

    An image model takes a video as its frames.
    """
    parts = [name for name, part in {**config, **config.get("thinker_config", {})}.items() if part]
    media: set[Input] = set()
    if any(name.startswith(("vision_", "visual", "video_config")) for name in parts):
        media |= {"video", "image"}
    if any(name in ("audio_config", "audio_encoder_config") for name in parts):
        media.add("audio")
    return frozenset(media)


def is_qwen_vl(config: Mapping[str, Any]) -> bool:
    """Says whether a config.json is that of a Qwen model which sees, at any resolution."""
    return str(config.get("model_type")).startswith("qwen") and "video" in accepted_media(config)


def choose_inputs(
    asked: Sequence[Input] | None, questions: Sequence[Question], accepted: frozenset[Input]
) -> list[Input]:
    """Returns `asked`, checked against the data and the model, or the default.

    Raises InputError.
    """
    present = [
        n for n, field in _FIELDS.items() if any(getattr(q.context, field) for q in questions)
    ]
    if asked is None:
        chosen = [name for name in present if name not in MEDIA or name in accepted - {"audio"}]
        if not chosen:
            raise InputError(
                "scorer.inputs: the data has nothing that this model can be shown, so every score "
                "would be blind. Add media or subtitles, or set scorer.inputs to []."
            )
        return chosen
    for name in asked:
        if name in MEDIA - accepted:
            raise InputError(f"scorer.inputs: this model does not take {name}. Remove it.")
        if name not in present and not (name in ("audio", "subtitles") and "video" in present):
            raise InputError(
                f"scorer.inputs: no question has {name}. Remove it, or add the column."
            )
    return [name for name in _FIELDS if name in asked]


def restrict(context: Context, inputs: Sequence[Input]) -> Context:
    """Returns the part of a context that `inputs` names."""
    kept = {_FIELDS[name]: getattr(context, _FIELDS[name]) for name in inputs}
    if any(kept.get(field) for field in ("video", "audio", "subtitles")):
        kept |= {"start": context.start, "end": context.end}
    if kept.get("subtitles"):
        kept["subtitles_offset"] = context.subtitles_offset
    if kept.get("video"):
        kept["frame_rate"] = context.frame_rate
    if kept.get("image"):
        kept["more_images"] = context.more_images
    return Context(**kept)
