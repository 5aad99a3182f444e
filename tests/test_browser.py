"""The reports and the MLflow UI in a real browser. Needs Chromium on the PATH.

With DECONFOUND_SCREENSHOTS set to a folder, it leaves a picture of each page there.
"""

import json
import os
import re
import shutil
import signal
import threading
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pandas
import pytest
from playwright.sync_api import Error as PlaywrightError
from playwright.sync_api import expect, sync_playwright

import deconfound
from deconfound.runtime.engine import Engine
from deconfound.runtime.ray.engine import RayEngine
from testbed import result_files
from testbed.chromium import CHROMIUM, OFFLINE
from tests.ddnet.tiny import tiny_job
from tests.jobs import LOGGING_SCORER, ROOT, clips_job, logits_job, start, wait_for
from tests.servers import free_port

WIDTHS = (1280, 390)
HOSTILE = '</script><img src=x onerror="document.title=1"> `a` <!--'
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the PATH"),
]


@pytest.fixture(scope="module")
def made(tmp_path_factory, tiny):
    """A report of each kind by name, with its MLflow run and artifact, all in one workspace."""
    folder, found = tmp_path_factory.mktemp("reports"), {}
    where = {"workspace": folder / "workspace", "quiet": True}

    def keep(name, result, file="report.html", run_id=None):
        found[name] = Path(result.out, file), run_id or result.run_id, file

    clips = clips_job(folder / "clips", LOGGING_SCORER, tiny("bert"), 20) | {
        "description": "Drawn."
    }
    logits = logits_job(folder, tiny("bert"))
    blindless = logits | {"data": logits["data"] | {"columns": {"logits_blind": None}}}
    rows = result_files.simulated(300, planted=0.3)
    rows[0]["question"] += HOSTILE
    with pytest.MonkeyPatch.context() as patch:
        for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
            patch.delenv(name, raising=False)
        patch.setenv("PYTHONPATH", str(ROOT))
        rates = {"calibrator.head_learning_rate": {"choices": [1e-2, 1e-3, 1e-4, 1e37]}}
        space = rates | {"calibrator.alpha": {"low": 0.01, "high": 0.1, "log": True}}
        swept = deconfound.sweep(
            logits | {"name": "mixed"}, space, ["train.epochs=24"], trials=16, **where
        )
        keep("sweep", swept.result, "sweep.html", swept.run_id)
        noise = {"vcda.noise": {"choices": ["gumbel", "gaussian"]}}
        seeded = deconfound.sweep(logits, noise, grid=True, seeds=3, **where)
        keep("seeds", seeded.result, "sweep.html", seeded.run_id)
        for name in ("train", "_compute", "for_small_work"):
            patch.setattr(RayEngine, name, getattr(Engine, name))
        patch.setattr(shutil, "which", lambda name: None)  # METEOR takes seconds
        keep("run", deconfound.run(clips, {"evaluate.conditions": ["shuffled"]}, **where))
        keep("blindless", deconfound.run(blindless, **where))
        keep("audit", deconfound.audit(**result_files.write_runs(folder / "runs", rows), **where))
        both = {"evaluate.baseline": True, "evaluate.context_gain": True}
        keep("ddnet", deconfound.run(tiny_job(folder / "ddnet", 80, 40, 0), both, **where))
    compared = deconfound.compare([swept.result.out, seeded.result.out], rows=["raw", "dcvc"])
    (folder / "compared.html").write_text(compared.render("html"))
    return SimpleNamespace(
        reports=found | {"comparison": (folder / "compared.html", None, None)},
        sweep=swept,
        folder=folder,
    )


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        expect.set_options(timeout=60_000)
        yield driver.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)


@pytest.fixture(scope="module")
def ui(made, browser):
    """A page that is open on the address that `deconfound ui` prints."""
    workspace = {"DECONFOUND_WORKSPACE": str(made.folder / "workspace")}
    server = start("ui", "--no-browser", "--port", free_port(), env=workspace)
    try:
        address = next(line for line in server.stdout if line.startswith("MLflow UI")).split()[2]
        threading.Thread(target=server.stdout.read, daemon=True).start()
        page = browser.new_page(viewport={"width": 1280, "height": 850})
        page.set_default_timeout(90_000)
        page.goto(address)
        with suppress(PlaywrightError):  # MLflow's assistant covers a quarter of the page
            page.locator('[data-component-id="mlflow.assistant.chat_panel.close"]').click(
                timeout=20_000
            )
        page.runs = address.split("?")[0]
        yield page
    finally:
        server.send_signal(signal.SIGINT)
        server.wait()


def look(page, name, *texts, is_whole=False):
    for text in texts:
        expect(page.get_by_text(text, exact=True).first).to_be_visible()
    if folder := os.environ.get("DECONFOUND_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", full_page=is_whole)


def opened(browser, made, kind, width=1280):
    page = browser.new_page(viewport={"width": width, "height": 844})
    page.faults = []
    page.on("pageerror", lambda error: page.faults.append(error))
    page.on("request", lambda asked: asked.url.startswith("http") and page.faults.append(asked))
    page.goto(made.reports[kind][0].as_uri())
    return page


def assert_nothing_is_out_of_sight(root):
    root.locator("body").evaluate(
        "() => document.querySelectorAll('details').forEach(d => d.open = true)"
    )
    wide = """e => [e, ...e.querySelectorAll('.table')]
        .filter(t => t.scrollWidth > t.clientWidth + 1).length"""
    wait_for(lambda: root.locator("html").evaluate(wide) == 0, seconds=10)


