"""What training and validation have in common."""

from collections.abc import Hashable, Sequence

from deconfound.data.questions import Question
from deconfound.errors import InputError


def without_validation_copies(questions: Sequence[Question]) -> tuple[list[Question], int]:
    """Drops training rows that equal a validation row in all but id and label, and counts them."""
    held = {_contents(question) for question in questions if question.split == "val"}
    kept = [q for q in questions if q.split != "train" or _contents(q) not in held]
    if not any(question.split == "train" for question in kept):
        raise InputError(
            "Every training question is also a validation question. Name different files, or "
            "only one, which is then divided."
        )
    return kept, len(questions) - len(kept)


def shared_media(questions: Sequence[Question], other: str = "val") -> list[str]:
    """Videos and images that have questions in both the training split and `other`."""
    train, rest = (
        {q.context.video or q.context.image for q in questions if q.split == split}
        for split in ("train", other)
    )
    return sorted(m if isinstance(m, str) else "an image in the table" for m in train & rest if m)


def _contents(question: Question) -> Hashable:
    logits = question.logits_full, question.logits_blind
    return question.text, question.options, question.context, logits
