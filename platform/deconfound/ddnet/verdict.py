"""A generator's results in plain words: what it scores, what it gains, and which inputs it uses."""

from collections.abc import Mapping

from deconfound.ddnet.settings import MODALITIES, DDNetSettings, Modality
from deconfound.evaluation.audit.verdict import IGNORES, TOO_FEW, USES, judge
from deconfound.evaluation.choices import estimate_of
from deconfound.evaluation.report import Section
from deconfound.evaluation.table import Rows, shown, with_interval

_INPUTS: dict[Modality, str] = {"image": "image", "event": "event text", "place": "place"}
_NAMES = {"bleu2": "BLEU-2", "meteor": "METEOR", "cider": "CIDEr", "nll": "NLL"}
_TOO_FEW = "Too few events to tell."

type Row = Mapping[str, float | None]


def finding(settings: DDNetSettings, strategy: str, rows: Rows, groups: int) -> list[str]:
    """Says what the row `ddnet` scored, whether it beats the baseline, and what it reads."""
    own = rows["ddnet"]
    if own["bleu2"] is None:
        return ["The validation split has no references, so its generations are not scored."]
    is_plain = settings.routing == "none" and not settings.against_bias
    name = (
        "The baseline (routing `none`)" if is_plain else f"DDNet with routing `{settings.routing}`"
    )
    sentences = [f"{name} has {_summary(own)} under {strategy} decoding."]
    if lead := estimate_of(own, "vs_baseline/cider"):
        effect = "helps" if lead.mean > 0 else "hurts"
        sentences.append(
            f"The intervention {'makes no clear difference' if lead.is_within_noise else effect}: "
            f"without it, and otherwise the same, the model has {_summary(rows['baseline'])}, a "
            f"difference in CIDEr of {with_interval('vs_baseline/cider', own)}. That interval is "
            "over images, for one seed of each, so repeat both before trusting a small difference."
        )
    else:
        sentences.append(
            "Decoding alone moves these metrics a lot, so compare only rows that share a decoder."
            + " evaluate.baseline=true adds one without the intervention." * (not is_plain)
        )
    return sentences + on_context(own, groups)


def uses_context(row: Row, groups: int) -> bool | None:
    """Says whether any input's gain has an interval above 0; None if none has an interval."""
    found = [judge(estimate_of(row, _gain(name)), groups).uses_context for name in MODALITIES]
    return None if set(found) == {None} else any(found)


def on_context(row: Row, groups: int) -> list[str]:
    """Gives the verdict on the context as a whole, and then on each input."""
    measured = {name: gain for name in MODALITIES if (gain := estimate_of(row, _gain(name)))}
    if not measured:
        return ["Which inputs it uses was not measured: `deconfound audit RUN` does that."]
    verdicts = {name: judge(gain, groups).headline for name, gain in measured.items()}
    found = set(verdicts.values())
    lines = [USES if USES in found else _TOO_FEW if TOO_FEW in found else IGNORES]
    for name, verdict in verdicts.items():
        own = f"its {_INPUTS[name]}"
        said = {USES: f"It uses {own}", IGNORES: f"It does not use {own}"}
        lines.append(
            f"{said.get(verdict, f'Whether it uses {own} is unclear')}: beside another event's, "
            f"the right one lowers the references' NLL by {with_interval(_gain(name), row)} and "
            f"changes CIDEr by {with_interval(_gain(name, 'cider'), row)}."
        )
    return lines


def sections(rows: Rows) -> list[Section]:
    """Shows the paired differences from the baseline, and each input's context gain."""
    names = [name for name in rows["ddnet"] if "/" not in name]
    leads = [
        [_NAMES.get(name, name), with_interval(key, rows["ddnet"]), f"{p:.3f}"]
        for name in names
        if (p := rows["ddnet"].get(f"{(key := f'vs_baseline/{name}')}/p")) is not None
    ]
    gains = [
        [row, _INPUTS[name], *(with_interval(_gain(name, metric), own) for metric in _NAMES)]
        for row, own in rows.items()
        for name in MODALITIES
        if _gain(name) in own
    ]
    paired = "DDNet less the baseline, with 95% intervals and paired tests that resample images."
    swapped = (
        "How much better the model does with an event's own input than with another event's. Above "
        "0 it uses that input. NLL is in nats a token, and the others are times 100."
    )
    made = [
        Section("Beside the baseline", [paired], [["metric", "difference", "p"], *leads]),
        Section("Context gain", [swapped], [["row", "input", *_NAMES.values()], *gains]),
    ]
    return [section for section in made if section.table and len(section.table) > 1]


def _gain(modality: Modality, metric: str = "nll") -> str:
    return f"context_gain/{modality}/{metric}"


def _summary(row: Row) -> str:
    return f"BLEU-2 {shown('bleu2', row['bleu2'])} and CIDEr {shown('cider', row['cider'])}"
