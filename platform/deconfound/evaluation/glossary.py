"""The plain names that pages give to rows and metrics. Files and the terminal keep code names."""

from collections.abc import Mapping

from deconfound.evaluation.table import Cells

ROWS = {
    "raw": "The model",
    "blind": "The model, no context",
    "temperature": "Temperature scaling",
    "vdd": "VDD",
    "vdd_contrastive": "Contrastive VDD",
    "batch_calibration": "Batch calibration",
    "pride": "PriDe",
    "text_only": "Text-only control",
    "reader": "Text reader",
    "t5_multimodal": "Multimodal T5",
    "mmtc": "MMTC-ESC",
    "paper": "The paper's calibrator",
    "dc": "Calibrator, before augmentation",
    "dc_vcda": "Calibrator, after augmentation",
    "prior": "Prior alone",
    "deconfounded": "Evidence alone",
    "recombined": "Evidence plus prior",
    "dcvc": "Calibrated model",
    "baseline": "Baseline",
    "ddnet": "DDNet",
}
CONDITIONS = {
    "blind": "no context",
    "video": "video or picture alone",
    "subtitles": "subtitles alone",
    "other_context": "another item's context",
    "shuffled": "shuffled frames",
    "reversed": "reversed frames",
    "one_frame": "the middle frame alone",
    "black": "black pictures",
    "grey": "grey pictures",
    "noise": "pictures of noise",
}
"""What the model is shown under each condition."""
_UP, _DOWN = "higher is better", "lower is better"
_NOISE = "points; 0 is no difference"
METRICS = {
    "accuracy": f"Accuracy\n%, {_UP}",
    "nll": f"Log loss (NLL)\nnats, {_DOWN}",
    "vs_raw": f"Against the model\n{_NOISE}",
    "vs_text_only": f"Against text only\n{_NOISE}",
    "vs_prior": f"Against the prior\n{_NOISE}",
    "vs_baseline": f"Against the baseline\n{_NOISE}",
    "vs_first": f"Against the first run\n{_NOISE}",
    "vs_best": f"Against the best\n{_NOISE}",
    "vs_chance": "Above chance\npoints; 0 is no shortcut",
    "context_gain": "Context gain\npoints; 0 ignores the context",
    "balanced_accuracy": f"Balanced accuracy\n%, {_UP}",
    "balanced_vs_raw": f"Balanced, against the model\n{_NOISE}",
    "calibration_error": f"Calibration error\npoints, {_DOWN}",
    "recall_spread": "Letter bias\npoints; 0 is none",
    "ties": "Tied answers\n%",
    "agrees_with_blind": "Same answer as without context\n%",
    "prior_right": "Accuracy where the blind model is right\n%",
    "prior_wrong": f"Accuracy where it is wrong\n%, {_UP}",
    "coverage": "Sets with the right answer\n%",
    "mean_size": f"Options in a set\n{_DOWN}",
    "one_answer": "Sets of one option\n%",
    "accuracy_of_one_answer": f"Accuracy on those\n%, {_UP}",
    "official": f"Official score\n%, {_UP}",
    "gain_where_read": "Context gain where both are read\npoints",
    "gain_in_probability": "Context gain in probability\npoints",
    "also_right_blind": "Also right without context\n%",
    "fixed": "Fixed by the context\n%",
    "broke": "Broken by the context\n%",
    "circular_accuracy": f"Circular accuracy\n%, {_UP}",
    "pair_accuracy": f"Pair accuracy\n%, {_UP}",
    "gain_from_order": "Gain from frame order\npoints",
    "gain_from_direction": "Gain from direction\npoints",
    "gain_from_frames": "Gain from more frames\npoints",
    "gain_rank": "Rank by gain",
    "gain_vs_best": f"Gain against the best\n{_NOISE}",
    "gain_p": "p of that gain",
    "score": "Shortcut score\n%",
    "bleu2": f"BLEU-2\n× 100, {_UP}",
    "meteor": f"METEOR\n× 100, {_UP}",
    "cider": f"CIDEr\n× 100, {_UP}",
    "unique": "Different sentences\n%",
    "novel": "Not in training\n%",
    "acc50": f"Acc@50\n%, {_UP}",
    "row": "",
    "p": "p",
}


def in_plain_words(table: Cells, hints: Mapping[str, str] | None = None) -> Cells:
    """Renames the metrics in a table's header, and the rows in its column `row`, if it has one.

    `hints` go under the rows' names.
    """
    header, *lines = table

    def named(name: str) -> str:
        hint = (hints or {}).get(name)
        return ROWS.get(name, name) + (f"\n{hint}" if hint else "")

    return [
        [METRICS.get(name, name[:1].upper() + name[1:]) for name in header],
        *(
            [named(c) if h == "row" else c for h, c in zip(header, line, strict=False)]
            for line in lines
        ),
    ]
