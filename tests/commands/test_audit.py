"""`audit`, `prune` and `compare` on result files."""

import json
import shutil
import socket
import subprocess
import sys

import numpy as np
import pandas
import pytest

import deconfound
from deconfound.errors import InputError
from deconfound.runtime.records import Record
from deconfound.runtime.tracking_helper import helping
from deconfound.runtime.tracking_proxy import start_run
from deconfound.runtime.workspace import Workspace
from testbed import result_files as files
from tests.jobs import cli, outcome_of, read_lines, runs

pytestmark = pytest.mark.usefixtures("store")
REFUSAL = "A video is needed to answer this."


def share(rows, condition):
    return pytest.approx(np.mean([condition(row) for row in rows]))


def test_the_command_opens_with_the_verdict_and_writes_every_output(tmp_path, store):
    rows = files.simulated(600, planted=0.3)
    parts = [files.write_runs(tmp_path / str(i), rows[i::2]) for i in range(2)]
    full, blind = ([part[side] for part in parts] for side in ("full", "blind"))
    out = tmp_path / "out"
    output = cli(
        "audit",
        "--full",
        *full,
        "--blind",
        blind[0],
        f"--blind={blind[1]}",
        "name=mine",
        "--out",
        out,
    )
    assert (
        output.startswith("The model uses its context.") and "The benchmark has shortcuts" in output
    )
    metrics = json.loads((out / "metrics.json").read_text())
    raw = metrics["rows"]["raw"]
    assert (metrics["examples"], metrics["groups"], metrics["uses_context"]) == (600, 200, True)
    assert raw["accuracy"] == share(rows, lambda r: r["full"] == r["answer"])
    assert metrics["rows"]["blind"]["accuracy"] == share(rows, lambda r: r["blind"] == r["answer"])
    assert raw["fixed"] == share(rows, lambda r: r["full"] == r["answer"] != r["blind"])
    assert raw["broke"] == share(rows, lambda r: r["blind"] == r["answer"] != r["full"])
    assert raw["context_gain"] == pytest.approx(raw["fixed"] - raw["broke"])
    right = [row for row in rows if row["full"] == row["answer"]]
    assert raw["also_right_blind"] == share(right, lambda r: r["blind"] == r["answer"])
    assert raw["also_right_blind/low"] < raw["also_right_blind"] < raw["also_right_blind/high"]
    assert raw["count/chosen/C"] == sum(row["full"] == 2 for row in rows)
    assert raw["letter_preference/C"] == share(
        rows, lambda r: (r["full"] == 2) - (r["answer"] == 2)
    )
    kind = [row for row in rows if row["category"] == "kind 3"]
    assert raw["type/kind 3/fixed"] == share(kind, lambda r: r["full"] == r["answer"] != r["blind"])
    assert raw["type/kind 3/context_gain/low"] < raw["context_gain/low"]

    table = (
        pandas.read_parquet(out / "questions.parquet")
        .set_index("id")
        .loc[[str(r["id"]) for r in rows]]
    )
    assert table["blind/answer"].tolist() == ["ABCD"[row["blind"]] for row in rows]
    assert (
        table["shortcut_score"].between(0, 1).all()
        and table["question"].iloc[0] == rows[0]["question"]
    )
    page = (out / "report.html").read_text()
    assert (
        page.index("The model uses its context") < page.index("By category")
        and files.GIVEAWAY in page
    )
    (tracked,) = runs(store)
    assert (tracked.info.run_name, tracked.info.status) == ("audit of mine", "FINISHED")
    assert tracked.data.metrics["val/raw/context_gain"] == pytest.approx(raw["context_gain"])
    for again in (
        deconfound.audit(out / "job.yaml"),
        deconfound.audit(full=out / "questions.parquet"),
    ):
        assert again.rows["raw"] == raw


def test_result_files_load_neither_ray_nor_a_model(tmp_path):
    given = files.write_runs(tmp_path, files.simulated(30))
    script = f"import sys, deconfound; deconfound.audit(**{given}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "mlflow" in loaded and {"ray", "torch", "transformers"}.isdisjoint(loaded)


def test_refusals_are_wrong_shown_and_not_taken_for_looking(tmp_path):
    rows = files.simulated(900, seen=0, known=0.5)
    rows = [row | {"blind": REFUSAL} if row["id"] % 3 == 0 else row for row in rows]
    found = deconfound.audit(**files.write_runs(tmp_path, rows))
    assert found.examples == 900 and found.rows["blind"]["count/unread"] == 300
    assert found.rows["blind"]["accuracy"] == share(rows, lambda r: r["blind"] == r["answer"])
    assert f"{REFUSAL!r} (300)" in str(found) and "declines to guess" in str(found)
    assert (
        found.questions["blind/answer"][0] == ""
        and found.questions["prediction_blind"][0] == REFUSAL
    )


