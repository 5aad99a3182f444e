"""What Ray adds and costs: a sweep beside an Optuna loop, and two workers beside one.

python -m benchmarks.cluster --data FOLDER
"""

import csv
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import pyarrow.parquet as pq
import yaml

from benchmarks import timing
from deconfound.commands.sweep_space import load_space
from deconfound.memory import remembering
from deconfound.pipelines.dcvc import method as dcvc
from deconfound.pipelines.job import changed
from deconfound.pipelines.methods import load_job
from deconfound.runtime import search_space
from deconfound.runtime.engine import Engine
from deconfound.runtime.workspace import Workspace

SPACE = Path(__file__).parents[1] / "search_spaces/dcvc.yaml"
TRIALS = 40
_TRAINED = ("calibrators", "trainings", "rounds")
_AS_GOOD = 0.002
"""The sweep's best holdout NLL may be this much above the loop's."""


def command(workspace: Path, *arguments: object) -> None:
    variables = os.environ | {"DECONFOUND_WORKSPACE": str(workspace)}
    words = [sys.executable, "-m", "deconfound", *map(str, arguments)]
    done = subprocess.run(words, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)


def logits_job(data: Path, folder: Path) -> Path:
    job = {
        "method": "dcvc",
        "data": {split: str(data / f"mmbench/{split}.jsonl") for split in ("train", "val")},
        "calibrator": {"encoder": "sentence-transformers/all-MiniLM-L6-v2", "freeze_encoder": True},
        "train": {"epochs": 20, "batch_size": 16},  # the paper's batch size: a few seconds a trial
    }
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    return folder / "job.yaml"


def _optuna_loop(job_file: Path, workspace: Path) -> float:
    """Data and features stay in memory, and nothing is tracked or drawn."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    job, engine = load_job(job_file), Engine(Workspace.open(workspace))
    space = load_space(SPACE, job)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    with remembering({}):
        for _ in range(TRIALS):
            trial = study.ask(search_space.distributions(space))
            setting = search_space.from_optuna(space, trial.params)
            plan = dcvc.prepare(changed(job, setting), engine.workspace, training=True)
            train = dcvc.score(plan.scoring, engine).usable("train")
            training = dcvc.training_for(plan, train, engine.workspace)
            (trained,) = dcvc.train_calibrators([training], engine)
            study.tell(trial, trained.phases[-1].best["holdout_loss"])
    return study.best_value


def sweep(data: Path, folder: Path) -> dict:
    job, workspace = logits_job(data, folder), folder / "workspace"
    command(workspace, "run", job)  # stores the features that every side starts from

    def forget() -> None:
        command(workspace, "workspace", *(f"--remove={kind}" for kind in _TRAINED))

    forget()
    plain, best = timing.timed(_optuna_loop, job, workspace)
    forget()
    fast, _ = timing.timed(
        command, workspace, "sweep", job, SPACE, "--trials", TRIALS, "--out", folder / "out"
    )
    with open(folder / "out/trials.csv") as file:
        found = min(
            float(row["objective"]) for row in csv.DictReader(file) if row["status"] == "finished"
        )
    if found > best + _AS_GOOD:
        raise SystemExit(f"The sweep's best is {found:.4f}, and the loop's {best:.4f}.")
    return timing.compared(plain, fast) | {"best": found, "baseline_best": best}


def two_workers(data: Path, folder: Path) -> dict:
    """The whole command, with the start of Ray and of the models."""
    job = {
        "method": "dcvc",
        "data": {"format": "socialiq", "root": str(data / "socialiq2"), "limit": 600},
        "scorer": {"model": "HuggingFaceTB/SmolVLM2-256M-Video-Instruct", "inputs": ["subtitles"]},
        "extract": {"cpus": 1},
    }
    (file := folder / "scoring.yaml").write_text(yaml.safe_dump(job))

    def extract(workers: int) -> tuple[float, list]:
        out = folder / f"scores{workers}.parquet"
        words = ("extract", file, f"extract.workers={workers}", "--out", out)
        seconds, _ = timing.timed(command, folder / f"workers{workers}", *words)
        return seconds, pq.read_table(out)["logp_full"].to_pylist()

    (one, expected), (two, found) = extract(1), extract(2)
    return timing.compared(one, two, timing.largest_gap(expected, found, 1e-4))


def main(argv: Sequence[str] | None = None) -> dict[str, dict]:
    options = timing.parse(argv, __doc__)
    if not options.data:
        raise SystemExit("These benchmarks need real data. Give --data; see docs/performance.md.")
    with tempfile.TemporaryDirectory() as scratch:
        return {
            bench.__name__: bench(options.data.absolute(), Path(scratch))
            for bench in (sweep, two_workers)
        }


if __name__ == "__main__":
    timing.show(main())
