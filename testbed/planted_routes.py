"""A DDNet job on drawn events, and how often its routes find the cue that was planted."""

import json
from pathlib import Path

import numpy as np

from deconfound.data.drawn.events import EASY, Task
from deconfound.ddnet.settings import MODALITIES
from deconfound.pipelines.ddnet import method as ddnet
from deconfound.pipelines.ddnet.bias import BiasStage
from deconfound.pipelines.ddnet.plan import DdnetJob, DdnetPlan
from deconfound.pipelines.ddnet.regions import usable_events
from deconfound.runtime.engine import Engine
from testbed.drawn_models import write_backbone


def study_job(folder: Path, routing: str, seed: int, task: Task = EASY) -> DdnetJob:
    backbone = folder / f"backbone-{seed}"
    if not backbone.exists():
        write_backbone(backbone, layers=2, width=64, seed=seed, task=task)
    return DdnetJob.model_validate(
        {
            "method": "ddnet",
            "seed": seed,
            "data": {"root": folder / "data", "images": folder / "data" / "images"},
            "regions": {"size": 128},
            "bias": {
                "layers": 2,
                "width": 64,
                "batch_size": 8,
                "learning_rate": 3e-3,
                "epochs": 12,
            },
            "ddnet": {"backbone": backbone, "routing": routing},
            "train": {"epochs": 12, "batch_size": 8, "learning_rate": 3e-3},
            "evaluate": {"ranked_events": 100},
        }
    )


def planted_shares(plan: DdnetPlan, engine: Engine, first: int | None = None) -> dict[str, float]:
    """How often equation 3, and the router, name the modality that holds the cue.

    The router is judged on the `first` validation events.
    """
    usable = usable_events(plan, engine, ["train"], ["val", "test"])
    training = ddnet.train(plan, usable["train"], engine, ["ddnet"])["ddnet"]
    planted = {
        split: [
            MODALITIES.index(record["planted"])
            for record in json.loads(Path(plan.job.data.file(split)).read_text())
        ]
        for split in ("train", "val")
    }
    bias = BiasStage.of(training)
    stored, events = bias.read_routes(), training.data.events
    routes = training.data.by_event(stored["routes"])
    right = np.array(
        [(r == planted["train"][e.index]).mean() for r, e in zip(routes, events, strict=True)]
    )
    right, cues = (
        right[stored["unseen"]],
        np.array([planted["train"][e.index] for e in events])[stored["unseen"]],
    )
    val = usable["val"]
    chosen = bias.read_router().probabilities(val.events, val.regions).argmax(-1)
    return {
        "equation 3, on events unseen by the bias models": right.mean(),
        **{
            f"equation 3, where the cue is in the {modality}": right[cues == number].mean()
            for number, modality in enumerate(MODALITIES)
        },
        "the router, on validation events": (planted["val"] == chosen.T)[:, :first].mean(),
    }