VERDICTS = {
    "run": "context",
    "blindless": "bias was not measured",
    "audit": "The model uses its context.",
    "ddnet": "The intervention",
    "sweep": "is the best",
    "seeds": "is the best",
    "comparison": "has the highest accuracy",
}


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("kind", VERDICTS)
def test_a_report_opens_with_its_answer_and_fits(made, browser, kind, width):
    page = opened(browser, made, kind, width)
    expect(page.locator(".verdict")).to_contain_text(VERDICTS[kind])
    expect(page.locator(".chart")).to_be_in_viewport(ratio=1)
    look(page, f"{kind}-{width}", "Model", "Data", "Date")
    assert_nothing_is_out_of_sight(page)
    look(page, f"{kind}-{width}-whole", is_whole=True)
    text = page.locator("body").inner_text()
    assert str(made.folder.parent) not in page.content() and "(right)" not in text
    assert "`" not in text.replace(HOSTILE, "") and "equation" not in text
    assert not page.locator("img:not([alt]), img[alt='']").count() and not page.faults


def test_each_report_says_what_it_has_and_lacks(made, browser):
    def text(kind):
        return opened(browser, made, kind).locator("body").text_content()

    blindless, sweep = text("blindless"), text("sweep")
    assert (
        "logits_blind" in blindless
        and "log loss" in blindless
        and "context changes" not in blindless
    )
    assert "Drawn." in text("run") and "Dictionaries" in text("ddnet")
    assert {trial.status for trial in made.sweep.trials} == {"finished", "stopped", "failed"}
    assert "were stopped early" in sweep and "not finite" in sweep and "--seeds" in sweep
    assert "95% interval over seeds" in text("seeds")


def assert_explores(root, made):
    table = pandas.read_parquet(made.reports["audit"][0].with_name("questions.parquet"))
    status, fixed = root.get_by_role("status"), table["raw/right"] > table["blind/right"]
    root.get_by_label("What changed").select_option("Fixed by the context")
    expect(status).to_have_text(f"{fixed.sum()} of 300 questions match.")
    root.get_by_label("Category").select_option(category := table["category"][0])
    root.get_by_label("Shortcut score").select_option("25% or more")
    chosen = fixed & (table["category"] == category) & (table["shortcut_score"] >= 0.25)
    expect(status).to_have_text(f"{chosen.sum()} of 300 questions match.")
    expect(root.locator(".question").first).to_contain_text(re.compile("no context: . ✗"))
    for menu in root.locator("select").all():
        menu.select_option(index=0)
    root.get_by_label("Search").fill("ONERROR")
    expect(root.locator(".question b")).to_have_text([table["question"][0]])
    assert not root.locator(".question img").count()


@pytest.mark.parametrize("width", WIDTHS)
def test_the_explorer_filters_searches_and_shows_frames(made, browser, width):
    assert_explores(page := opened(browser, made, "audit", width), made)
    assert page.title() != "1" and not page.faults
    page = opened(browser, made, "run", width)
    assert page.locator(".question img").first.evaluate("image => image.naturalWidth") > 400
    expect(page.locator(".question").first).to_contain_text("With shuffled frames:")
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".question")).to_have_count(10)


@pytest.mark.parametrize("width", WIDTHS)
def test_reports_work_inside_mlflow(made, ui, width):
    ui.set_viewport_size({"width": width, "height": 850})
    for kind, (_, run_id, file) in made.reports.items():
        if run_id:
            ui.goto(f"{ui.runs}/{run_id}/artifacts/{file}?workflowType=machine_learning")
            ui.reload()
            pane = ui.frame_locator("iframe")
            expect(pane.locator(".verdict")).to_contain_text(VERDICTS[kind])
            look(ui, f"mlflow-{kind}-{width}")
            if width > 1000:  # MLflow's own panels leave a phone's report no room
                assert_nothing_is_out_of_sight(pane)
                assert_explores(pane, made) if kind == "audit" else None


def test_mlflow_leads_with_the_result_and_compares_what_varied(made, ui):
    ui.set_viewport_size({"width": 1500, "height": 850})
    query, sweep = "workflowType=machine_learning", made.sweep
    ui.goto(f"{ui.runs}/{made.reports['run'][1]}?{query}")
    look(ui, "mlflow-run", "_result/accuracy", "Drawn.")
    expect(ui.get_by_text("questions.jsonl").first).to_be_visible()
    names = ui.get_by_role("link", name=re.compile(r"^(_result|by_epoch|holdout|val)\W"))
    expect(names.first).to_have_text(re.compile("^_result/"))
    ui.goto(f"{ui.runs}/{sweep.run_id}?{query}")
    expect(ui.get_by_text(re.compile(r"Trial \d+ is the best"))).to_be_visible()
    look(ui, "mlflow-sweep")
    ids = [
        next(t for t in sweep.trials if t.status == s).attempts[0].run_id
        for s in ("finished", "stopped")
    ]
    server, experiment = ui.runs.split("#")[0], ui.runs.split("/")[-2]
    ui.goto(f'{server}#/compare-runs?runs={json.dumps(ids)}&experiments=["{experiment}"]&{query}')
    look(ui, "mlflow-comparison", "calibrator.alpha", "objective")
    expect(ui.get_by_text(re.compile(r"\(stopped early\)")).first).to_be_attached()
    assert not ui.get_by_text("calibrator.encoder").count()
