"""The extra prompts of the bias audit and of PriDe."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from deconfound.data.questions import Context
from deconfound.dcvc.prompt import Ask
from deconfound.dcvc.settings import Condition
from deconfound.errors import InputError

PRIDE_SHARE = 0.05


def contexts_under(
    condition: Condition, contexts: Sequence[Context], groups: Sequence[str], seed: int
) -> list[Context]:
    """What each question is shown under `condition`. Raises InputError if it cannot apply."""
    if condition == "other_context":
        return _others(contexts, groups, seed)
    if condition == "subtitles":
        kept = [replace(c, video=None, image=None, audio=None, text="") for c in contexts]
        has_any = any(context.subtitles or context.transcript for context in contexts)
    elif condition == "video":
        kept = [replace(c, audio=None, subtitles=None, transcript="", text="") for c in contexts]
        has_any = any(context.video or context.image for context in contexts)
    else:
        kept = [replace(c, shuffle=seed) if c.video else c for c in contexts]
        has_any = any(context.video for context in contexts)
    if not has_any:
        needs = "subtitles" if condition == "subtitles" else "video"
        raise InputError(f"evaluate.conditions: `{condition}` needs {needs} in scorer.inputs.")
    return kept


def _others(contexts: Sequence[Context], groups: Sequence[str], seed: int) -> list[Context]:
    """Each context gives way to one of another group, so its questions still share one pass."""
    owners = list(dict.fromkeys(zip(groups, contexts, strict=True)))
    shown = [owners[i] for i in np.random.default_rng(seed).permutation(len(owners))]
    donors = [owner for owner in shown if owner[1] != Context()]
    swaps = {}
    for i, (group, context) in enumerate(shown):
        circle = (donors[(i + step) % len(donors)] for step in range(1, len(donors) + 1))
        other = next((c for g, c in circle if g != group and c != context), None)
        if other is None:
            raise InputError("evaluate.conditions: `other_context` needs two different contexts.")
        swaps[group, context] = other
    return [swaps[owner] for owner in zip(groups, contexts, strict=True)]


def pride_sample(counts: np.ndarray, seed: int) -> np.ndarray:
    """Indices of 5% of the questions with each number of options, and at least one."""
    rng = np.random.default_rng(seed)
    alike = [np.flatnonzero(counts == count) for count in np.unique(counts)]
    chosen = [rng.choice(part, max(1, round(PRIDE_SHARE * len(part))), False) for part in alike]
    return np.sort(np.concatenate(chosen))


def cyclic_shifts(ask: Ask) -> list[Ask]:
    """In shift s, letter i stands for option (i + s) modulo their number."""
    return [Ask(ask.question, ask.options[s:] + ask.options[:s]) for s in range(len(ask.options))]
