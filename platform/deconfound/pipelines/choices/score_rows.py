"""Reads stored rows of scores: as arrays, replies and errors, and as notes for the reader."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from deconfound.data.questions import Reply
from deconfound.pipelines.choices.plan import ScoringPlan

_LOW_MASS = 0.5


def errors_of(rows: pa.Table, takes_replies: bool) -> list[str]:
    """Returns each row's error. Unless `takes_replies`, a reply without probabilities is one."""
    errors = rows["error"].to_pylist()
    for i, reply in ({} if takes_replies else _written(rows)).items():
        errors[i] = f"the server gave no letter's probability in the reply {reply.text[:60]!r}"
    return errors


def replies_of(full: pa.Table, blind: pa.Table) -> dict[int, tuple[Reply | None, Reply | None]]:
    """Returns by row the full and blind replies that came without probabilities."""
    own, other = _written(full), _written(blind)
    return {i: (own.get(i), other.get(i)) for i in own | other}


def _written(rows: pa.Table) -> dict[int, Reply]:
    places = np.flatnonzero(rows["reply"].is_valid().to_numpy())
    texts, choices = (rows[name].take(places).to_pylist() for name in ("reply", "choice"))
    return dict(zip(places.tolist(), map(Reply, texts, choices, strict=True), strict=True))


def logp_of(rows: pa.Table, otherwise: np.ndarray) -> np.ndarray:
    """Returns the rows' log-probabilities [rows, options], and `otherwise` for those with an error.

    A reply without probabilities has infinity at the option that it names, or else is all NaN.
    """
    logp = otherwise.copy()
    counts = pc.list_value_length(rows["logp"]).fill_null(0).to_numpy()
    logp[np.arange(logp.shape[1]) < counts[:, None]] = pc.list_flatten(rows["logp"]).to_numpy()
    for i, reply in _written(rows).items():
        if reply.choice is None:
            logp[i] = np.nan
        else:
            logp[i] = np.where(np.arange(logp.shape[1]) == reply.choice, np.inf, -np.inf)
    return logp


def scoring_notes(plan: ScoringPlan, rows: pa.Table) -> list[str]:
    """Says what a reader should know of how the prompts with context were scored."""
    assert plan.job.scorer
    notes, shown = [], rows["inputs"].to_pylist()
    for name in {"subtitles", "audio"}.intersection(plan.job.scorer.inputs or []):
        if lacking := sum(name not in inputs for inputs in shown):
            notes.append(f"{lacking} questions have no {name} and were scored without.")
    if blind := sum(not inputs for inputs in shown):
        notes.append(
            f"{blind} questions have no context at all, so their scores are the blind ones."
        )
    if len(cut := rows["shown"].filter(rows["is_cut"]).to_numpy()):
        notes.append(
            f"For {len(cut)} questions the subtitles or context were cut to fit the model, which "
            f"saw {cut.mean():.0%} of them on average and {cut.min():.0%} at the least."
        )
    if (mass := pc.mean(rows["mass"]).as_py()) is not None and mass < _LOW_MASS:
        notes.append(
            f"The model put only {mass:.0%} of its probability on the option letters. Try another "
            "scorer.instruction or scorer.answer_prefix."
        )
    if pc.any(rows["is_plain"]).as_py():
        notes.append(
            "Sharing the context changes this model's scores, so it ran question by question."
        )
    if len(precisions := pc.unique(rows["precision"]).to_pylist()) > 1:
        notes.append(
            f"The stored scores mix {' and '.join(precisions)}. Set scorer.precision for one."
        )
    return sorted(notes)


def server_notes(rows: pa.Table, prompts: str, takes_replies: bool) -> list[str]:
    """Counts the rows in which a server left out some letters, or gave no probabilities."""
    notes = []
    if bounded := pc.sum(pc.greater(rows["bounded"], 0)).as_py():
        notes.append(
            f"In {bounded} of {len(rows)} {prompts} the server did not list every letter. The "
            f"{pc.sum(rows['bounded']).as_py()} that it left out have the most probability that "
            "they can have. That changes no answer, but can make the NLL too low."
        )
    if takes_replies and (written := len(rows) - rows["reply"].null_count):
        notes.append(
            f"For {written} of {len(rows)} {prompts} the server gave no letter's probability, so "
            "the reply's text was read, and what needs probabilities is left out."
        )
    return notes
