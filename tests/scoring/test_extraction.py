"""How prompts are grouped, ordered and decoded."""

import importlib.util
from dataclasses import replace

import numpy as np
import pytest

import deconfound
from deconfound.data.questions import Context
from deconfound.errors import InputError
from deconfound.runtime.extraction import make_shards
from deconfound.scoring import extraction
from deconfound.scoring.prompt import Ask
from tests.jobs import LOGGING_SCORER, clips_job, extracted


def shards_of(contexts, workers=1):
    asks = [[Ask(f"Why {i}, {j}?", ("a", "b")) for j in range(4)] for i in range(40)]
    requests = [
        (c, ask) for shown in contexts for c, own in zip(shown, asks, strict=True) for ask in own
    ]
    units = extraction.scoring_units(requests, list(map(str, range(len(requests)))))
    return make_shards(units, 32, workers, extraction.shown_pixels)


CLIPS = [Context(video=f"{i}.mp4") for i in range(40)]


@pytest.mark.parametrize("workers", [1, 8])
def test_every_view_of_a_clip_is_in_one_shard(workers):
    views = [[replace(clip, view=view) for clip in CLIPS] for view in (None, "reversed", "black")]
    shards = shards_of([*views, [extraction.BLIND] * 40], workers)
    shown = [video for shard in shards for video in {unit.context.video for unit in shard} if video]
    assert sorted(shown) == sorted(clip.video for clip in CLIPS)


def test_blind_prompts_are_spread_so_that_shards_take_equally_long():
    for shard in shards_of([CLIPS, [extraction.BLIND] * 40]):
        assert np.mean([unit.context == extraction.BLIND for unit in shard]) == 0.5


def test_a_clip_is_decoded_once_for_all_of_a_runs_conditions(tmp_path, tiny, monkeypatch):
    decoded, read = [], extraction.read_video
    monkeypatch.setattr(extraction, "read_video", lambda *a: decoded.append(a[0]) or read(*a))
    job = clips_job(tmp_path, LOGGING_SCORER, tiny("bert"))
    job["data"] = {"val": job["data"]["train"]}
    job["evaluate"] = {"conditions": ["shuffled", "reversed", "other_context"], "pride": True}
    extracted(job)
    assert len(decoded) == len(set(decoded)) == 10


@pytest.mark.skipif(bool(importlib.util.find_spec("vllm")), reason="vLLM is installed")
def test_without_vllm_its_engine_says_how_to_get_it_and_serves_no_other_engines_scores(tiny):
    rows = [{"question": "Why?", "options": ["a", "b"], "context": "text"}]
    deconfound.score_questions(rows, tiny("llama"), quiet=True)
    with pytest.raises(InputError, match=r"Install deconfound\[vllm\]"):
        deconfound.score_questions(rows, tiny("llama"), ["scorer.engine=vllm"], quiet=True)
