"""Every harness's files give the same questions and answers, and strangers are refused."""

import json
import random

import numpy as np
import pytest

from deconfound.data.question_sets import read_splits
from deconfound.data.question_settings import QuestionData
from deconfound.errors import InputError
from deconfound.evaluation.picks import picks_in_files
from testbed import result_files as files
from tests.jobs import ROOT, read_lines

ROWS = files.simulated(24)
REAL_LOGS = ROOT / "tests/data/formats/results/real_logs"
"""As lm-evaluation-harness 0.4.13 and lmms-eval 0.7.3 wrote them, on its questions.jsonl."""


def read(full, blind=None, **settings):
    found = read_splits(QuestionData(val=full, blind=blind, **settings))
    return found.questions["val"], "\n".join(found.notes)


def choices(questions, row):
    shares = picks_in_files(questions)[row].shares
    return np.where(shares.any(1), shares.argmax(1), -1).tolist()


@pytest.mark.parametrize(
    ("layout", "suffix"),
    [
        (files.lmms_eval, ".jsonl"),
        (files.old_lmms_eval, ".jsonl"),
        (files.lmms_eval_losses, ".jsonl"),
        (files.lm_eval, ".jsonl"),
        (files.vlmevalkit, ".xlsx"),
        (files.vlmevalkit, ".tsv"),
        (files.vlmevalkit, ".json"),
        (files.own_table, ".jsonl"),
    ],
)
def test_each_layout_is_told_by_its_contents_and_joined_by_id(tmp_path, layout, suffix):
    full = files.write(tmp_path / f"a{suffix}", (layout(row, "full") for row in ROWS))
    shuffled = random.Random(0).sample(ROWS, len(ROWS))
    blind = files.write(tmp_path / f"b{suffix}", (layout(row, "blind") for row in shuffled))
    questions, _ = read(full, blind)
    assert [(q.id, q.text, list(q.options), q.answer, q.category) for q in questions] == [
        (str(r["id"]), r["question"], r["options"], r["answer"], r["category"]) for r in ROWS
    ]
    assert len({question.group for question in questions}) == 8
    assert choices(questions, "raw") == [row["full"] for row in ROWS]
    assert choices(questions, "blind") == [row["blind"] for row in ROWS]


def test_the_earliest_logs_are_one_json_object(tmp_path):
    logs = [files.old_lmms_eval(row, "full") for row in ROWS]
    whole = {"args": {}, "model_configs": {"task": "mine"}, "logs": logs}
    (path := tmp_path / "mine.json").write_text(json.dumps(whole, indent=4))
    assert choices(read(str(path))[0], "raw") == [row["full"] for row in ROWS]


def test_runs_of_two_harnesses_and_prompts_with_subtitles_are_joined(tmp_path):
    spoken = [r | {"question": f"Subtitles: line {r['id']}\n{r['question']}"} for r in ROWS]
    full = files.write_runs(tmp_path, spoken)["full"]
    blind = files.write_runs(tmp_path, ROWS, files.vlmevalkit, ".tsv")["blind"]
    assert [q.text for q in read(full, blind)[0]] == [row["question"] for row in ROWS]


@pytest.mark.parametrize(
    "change",
    [
        {"question": "What else?"},
        {"options": ["a", "b", "c", "d"]},
        {"answer": (ROWS[5]["answer"] + 1) % 4},
    ],
)
def test_one_id_with_two_questions_is_refused_with_an_example(tmp_path, change):
    other = [row | change if row["id"] == 5 else row for row in ROWS]
    blind = files.write_runs(tmp_path / "other", other)["blind"]
    with pytest.raises(InputError, match=r"not of the same.*full.jsonl, id 5.*blind.jsonl, id 5"):
        read(files.write_runs(tmp_path, ROWS)["full"], blind)


def test_a_few_missing_rows_are_counted_and_many_are_refused(tmp_path):
    full = files.write_runs(tmp_path, ROWS)["full"]
    questions, notes = read(full, files.write_runs(tmp_path / "a", ROWS[:-2])["blind"])
    assert len(questions) == 22 and "The blind run lacks 2 of 24" in notes
    half = files.write_runs(tmp_path / "b", ROWS[:12])
    with pytest.raises(InputError, match=r"blind run lacks 12 of 24.*id 12.*data.max_missing"):
        read(full, half["blind"])
    with pytest.raises(InputError, match="full run lacks 12 of 24"):
        read(half["full"], full)
    assert len(read(full, half["blind"], max_missing=0.5)[0]) == 12


def test_one_file_twice_and_two_models_as_one_run_are_refused(tmp_path):
    runs = files.write_runs(tmp_path, ROWS)
    with pytest.raises(InputError, match="as the full run and as the blind run"):
        read(runs["full"], runs["full"])
    with pytest.raises(InputError, match="answer the same questions"):
        read([runs["full"], runs["blind"]])