def test_a_full_run_alone_says_how_to_get_the_blind_one(tmp_path):
    found = deconfound.audit(full=files.write_runs(tmp_path, files.simulated(60))["full"])
    assert found.uses_context is None and found.rows["raw"]["context_gain"] is None
    assert "doc_to_visual" in str(found) and {"raw", "shortcuts"} == found.rows.keys()


def test_data_frames_give_what_files_give_and_probabilities_add_measures(tmp_path):
    rows = files.simulated(90)
    frames = {s: pandas.DataFrame([files.own_table(r, s) for r in rows]) for s in ("full", "blind")}
    found = deconfound.audit(**frames, out=tmp_path / "out")
    assert found.rows == deconfound.audit(**files.write_runs(tmp_path, rows, files.lm_eval)).rows
    assert found.rows["raw"]["gain_in_probability"] > 0 and found.rows["blind"]["nll"] > 0
    assert deconfound.audit(tmp_path / "out/job.yaml").rows == found.rows


def test_circular_pair_and_official_scores(tmp_path):
    rows = [
        {"index": i + 10**6 * s, "question": f"q{i}", "A": "xy"[s], "B": "yx"[s], "answer": "AB"[s]}
        | {"prediction": "AB"[s] if i < 3 else "A", "pair": i // 2, "category": "ab"[i > 0]}
        for i in range(4)
        for s in range(2)
    ]
    file = files.write(tmp_path / "a.tsv", rows)
    raw = deconfound.audit(None, ["data.format=MMBench"], full=file).rows["raw"]
    assert (raw["accuracy"], raw["pair_accuracy"]) == (7 / 8, 0.5)
    assert raw["circular_accuracy"] == raw["official"] == 0.75
    raw = deconfound.audit(None, ["data.format=mvbench"], full=file).rows["raw"]
    assert raw["official"] == pytest.approx((1 + 5 / 6) / 2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--blind", "blind.jsonl"], "--full FILE"),
        (["full.jsonl"], "is not a job file"),
        (["--full", "full.jsonl", "--blind"], "--blind needs a file"),
        (["--full", "full.jsonl", "--blnd", "x"], "no option --blnd"),
        (["--full", "nothing.jsonl"], "nothing.jsonl: no such file"),
        (["--full", "bare.jsonl"], "bare.jsonl holds no model's answers"),
        (["--full", "unlabelled.jsonl"], "data.columns={answer: NAME}"),
        (["--full", "full.jsonl", "--out", "."], "has its own metrics.json"),
    ],
)
def test_mistakes_get_a_short_error(tmp_path, words, message):
    files.write_runs(tmp_path, files.simulated(9))
    row = {"question": "q", "options": ["a", "b"]}
    files.write(tmp_path / "bare.jsonl", [row | {"answer": "A"}])
    files.write(tmp_path / "unlabelled.jsonl", [row | {"prediction": "A"}])
    (tmp_path / "metrics.json").write_text("mine")
    output = cli("audit", *words, cwd=tmp_path, status=2)
    assert message in output and "Traceback" not in output


def test_compare_ranks_by_accuracy_and_by_gain(tmp_path):
    for name, (seen, known) in {"looks": (0.4, 0.0), "knows": (0.0, 0.6)}.items():
        rows = files.simulated(600, seen=seen, known=known)
        layout = files.lmms_eval if seen else files.own_table
        deconfound.audit(
            **files.write_runs(tmp_path, rows[:: 1 if seen else -1], layout), out=tmp_path / name
        )
    header, *lines = deconfound.compare([tmp_path / "looks", tmp_path / "knows"]).table
    knows, looks = (dict(zip(header, line, strict=True)) for line in lines)
    assert knows["audit"].endswith("knows") and (knows["rank"], knows["gain_rank"]) == ("1", "2")
    assert (looks["rank"], looks["gain_rank"]) == ("2", "1")
    assert float(looks["p"]) < 0.01 and float(knows["gain_p"]) < 0.01
    deconfound.audit(**files.write_runs(tmp_path, files.simulated(30, 1)), out=tmp_path / "other")
    with pytest.raises(InputError, match="no question in common"):
        deconfound.compare([tmp_path / "looks", tmp_path / "other"])


