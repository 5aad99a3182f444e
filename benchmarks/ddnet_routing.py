"""A fair test of DDNet: each routing on the hard drawn task, its cue kept, removed or reversed.

python -m benchmarks.ddnet_routing FOLDER [--seeds 0 1 2 3 4] [--rows none learned ...]

Each seed has its own data, cues and weights. Regions and dictionaries come from the real ResNet-50
and BERT, and the generator is a small GPT-2 trained from scratch. Finished work is reused.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
from scipy import stats

from benchmarks.ddnet_against_bias import train_against_bias
from deconfound.data.drawn.events import HARD, Scene, infer, scenes, write_scenes
from deconfound.ddnet.settings import Routing
from deconfound.pipelines.ddnet import method as ddnet
from deconfound.pipelines.ddnet.generation import generate
from deconfound.pipelines.ddnet.regions import usable_events
from deconfound.runtime.engine import Engine
from deconfound.runtime.workspace import Workspace
from testbed.planted_routes import planted_shares, study_job

_TRAIN, _VAL = 400, 100
_USES = ("kept", "removed", "reversed")
_AGAINST, _CEILING = "against_bias", "none, cue unrelated in training"
_ROWS = sorted(get_args(Routing.__value__), key=lambda name: name != "none")
_ROWS += [_AGAINST, _CEILING]


def _parts(scene: Scene, relation: str) -> list[str]:
    """The verb, object and ending."""
    verb, _, thing, _, _, ending = infer(scene)[relation][0].split()
    return [verb, thing, ending]


def measure(folder: Path, row: str, seed: int, engine: Engine) -> tuple[list[float], dict]:
    """The percent of parts right under each use of the cue, and that follow a reversed one."""
    val = [scene for use in _USES for scene in scenes(_VAL, f"val {use}", seed, HARD, use)]
    use = "unrelated" if row == _CEILING else "kept"
    if not ((folder := folder / f"{use}-{seed}") / "data/val_annots.json").exists():
        write_scenes(folder / "data", "train", scenes(_TRAIN, "train", seed, HARD, use), seed)
        write_scenes(folder / "data", "val", val, seed)
    job = study_job(folder, "none" if row in (_AGAINST, _CEILING) else row, seed, HARD)
    plan = ddnet.prepare(job, engine.workspace)
    usable = usable_events(plan, engine, ["train"], ["val", "test"])
    training = ddnet.train(plan, usable["train"], engine, ["ddnet"])["ddnet"]
    model = train_against_bias(training, engine.workspace) if row == _AGAINST else training.model
    written = generate(plan, model, usable["val"].events, usable["val"].regions, engine)

    def shares(truths: list[Scene]) -> np.ndarray:
        found = [
            part in one.sentences[0].split()
            for scene, own in zip(truths, written, strict=True)
            for one in own.generations
            for part in _parts(scene, one.relation)
        ]
        return 100 * np.reshape(found, (len(_USES), -1)).mean(1)

    cued = [replace(s, activity=s.usual[0], prop=s.usual[1], room=s.usual[2]) for s in val]
    planted = planted_shares(plan, engine, _VAL) if row == "learned" else {}
    return [*shares(val), shares(cued)[-1]], planted


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the data and the workspace; reused")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--rows", nargs="+", choices=_ROWS, default=_ROWS)
    options = parser.parse_args(argv)
    engine = Engine(Workspace.open((folder := options.folder.absolute()) / "workspace"))
    measured, planted = defaultdict(list), defaultdict(list)
    for seed in options.seeds:
        for row in options.rows:
            values, found = measure(folder, row, seed, engine)
            measured[row].append(values)
            print(f"seed {seed}, {row}: {np.round(values, 1)}", flush=True)
            for name, share in found.items():
                planted[name].append(round(100 * float(share), 1))
    if len(options.seeds) < 2 or "none" not in measured:
        return
    print("\n| Row | Kept | Removed | Reversed | Follows it | Reversed, less `none` |")
    for row, runs in measured.items():
        cells = [f"{own.mean():.1f} ± {own.std(ddof=1):.1f}" for own in np.transpose(runs)]
        leads = np.subtract(runs, measured["none"])[:, _USES.index("reversed")]
        reach = stats.t.ppf(0.975, len(leads) - 1) * stats.sem(leads)
        lead = f"{leads.mean():+.1f} [{leads.mean() - reach:.1f}, {leads.mean() + reach:.1f}]"
        print(f"| `{row}` | {' | '.join(cells)} | {lead} |")
    print("\nPercent of routes that name the planted modality, by seed (chance is 33.3):")
    for name, by_seed in planted.items():
        print(f"  {name}: {by_seed}")


if __name__ == "__main__":
    main()
