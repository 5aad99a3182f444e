"""The MLflow UI in a real browser. Needs Chromium on the PATH.

With DECONFOUND_SCREENSHOTS set to a folder, it leaves a picture of each page there.
"""

import os
import shutil
import signal
from contextlib import contextmanager, suppress

import pytest
from playwright.sync_api import Error as PlaywrightError
from playwright.sync_api import expect, sync_playwright

from tests.jobs import ROOT, children, cli, logits_job, runs, start, write_job
from tests.servers import free_port

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_OFFLINE = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
]


@contextmanager
def ui_page():
    """A page that is open on the address that `deconfound ui` prints."""
    server = start("ui", "--no-browser", "--port", free_port())
    try:
        address = next(line for line in server.stdout if line.startswith("MLflow UI")).split()[2]
        with sync_playwright() as driver:
            browser = driver.chromium.launch(executable_path=CHROMIUM, args=_OFFLINE)
            page = browser.new_page(viewport={"width": 1500, "height": 850})
            page.set_default_timeout(90_000)
            expect.set_options(timeout=90_000)
            page.goto(address)
            with suppress(PlaywrightError):  # MLflow's assistant covers a quarter of the page
                page.locator('[data-component-id="mlflow.assistant.chat_panel.close"]').click(
                    timeout=20_000
                )
            yield page
    finally:
        server.send_signal(signal.SIGINT)
        server.communicate()


def look(page, name, *texts):
    for text in texts:
        expect(page.get_by_text(text, exact=True).first).to_be_visible()
    if folder := os.environ.get("DECONFOUND_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png")


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the PATH")
def test_comparing_two_trials_and_opening_a_round(tmp_path, tiny, store):
    job = write_job(tmp_path, logits_job(tmp_path, tiny("bert")))
    cli("sweep", job, ROOT / "search_spaces/dcvc_noise.yaml", "--grid")
    first, second, _ = (run for run in runs(store) if run.info.run_name.startswith("trial"))
    (round_,) = children(store, first.info.run_id)
    with ui_page() as page:
        look(page, "runs", "my-job sweep", "my-job best")
        server, experiment = page.url.split("#")[0], first.info.experiment_id
        query = "workflowType=machine_learning"
        pair = f'["{first.info.run_id}","{second.info.run_id}"]'
        page.goto(f'{server}#/compare-runs?runs={pair}&experiments=["{experiment}"]&{query}')
        look(page, "comparison", "vcda.noise", "objective", second.data.params["vcda.noise"])
        page.goto(f"{server}#/experiments/{experiment}/runs/{round_.info.run_id}?{query}")
        look(page, "round", "VCDA round 1", "flipped", "holdout_accuracy_after")
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("flip_table.csv").first.click()
        look(page, "flips", "kept", "filter_confidence.png")
