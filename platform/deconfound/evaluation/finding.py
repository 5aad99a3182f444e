"""A multiple-choice table's meaning, in a few sentences."""

from deconfound.evaluation.audit.verdict import TOO_FEW, judge
from deconfound.evaluation.choices import estimate_of
from deconfound.evaluation.statistics import Estimate
from deconfound.evaluation.table import Rows, shown, with_interval


def bias_verdict(rows: Rows, chance: float, groups: int) -> str:
    """Says whether the model uses its context, and whether it leans on language priors."""
    if rows["raw"]["accuracy"] is None:
        return "Nothing was measured."
    if not (gain := estimate_of(rows["raw"], "context_gain")):
        return "The model's bias was not measured, since it has no scores without its context."
    said = judge(gain, groups).headline
    said = (
        "Too few questions to tell whether the model uses its context." if said == TOO_FEW else said
    )
    if not (blind := estimate_of(rows["blind"], "accuracy")):
        return said
    figures = f"without any context it gets {blind.mean:.1%}, where chance is {chance:.1%}"
    if blind.low is not None and blind.low > chance:
        return f"{said} It leans on language priors: {figures}."
    return f"{said} No language prior clearly helps it: {figures}."


def finding(rows: Rows, is_swapped: bool, result: str = "raw") -> list[str]:
    """Says what the row `result` gained over `raw`, and how far each uses its context.

    `is_swapped` says that context gain was measured with another item's context.
    """
    raw, final = rows["raw"], rows[result]
    if raw["accuracy"] is None:
        return ["The validation questions have no answers, so nothing was measured."]
    before, after = shown("accuracy", raw["accuracy"]), shown("accuracy", final["accuracy"])
    sentences = [f"The model's accuracy is {before}."]
    if gain := estimate_of(final, "vs_raw"):
        losses = " to ".join(with_interval("nll", row) for row in (raw, final))
        sentences = [
            f"Calibration takes accuracy from {before} to {after}: {_in_words(gain)}. It takes log "
            f"loss, where lower is better, from {losses}."
        ]
    if over_prior := estimate_of(final, "paired/vs_prior"):
        control = shown("accuracy", rows["prior"]["accuracy"])
        sentences.append(
            f"The prior, which sees no context, gets {control}. Against it, the raw model already "
            f"has {shown('vs_prior', raw['paired/vs_prior'])} points, and the calibrated model "
            f"{_in_words(over_prior)}."
        )
    uses, used = estimate_of(final, "context_gain"), estimate_of(raw, "context_gain")
    if uses and used:
        other = "another item's context" if is_swapped else "no context"
        calibrated = f", and the calibrated model {_in_words(uses)}" if gain else ""
        sentences.append(
            f"Compared with {other}, the right context gives the raw model {_in_words(used)}"
            f"{calibrated}."
        )
    if lead := estimate_of(evidence := rows.get("deconfounded", {}), "paired/balanced_vs_raw"):
        before, after = (shown("accuracy", row["balanced_accuracy"]) for row in (raw, evidence))
        sentences.append(
            f"In balanced accuracy, which shortcuts cannot earn, the raw model gets {before} and "
            f"the deconfounded one {after}: {_in_words(lead)}. The weights leave "
            f"{evidence['balanced_accuracy/effective_size']:.0f} questions' worth of precision."
        )
    return sentences


def _in_words(difference: Estimate) -> str:
    points = f"{abs(100 * difference.mean):.2f} points"
    if difference.low is None or difference.high is None:
        return f"a difference of {100 * difference.mean:+.2f} points, from too few groups to test"
    if difference.is_within_noise:
        return f"a difference of {100 * difference.mean:+.2f} points that is within noise"
    interval = f"95% interval {100 * difference.low:+.2f} to {100 * difference.high:+.2f}"
    return f"a {'gain' if difference.mean > 0 else 'loss'} of {points} ({interval})"
