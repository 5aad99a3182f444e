"""The report of an audit of 50,000 questions: its size, and how soon its explorer answers.

python -m benchmarks.report
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

import deconfound
from benchmarks import timing
from testbed import result_files
from testbed.chromium import CHROMIUM, OFFLINE

_QUESTIONS = 50_000


def main(argv: Sequence[str] | None = None) -> dict[str, dict]:
    if not CHROMIUM:
        print("report is left out: it needs Chromium on the PATH.")
        return {}
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as driver:
        runs = result_files.write_runs(Path(scratch), result_files.simulated(_QUESTIONS))
        file = Path(
            deconfound.audit(**runs, workspace=Path(scratch, "w"), quiet=True).out, "report.html"
        )
        page = driver.chromium.launch(executable_path=CHROMIUM, args=OFFLINE).new_page()

        def use() -> None:
            page.goto(file.as_uri())
            page.get_by_label("Search").fill("no such words")
            expect(page.get_by_role("status")).to_contain_text("0 of")

        seconds, _ = timing.timed(use)
        shown = page.get_by_role("status").inner_text()
        return {
            "report": {"megabytes": file.stat().st_size / 1e6, "seconds": seconds, "says": shown}
        }


if __name__ == "__main__":
    timing.show(main())