def test_a_comparisons_chart_has_its_tables_intervals_however_audits_group(tmp_path):
    deconfound.audit(**files.write_runs(tmp_path, files.simulated(300)), out=tmp_path / "fine")
    table = pandas.read_parquet(tmp_path / "fine/questions.parquet")
    shutil.copytree(tmp_path / "fine", tmp_path / "coarse")
    coarse = table.assign(group=[str(i % 10) for i in range(len(table))])
    coarse.to_parquet(tmp_path / "coarse/questions.parquet")
    compared = deconfound.compare([tmp_path / "fine", tmp_path / "coarse"])
    for bar, line in zip(compared.page.chart.bars, compared.table[1:], strict=True):
        assert line[1].endswith(f"[{bar.low:.1f}, {bar.high:.1f}]")


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet", ".csv"])
def test_a_pruned_file_is_read_by_audit_and_by_run(tmp_path, tiny, suffix):
    rows = files.simulated(600, planted=0.3)
    before = deconfound.audit(**files.write_runs(tmp_path, rows, files.lm_eval))
    pruned = deconfound.prune(before.run_id, out=(out := tmp_path / f"kept{suffix}"))
    assert (
        tmp_path / "kept.ids.txt"
    ).read_text().split() == pruned.ids and "random removal" in str(pruned)
    after, kept = deconfound.audit(full=out), [rows[int(name)] for name in pruned.ids]
    assert after.examples == len(kept) < 500 and after.rows["shortcuts"]["vs_chance"] < 0.1
    assert after.rows["blind"]["accuracy"] == share(kept, lambda r: r["blind"] == r["answer"])
    calibrator = {"encoder": tiny("bert"), "freeze_encoder": True}
    job = {
        "method": "dcvc",
        "data": {"val": str(out)},
        "calibrator": calibrator,
        "train": {"epochs": 1},
    }
    assert outcome_of(job).rows["blind"]["accuracy"] is not None


def test_prune_replaces_no_file_of_the_user_s(tmp_path):
    given = files.write_runs(tmp_path, files.simulated(90))
    audited = deconfound.audit(**given).out
    assert "has its own full.jsonl" in cli("prune", audited, "--out", given["full"], status=2)
    assert len(read_lines(given["full"])) == 90


def test_run_takes_result_files_with_probabilities_and_names_the_cause_without(tmp_path, tiny):
    def job_on(layout):
        given = files.write_runs(tmp_path, files.simulated(90), layout)
        calibrator = {"encoder": tiny("bert"), "freeze_encoder": True}
        data = {"val": given["full"], "blind": given["blind"]}
        return {"method": "dcvc", "data": data, "calibrator": calibrator, "train": {"epochs": 1}}

    rows = outcome_of(job_on(files.lmms_eval_losses)).rows
    assert rows["raw"] == outcome_of(job_on(files.lm_eval)).rows["raw"]
    assert rows["raw"]["accuracy"] > rows["blind"]["accuracy"]
    with pytest.raises(InputError, match="generated text and no probabilities"):
        outcome_of(job_on(files.lmms_eval))


@pytest.mark.parametrize(
    ("pattern", "right", "verdict"),
    [
        ("llava_next_mistral*", (237, 245), "The model does not use its context."),
        ("llava_next_llama3*", (248, 246), "The model does not use its context."),
        ("Gemini*result.xlsx", (307, 261), "The model uses its context."),
    ],
)
def test_worldmedqa_gives_its_known_values(real_data, pattern, right, verdict):
    given = {side: real_data / "worldmedqa" / side / pattern for side in ("full", "blind")}
    found = deconfound.audit(None, ["data.columns={answer: correct_option}"], **given)
    assert found.examples == 568 and str(found).startswith(verdict)
    assert (found.rows["raw"]["count/right"], found.rows["blind"]["count/right"]) == right
    assert (
        found.rows == deconfound.audit(**given).rows and "type/spain/accuracy" in found.rows["raw"]
    )


def test_free_text_is_read_as_gemini_s_judge_read_it(real_data):
    for side in ("full", "blind"):
        ours, judge = (
            deconfound.audit(full=real_data / "worldmedqa" / side / f"Gemini*{end}.xlsx").questions
            for end in ("english", "result")
        )
        is_read = ours["raw/answer"] != ""
        assert (ours["raw/answer"] == judge["raw/answer"])[is_read].mean() > 0.99
        assert 0 <= judge["raw/right"].sum() - ours["raw/right"].sum() <= 12


def test_the_command_s_helper_reports_a_bad_store_and_closes_an_abandoned_run(tmp_path, store):
    given = files.write_runs(tmp_path, files.simulated(9))
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{unanswered.getsockname()[1]}"}
        output = cli("audit", "--full", given["full"], env=address, status=2)
    assert "no server answers" in output and "Traceback" not in output
    with helping():
        start_run(Workspace.open(), "deconfound", "left open", "job").log(Record(metrics={"a": 1}))
    (left,) = runs(store)
    assert (left.info.status, left.data.metrics) == ("KILLED", {"a": 1})


def test_swapped_runs_are_pointed_out_and_pooled_ones_refused(tmp_path):
    given = files.write_runs(tmp_path, files.simulated(300), files.own_table)
    found = deconfound.audit(full=given["blind"], blind=given["full"])
    assert found.uses_context is False and "not swapped" in str(found)
    with pytest.raises(InputError, match="300 questions are answered again"):
        deconfound.audit(full=list(given.values()))
