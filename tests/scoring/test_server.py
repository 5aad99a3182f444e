"""Scoring through a server that misbehaves. test_llama_server.py has a real one."""

import base64
import io
import json
import signal
import time
import wave
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from scipy.special import log_softmax

import deconfound
from deconfound.errors import DeconfoundError, InputError
from deconfound.scoring.backends import pin_scorer
from deconfound.scoring.letters import read_letters
from deconfound.scoring.prompt import Ask, wording
from deconfound.scoring.settings import ScorerSettings
from tests import scorers
from tests.jobs import cli, clips_job, start, wait_for, write_job
from tests.model_server import ModelServer, serving, text_of

OPTIONS = ("red", "blue", "green", "grey")
ROWS = [
    {
        "question": f"Why {i}?",
        "options": OPTIONS,
        "context": f"text {i // 3}",
        "answer": "ABCD"[i % 4],
    }
    for i in range(24)
]
SECRET = "sk-not-a-real-key-12345"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with serving(ModelServer()) as served:
        yield served


def scored(server, rows=ROWS, model="model", **settings):
    keys = {f"scorer.{key}": value for key, value in settings.items()}
    overrides = {"scorer.server": server.address, "data.max_missing": 0.2} | keys
    return deconfound.score_questions(rows, model, overrides, quiet=True)


def expected(server, is_blind=False):
    prompts = [
        wording(
            "" if is_blind else r["context"], Ask(r["question"], OPTIONS), "Answer with the letter."
        )
        for r in ROWS
    ]
    return log_softmax([server.logp(prompt)[:4] for prompt in prompts], 1)


def job_for(server, folder):
    (folder / "q.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    scorer = {"model": "model", "server": server.address}
    return {"method": "dcvc", "data": {"val": str(folder / "q.jsonl")}, "scorer": scorer}


@pytest.mark.parametrize("owner", ["somebody", "sglang", "vllm"])
def test_scores_are_the_servers_and_none_is_asked_for_twice(server, owner):
    server.owner = owner
    options = {"top_logprobs": 20} if owner == "sglang" else {}
    for _ in range(2):
        found = scored(server, options=options)
        np.testing.assert_allclose(found.logp_full, expected(server))
        np.testing.assert_allclose(found.logp_blind, expected(server, is_blind=True))
        assert len(server.asked) == 2 * len(ROWS) and not found.notes
    is_begun = server.asked[0]["messages"][-1] == {"role": "assistant", "content": "Answer:"}
    assert is_begun == (owner != "somebody") == ("continue_final_message" in server.asked[0])


def test_contexts_run_side_by_side_and_a_contexts_questions_in_turn(server):
    spans = []

    def slow(body):
        began = time.monotonic()
        time.sleep(0.05)
        spans.append((text_of(body).split("\n")[0], began, time.monotonic()))

    server.interfere = slow
    scored(server, concurrency=4)
    assert server.most_at_once == 4
    for context in {row["context"] for row in ROWS}:
        own = sorted(span[1:] for span in spans if span[0] == context)
        assert len(own) == 3 and own[0][1] <= own[1][0] and own[1][1] <= own[2][0]


def test_letters_that_are_left_out_are_bounded_and_counted(server):
    server.most_listed = 2
    found, true = scored(server), expected(server)
    assert (found.logp_full.argmax(1) == true.argmax(1)).all()
    odds, true_odds = (own - own.max(1, keepdims=True) for own in (found.logp_full, true))
    assert (odds >= true_odds - 2e-3).all() and (odds > true_odds + 0.1).any()
    assert (
        "In 48 of 48 full and blind prompts" in found.notes[0] and "The 96 that" in found.notes[0]
    )


def test_vllm_is_asked_for_the_letters_by_id(server):
    server.owner, server.most_listed = "vllm", 2
    np.testing.assert_allclose(scored(server).logp_full, expected(server))


def test_a_bound_is_the_least_listed_or_else_all_that_is_left():
    def odds(*listed):
        score = read_letters([(text, np.log(p)) for text, p in listed], 2)
        assert score.bounded == 1
        return np.exp(score.logp[1] - score.logp[0])

    assert odds((" A", 0.4), ("A", 0.1), ("the", 0.05)) == pytest.approx(0.1, 0.01)
    assert odds(("A", 0.9), ("the", 0.091)) == pytest.approx(0.01)
    assert odds(("the", 0.3), ("A", 0.2)) < 1
    assert read_letters([("the", -0.1), ("C", -3.0)], 2) is None


def test_in_a_whole_reply_the_probabilities_are_read_where_its_letter_is(server):
    server.write = lambda body, letter: ["The", " answer", " is", letter, "."]
    np.testing.assert_allclose(scored(server).logp_full, expected(server))


@pytest.mark.parametrize("status", [429, 500, 503])
def test_a_busy_server_is_asked_again_when_it_says(server, status):
    times = []

    def busy(body):
        if text_of(body).startswith("text 2\nQuestion: Why 6?"):
            times.append(time.monotonic())
            return (status, {}, ("Retry-After", "1.2")) if len(times) == 1 else None
        return None

    server.interfere = busy
    np.testing.assert_allclose(scored(server).logp_full, expected(server))
    assert times[1] - times[0] >= 1.2


@pytest.mark.parametrize("fault", ["stall", (502, b"<html>"), (200, b"{"), (200, {}), (400, {})])
def test_a_request_that_keeps_failing_is_counted_and_alone_asked_for_next_time(server, fault):
    def fail(body):
        if text_of(body).startswith("text 2\nQuestion: Why 6?"):
            return (time.sleep(1.5) or (500, {})) if fault == "stall" else fault
        return None

    server.interfere = fail
    assert [i for i, e in enumerate(scored(server, timeout=1, retries=1).errors) if e] == [6]
    server.interfere = lambda body: None
    np.testing.assert_allclose(scored(server).logp_full, expected(server))
    assert len(server.answered) == 2 * len(ROWS)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ((401, {}), "answered 401"),
        ((429, {"error": {"code": "insufficient_quota"}}), "Add credit"),
        ((500, {}), "in a row failed|data.max_missing"),
    ],
)
def test_what_was_answered_before_a_job_stopped_is_not_paid_for_again(server, fault, cause):
    server.interfere = lambda body: fault if len(server.asked) > 20 else None
    with pytest.raises(DeconfoundError, match=cause):
        scored(server, retries=0)
    server.interfere = lambda body: None
    np.testing.assert_allclose(scored(server).logp_full, expected(server))
    assert len(server.answered) == 2 * len(ROWS)


