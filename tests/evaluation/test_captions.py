import json
import math
import shutil
import subprocess
from importlib.resources import files

import numpy as np
import pytest
from pycocoevalcap.tokenizer.ptbtokenizer import PUNCTUATIONS

from deconfound.data.events import RELATIONS, Event
from deconfound.data.formats.visualcomet import Generation
from deconfound.evaluation.captions import score_generations
from deconfound.evaluation.captions_audit import co_occurrences
from deconfound.evaluation.captions_ptb import tokenize
from deconfound.evaluation.captions_ranking import accuracy_at_50, line_ups, recall

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="needs Java")

AWKWARD = [
    "He said, \"don't do it,\" and can't / won't go... PersonX's dog (big) [x] isn't 3.5 ft. tall",
    "cannot gonna wanna; Mr. Smith's e-mail: a@b.com U.S. etc. at 10:30 a.m. costs $5, 50% & more",
    "#1 and/or 1/2 1,000 1,2 3rd the boys' toys ___ x_y 'quoted' o'clock y'all ma'am 'em 'til",
    "a--b a - b -c d- ?! !! wait.what 1's 2'S i'm they're we've he'll she'd a|||b * + = < >",
    "café “curly” it\u2019s — … €5 go home.then ok,fine 5th-grade 20-year-old -5 .5 5. AT&T r&b",
]


def stanford(sentences):
    jar = files("pycocoevalcap.tokenizer") / "stanford-corenlp-3.4.1.jar"
    command = [
        "java",
        "-Dfile.encoding=UTF-8",
        "-cp",
        str(jar),
        "edu.stanford.nlp.process.PTBTokenizer",
    ]
    done = subprocess.run(
        [*command, "-preserveLines", "-lowerCase"],
        input="\n".join(sentences),
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    lines = done.stdout.split("\n")[: len(sentences)]
    return [" ".join(word for word in line.split() if word not in PUNCTUATIONS) for line in lines]


@needs_java
def test_tokens_are_stanfords():
    assert list(map(tokenize, AWKWARD)) == stanford(AWKWARD)


@needs_java
def test_tokens_are_stanfords_on_real_sentences(real_data):
    names = ("atomic/train_annots", "atomic/val_annots", "visualcomet/model_written_annots")
    records = [r for name in names for r in json.loads((real_data / f"{name}.json").read_text())]
    texts = [text for r in records for text in [r["event"], *(t for k in RELATIONS for t in r[k])]]
    sentences = sorted({" ".join(text.split()) for text in texts} - {""})
    differing = [
        s for s, own in zip(sentences, stanford(sentences), strict=True) if tokenize(s) != own
    ]
    assert len(sentences) > 30_000 and not differing


def test_metrics_on_a_worked_example_need_no_java(monkeypatch):
    monkeypatch.setenv("PATH", "")
    events = [
        Event("val", 0, "a", before=("Open the door.",), after=("greet 2 warmly",)),
        Event("val", 1, "b"),
    ]
    generations = [
        Generation(0, "before", ("open the window",)),
        Generation(0, "after", ("greet 2 warmly", "greet 3 warmly")),
        Generation(1, "after", ("has no reference",)),
    ]
    training = [Event("train", 0, "c", intent=("greet 7 warmly",))]
    scores = score_generations(generations, events, training)
    assert scores.metrics["bleu2"] == pytest.approx(math.sqrt(7 / 9 * 3 / 6))
    assert scores.metrics["before/bleu2"] == pytest.approx(math.sqrt(2 / 3 * 1 / 2))
    assert (scores.metrics["unique"], scores.metrics["novel"]) == (2 / 3, 1 / 3)
    assert scores.metrics["cider"] > 0 and "intent/cider" not in scores.metrics
    assert scores.metrics["meteor"] is None
    assert scores.notes == ["METEOR is not computed: it needs Java, which is not on the PATH."]


@needs_java
def test_empty_outputs_line_breaks_bars_and_a_german_locale_leave_meteor_right(monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Duser.language=de -Duser.country=DE")
    monkeypatch.setenv("LC_ALL", "de_DE.ISO-8859-1")
    events = [Event("val", 0, "a", before=("go to ||| the café",), intent=("sit",), after=("...",))]
    generations = [
        Generation(0, "before", ("go\nto\r\nthe ||| café", "go | to the\u2028café")),
        Generation(0, "intent", ("", "|||", "\n")),
        Generation(0, "after", ("", "leave")),
    ]
    metrics = score_generations(generations, events).metrics
    assert [metrics[f"{relation}/meteor"] for relation in RELATIONS] == [1, 0, 0]
    assert 0 < metrics["meteor"] < 1 and metrics["after/cider"] == 0


def test_a_java_that_fails_is_reported_and_the_rest_is_computed(tmp_path, monkeypatch):
    java = tmp_path / "java"
    java.write_text("#!/bin/sh\necho 'No runtime is present' >&2\nexit 1\n")
    java.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    events = [Event("val", 0, "a", after=("sit down",))]
    scores = score_generations([Generation(0, "after", ("sit down",))], events)
    assert scores.metrics["meteor"] is None and scores.metrics["bleu2"] == pytest.approx(1)
    assert "No runtime is present" in scores.notes[0]


def test_line_ups_hold_the_references_and_48_other_sentences():
    events = [Event("val", n, "e", before=(f"a{n}", "same"), after=(f"b{n}",)) for n in range(40)]
    ((before, after),) = line_ups(events, events[3:4], seed=0)
    assert before.sentences[:2] == [("before", "a3"), ("before", "same")]
    assert (before.references, after.references, len(set(before.sentences))) == (2, 1, 50)
    assert line_ups(events, events, seed=0)[3] == [before, after]
    assert line_ups(events[:5], events[:1], seed=0) == [[]]

    scores = -np.arange(50.0)
    scores[1] = -100
    assert accuracy_at_50([(before, scores), (after, scores)]) == {
        "acc50": 0.75,
        "before/acc50": 0.5,
        "after/acc50": 1.0,
    }


def test_a_model_that_cannot_tell_sentences_apart_recalls_nothing():
    assert recall(np.zeros(50), references=4) == 0


def test_the_audit_tells_following_training_from_following_the_references():
    def events(split, sentence):
        texts = ["truck"] * 6 + ["other"] * 7
        return [Event(split, n, text, after=(sentence,)) for n, text in enumerate(texts)]

    rows = {
        row: [Generation(n, "after", (sentence,)) for n in range(13)]
        for row, sentence in {
            "biased": "Get out quickly",
            "right": "drive away.",
            "elsewhere": "drive away book",
        }.items()
    }
    (found,) = co_occurrences(
        "event",
        lambda e: [e.text],
        events("train", "get out"),
        events("val", "drive away"),
        rows,
        5,
    )
    assert (found.confounder, found.lean("biased"), found.lean("right")) == (
        "truck",
        pytest.approx(2 / 3),
        -1,
    )
    assert (found.gap("right"), found.gap("elsewhere"), found.overused("elsewhere")) == (
        0,
        pytest.approx(1 / 3),
        ("book", 1, 0),
    )
    assert found.plot().startswith(b"\x89PNG")
