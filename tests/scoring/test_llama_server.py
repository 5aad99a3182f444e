"""A real llama.cpp server gives the probabilities that transformers does."""

import numpy as np
import pytest

import deconfound
from deconfound import hub
from deconfound.data.drawn.clips import THINGS, draw_scene, write_clip
from deconfound.errors import InputError
from deconfound.scoring.loading import load_model
from deconfound.scoring.settings import ScorerSettings
from testbed import gguf_files, llama_server

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not llama_server.program(), reason=llama_server.INSTALL),
]
KEY = "a-key-for-this-test"


def test_its_probabilities_equal_those_of_transformers(tmp_path, monkeypatch):
    settings = ScorerSettings(model=llama_server.MODEL, **llama_server.SAME_PIXELS)
    model, processor = load_model(hub.pin(llama_server.MODEL, "model"), settings, "cpu")
    file = gguf_files.write(model, processor, tmp_path)
    gguf_files.without_tiles(projector := tmp_path / "mmproj.gguf")
    flags = llama_server.with_same_tokens(processor)
    for part in (model, processor):
        part.save_pretrained(tmp_path / "model")
    colours = {thing: usual for thing, (usual, _) in THINGS.items()}
    scenes = [draw_scene(colours, 0.3, i / 4).resize((llama_server.SIDE,) * 2) for i in range(4)]
    write_clip(tmp_path / "clip.mp4", scenes)
    asked = [{"question": q, "options": ["blue", "green", "yellow"]} for _, q in THINGS.values()]
    rows = [own | {"video": str(tmp_path / "clip.mp4")} for own in asked]
    texts = [own | {"context": "The sun is green."} for own in asked]
    local = {f"scorer.{key}": value for key, value in llama_server.SAME_PIXELS.items()}
    expected = [
        deconfound.score_questions(own, tmp_path / "model", local | {"scorer.frames": 2})
        for own in (rows, texts)
    ]

    flags += ["--mmproj", str(projector), "--ctx-size", "1024", "--parallel", "2", "--api-key", KEY]
    with llama_server.serving(file, *flags, "--flash-attn", "off") as address:
        remote = {"scorer.server": address, "scorer.frames": 2}
        monkeypatch.setenv("OPENAI_API_KEY", "wrong")
        with pytest.raises(InputError, match="401"):
            deconfound.score_questions(rows, "model.gguf", remote)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        with pytest.raises(InputError, match=r"Choose from model\.gguf"):
            deconfound.score_questions(rows, "another", remote)
        found = [deconfound.score_questions(own, "model.gguf", remote) for own in (rows, texts)]
        long = texts[-1] | {"context": "The sun is green. " * 200}
        (note,) = deconfound.score_questions([long], "model.gguf", remote).notes
    assert "were cut to fit" in note
    for served, plain in zip(found, expected, strict=True):
        assert not any(served.errors)
        np.testing.assert_allclose(np.exp(served.logp_full), np.exp(plain.logp_full), atol=5e-3)
        np.testing.assert_allclose(np.exp(served.logp_blind), np.exp(plain.logp_blind), atol=5e-3)
    assert np.abs(np.exp(found[0].logp_full) - np.exp(found[0].logp_blind)).max() > 0.1