def test_ids_that_start_again_in_each_file_gain_its_name(tmp_path):
    sides = {"full": [], "blind": []}
    for seed, task in enumerate(["action_count", "scene"]):
        for side, paths in sides.items():
            records = [files.vlmevalkit(row, side) for row in files.simulated(6, seed)]
            bare = [{k: v for k, v in r.items() if k not in ("video", "category")} for r in records]
            paths.append(files.write(tmp_path / f"{side}_model_{task}_en.tsv", bare))
    questions, _ = read(sides["full"], sides["blind"][::-1])
    assert [q.id for q in questions[5:7]] == ["action_count/5", "scene/0"]
    assert {q.category for q in questions} == {"action_count", "scene"}
    assert len({question.group for question in questions}) == 12
    assert choices(questions, "blind")[6:] == [row["blind"] for row in files.simulated(6, 1)]


def test_a_template_that_many_videos_share_is_not_one_group(tmp_path):
    rows = [
        row | {"question": "Which way?", "options": list("nesw")} for row in files.simulated(40)
    ]
    bare = [files.lmms_eval(row, "full") | {"videomme_perception_score": 1} for row in rows]
    assert len({q.group for q in read(files.write(tmp_path / "a.jsonl", bare))[0]}) == 40


def judged(tmp_path, hit, log="Match Log: x. "):
    """Every reply is right, but the first names no option."""
    rows = [row | {"full": row["answer"] if row["id"] else "The usual one."} for row in ROWS]
    records = [files.vlmevalkit(row, "full") | {"hit": hit, "log": log} for row in rows]
    questions, notes = read(files.write(tmp_path / "m_judge_result.xlsx", records))
    return sum(q.reply_full.choice == q.answer for q in questions), notes


def test_a_judge_reads_what_we_cannot_unless_it_guessed_or_is_wrong(tmp_path):
    right, notes = judged(tmp_path, 1)
    assert right == 24 and "1 replies of the full run name no option" in notes
    assert (
        judged(tmp_path, 1, "Match Log: Failed to predict, thus randomly generate one. ")[0] == 23
    )
    right, notes = judged(tmp_path, 0)
    assert right == 23 and "`hit` contradicts the label in 23 rows" in notes
    right, notes = judged(tmp_path, 0, "Failed in Prefetching Rolling 1: Answer is B")
    assert right == 23 and "over all rotations" in notes


def test_a_glob_that_names_a_file_and_its_judged_copy_reads_each_question_once(tmp_path):
    judged(tmp_path, 1)
    files.write(tmp_path / "m.xlsx", [files.vlmevalkit(row, "blind") for row in ROWS])
    questions, notes = read(str(tmp_path / "*.xlsx"))
    assert choices(questions, "raw") == [row["answer"] for row in ROWS] and "passed over" in notes


def test_open_questions_are_counted_and_a_task_of_them_is_refused(tmp_path):
    records = [files.lmms_eval(row, "full") for row in ROWS]
    opened = [record | {"input": "How many mugs?", "target": "2"} for record in records]
    questions, notes = read(files.write(tmp_path / "a.jsonl", opened[:2] + records[2:]))
    assert len(questions) == 22 and "2 questions have no options" in notes
    with pytest.raises(InputError, match=r"b.jsonl, line 1: no options"):
        read(files.write(tmp_path / "b.jsonl", opened))


def test_a_field_inside_a_log_can_be_named_as_the_group(tmp_path):
    records = [files.lmms_eval(r, "full") | {"acc": {"scene": r["id"] // 12}} for r in ROWS]
    questions, _ = read(files.write(tmp_path / "a.jsonl", records), columns={"group": "scene"})
    assert {question.group for question in questions} == {"0", "1"}


@pytest.mark.parametrize("name", ["lm_eval_texts", "lm_eval_letters", "lmms_eval_replies"])
def test_a_real_harness_s_log_gives_that_harness_s_own_marks(name):
    questions, _ = read(str(log := REAL_LOGS / f"{name}.jsonl"))
    assert [(q.text, list(q.options), q.answer) for q in questions] == [
        (row["question"], row["choices"], row["label"])
        for row in read_lines(REAL_LOGS / "questions.jsonl")
    ]
    credit = picks_in_files(questions)["raw"].credit(np.array([q.answer for q in questions]))
    marks = [float(sample.get("acc", sample.get("exact_match"))) for sample in read_lines(log)]
    assert credit.tolist() == marks and 0 < sum(marks) < len(marks)


def test_a_log_whose_keys_were_reordered_reads_the_same(tmp_path):
    def turned(value):
        is_object = isinstance(value, dict)
        return {key: turned(value[key]) for key in reversed(value)} if is_object else value

    records = [files.lm_eval(row, "full") for row in ROWS]
    assert read(files.write(tmp_path / "a.jsonl", map(turned, records))) == read(
        files.write(tmp_path / "b.jsonl", records)
    )


@pytest.mark.parametrize("column", ["prediction", "logits_full"])
def test_leaving_out_the_answers_does_not_hide_an_unmapped_media_column(tmp_path, column):
    row = {"question": "q", "options": ["a", "b"], "answer": "A", "clip": "a.mp4", column: "x"}
    with pytest.raises(InputError, match="`clip` looks like `video`"):
        read(files.write(tmp_path / "a.jsonl", [row]), columns={column: None})