def test_ctrl_c_ends_a_stalled_job_at_once_and_keeps_its_answers(server, tmp_path):
    server.interfere = lambda body: time.sleep(600) if len(server.asked) > 20 else None
    process = start(
        "extract", write_job(tmp_path, job_for(server, tmp_path)), "--out", tmp_path / "s.parquet"
    )
    wait_for(lambda: len(server.asked) > 20, process)
    time.sleep(1)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=20)
    server.interfere = lambda body: None
    scored(server)
    assert len(server.answered) == 2 * len(ROWS)


@pytest.mark.parametrize("owner", ["somebody", "vllm"])
def test_a_wrong_key_or_name_stops_it_at_once_with_the_cause(server, monkeypatch, owner):
    server.owner = owner
    with pytest.raises(InputError, match="Choose from model" if owner == "vllm" else "name other"):
        scored(server, model="other")
    server.key = "right"
    with pytest.raises(InputError, match=r"401.*Set OPENAI_API_KEY"):
        scored(server)
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    with pytest.raises(InputError, match=r"Incorrect API key.*Check OPENAI_API_KEY") as raised:
        scored(server)
    assert SECRET not in str(raised.value) and raised.value.__context__ is None and not server.asked


@pytest.mark.parametrize(
    "address", [f"http://me:{SECRET}@localhost", f"http://localhost?k={SECRET}"]
)
def test_a_key_in_the_address_is_refused_and_not_shown(address):
    with pytest.raises(InputError, match="OPENAI_API_KEY") as raised:
        deconfound.score_questions(ROWS, "model", {"scorer.server": address})
    assert "sk-" not in str(raised.value)


@pytest.mark.parametrize("owner", ["somebody", "vllm"])
def test_stored_scores_follow_the_model_and_not_the_address(server, owner):
    server.owner = owner
    scored(server)
    with serving(ModelServer(owner=owner)) as moved:
        scored(moved)
    server.weights = "second"
    np.testing.assert_allclose(scored(server).logp_full, expected(server))
    assert not moved.asked and len(server.asked) == 4 * len(ROWS)


def test_a_model_that_changes_during_a_job_stops_it(server):
    server.interfere = lambda body: setattr(server, "weights", "second")
    with pytest.raises(InputError, match="changed from model-first to model-second"):
        scored(server)


def test_stored_scores_serve_by_their_revision_when_the_server_is_down():
    with serving(ModelServer()) as server:
        scored(server)
        revision = pin_scorer(ScorerSettings(model="model", server=server.address), None).revision
    with pytest.raises(InputError, match=r"cannot be reached.*scorer.revision"):
        scored(server, retries=0)
    np.testing.assert_allclose(
        scored(server, retries=0, revision=revision).logp_full, expected(server)
    )
    with pytest.raises(InputError, match="Start the server"):
        scored(server, retries=0, revision="another")


