"""The stage that stores clips' features."""

import shutil

import numpy as np
import pytest

from deconfound import hub
from deconfound.data.contents import media_digests
from deconfound.data.drawn.clips import write_questions
from deconfound.data.questions import Context
from deconfound.pipelines.choices.features import extract_features
from deconfound.pipelines.choices.plan import media_keys
from deconfound.runtime.engine import Engine
from deconfound.runtime.settings import Resources
from deconfound.runtime.workspace import Workspace
from deconfound.scoring.clip_encoder import FeatureExtractor
from deconfound.scoring.clip_features import FeatureKind
from testbed.sound_clips import write_table


def stored(model, medium, files, tokens=1):
    engine, contexts = Engine(Workspace.open()), [Context(**{medium: str(f)}) for f in files]
    digests = media_digests(contexts, engine.workspace.digests)
    kind = FeatureKind(hub.pin(model, "encoder"), "encoder", medium, 2, tokens)
    media = media_keys(contexts, digests, engine.workspace)
    store = extract_features(kind, {c: c for c in contexts}, media, Resources(), engine)
    return [store.errors.get(context) or store.read(context) for context in contexts]


@pytest.mark.parametrize(
    ("family", "medium", "width"),
    [
        ("vit", "video", 32),
        ("clip", "video", 32),
        ("videomae", "video", 32),
        ("blip2", "video", 32),
        ("wav2vec2", "audio", 32),
        ("whisper", "audio", 16),
    ],
)
def test_any_kind_of_encoder_gives_a_vector_for_each_span(tmp_path, tiny, family, medium, width):
    write_table(tmp_path, 2, [], side=32)
    first, second = stored(tiny(family), medium, sorted(tmp_path.glob("clips/*")))
    assert first.shape == (2, 1, width) and not np.array_equal(first, second)


def test_features_are_kept_by_contents_and_made_again_if_lost(
    tmp_path, tiny, workspace, monkeypatch
):
    write_table(tmp_path, 1, [], side=32)
    (expected,) = stored(tiny("vit"), "video", [tmp_path / "clips/0.mp4"], tokens=None)
    assert expected.shape == (2, 17, 32)
    copy = shutil.copy(tmp_path / "clips/0.mp4", tmp_path / "copy.mp4")
    with monkeypatch.context() as patch:
        patch.delattr(FeatureExtractor, "load")
        np.testing.assert_array_equal(stored(tiny("vit"), "video", [copy], None)[0], expected)
    next(workspace.rglob("*.npy")).unlink()
    np.testing.assert_array_equal(stored(tiny("vit"), "video", [copy], None)[0], expected)


def test_a_silent_video_has_no_sound_and_a_damaged_one_an_error(tmp_path, tiny):
    write_questions(tmp_path, 1)
    (bad := tmp_path / "bad.mp4").write_bytes(b"not a video")
    silent, damaged = stored(tiny("wav2vec2"), "audio", [tmp_path / "clips/000.mp4", bad])
    assert silent is None and "bad.mp4" in damaged
