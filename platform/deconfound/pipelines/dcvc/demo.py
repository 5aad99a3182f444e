"""DCVC's demo job."""

from pathlib import Path

from deconfound.data.drawn_clips import write_questions

_CLIPS = 48
_JOB = """\
method: dcvc
name: demo on drawn clips
data: {format: table, train: questions.jsonl, val_fraction: 0.33}
scorer: {model: HuggingFaceTB/SmolVLM2-256M-Video-Instruct, inputs: [video], frames: 2}
calibrator: {encoder: sentence-transformers/all-MiniLM-L6-v2, freeze_encoder: true}
train: {holdout: 0.25}
"""


def write_job(folder: str) -> str:
    """Draws the clips, unless they are there, and gives the job file."""
    job = Path(folder, "demo.yaml")
    if not job.exists():
        write_questions(Path(folder), _CLIPS)
        job.write_text(_JOB, "utf-8")
    return str(job)