def test_a_passage_is_cut_until_the_server_takes_it(server):
    overflow = 400, {"error": {"message": "This model's maximum context length is 50 tokens."}}
    server.interfere = lambda body: overflow if len(text_of(body)) > 300 else None
    rows = [row | {"context": "word " * 200} for row in ROWS[:9]]
    found = scored(server, [*rows, rows[0] | {"question": "Why? " * 60}])
    assert not any(found.errors[:9]) and "too long" in found.errors[9]
    assert any("For 9 questions the subtitles or context were cut" in note for note in found.notes)
    assert all(len(text_of(b)) > 240 for b in server.answered if "word" in text_of(b))


@pytest.mark.usefixtures("store")
@pytest.mark.parametrize("most_listed", [0, 20])
def test_an_audit_reads_replies_that_have_no_probabilities(server, tmp_path, most_listed):
    server.most_listed = most_listed
    server.write = lambda body, letter: (
        ["I need the text."] if text_of(body).startswith("Question: Why 1") else [letter]
    )
    job, labels = job_for(server, tmp_path), np.arange(len(ROWS)) % 4
    audit = deconfound.audit(job, {"audit.conditions": ["rotations"]}, quiet=True)
    is_read = np.array([not row["question"].startswith("Why 1") for row in ROWS])
    blind = ((expected(server, is_blind=True).argmax(1) == labels) & is_read).mean()
    assert audit.rows["raw"]["accuracy"] == pytest.approx(
        (expected(server).argmax(1) == labels).mean()
    )
    assert audit.rows["blind"]["accuracy"] == pytest.approx(blind)
    assert audit.rows["blind"]["count/unread"] == 11 and "nll" not in audit.rows["blind"]
    assert ("nll" in audit.rows["raw"]) == bool(most_listed) and "rotations" in audit.rows
    again = deconfound.audit(full=f"{audit.out}/questions.parquet", quiet=True)
    assert again.rows["raw"]["context_gain"] == audit.rows["raw"]["context_gain"]
    with pytest.raises(InputError, match="no letter's probability" if most_listed else "audit"):
        deconfound.extract(job, out=tmp_path / "scores.parquet", quiet=True)


@pytest.mark.usefixtures("store")
def test_a_run_sends_frames_and_leaves_the_key_nowhere(server, tmp_path, tiny):
    server.key = SECRET
    server.interfere = lambda body: (
        (400, {"error": {"message": SECRET}}) if len(server.asked) == 1 else None
    )
    job = clips_job(tmp_path, "model", tiny("bert"))
    job["scorer"] |= {"server": server.address, "concurrency": 1}
    key = {"OPENAI_API_KEY": SECRET}
    output = cli("run", write_job(tmp_path, job), "--verbose", env=key)
    assert "[key]" in output and SECRET not in output
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert not any(SECRET.encode() in file.read_bytes() for file in files)
    parts = Counter(str(body["messages"][0]["content"]).count("image/png") for body in server.asked)
    assert parts[2] == 40 and set(parts) == {0, 2}


def test_pictures_and_sound_arrive_unchanged(server):
    def sent(material, **settings):
        settings = ScorerSettings(model="model", server=server.address, **settings)
        scorers.scored(pin_scorer(settings, None).load("cpu", 0), material, scorers.ASKS[:1])
        return server.asked[-1]["messages"][0]["content"][:-1]

    def opened(text):
        return io.BytesIO(base64.b64decode(text))

    frames = [Image.open(opened(p["image_url"]["url"].split(",")[1])) for p in sent(scorers.VIDEO)]
    np.testing.assert_array_equal(frames, scorers.PIXELS)
    (video,) = sent(scorers.VIDEO, frames_as="video")
    assert [Image.open(opened(f)).size for f in video["video_url"]["url"].split(",")[1:]] == [
        (128, 96)
    ] * 4
    assert server.asked[-1]["media_io_kwargs"]["video"]["frames_indices"] == [0, 10, 20, 30]
    with wave.open(opened(sent(scorers.SOUND)[0]["input_audio"]["data"])) as sound:
        samples = np.frombuffer(sound.readframes(10**6), "<i2") / 32767
    np.testing.assert_allclose(samples, scorers.SOUND.audio, atol=1e-4)


@pytest.mark.parametrize("key", [{"lora": {}}, {"max_tokens": 99}, {"engine": "vllm"}])
def test_a_key_that_a_server_would_ignore_is_refused(server, key):
    with pytest.raises(InputError, match=r"does not go with scorer.server"):
        scored(server, **key)
