"""The command line. Each command parses, calls one function and prints."""

import atexit
import gc
import io
import json
import os
import re
import signal
import sys
import traceback
from contextlib import suppress
from typing import Annotated, Any, Literal

import typer

import deconfound
from deconfound.environment import environment
from deconfound.runtime.tracking_helper import helping

app = typer.Typer(
    help="Measure how much a multimodal model leans on language priors, and remove that bias.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Job = Annotated[str, typer.Argument(metavar="JOB", help="A job file.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Changes to the job, as in vcda.noise=logistic."),
]
OutFolder = Annotated[str | None, typer.Option(metavar="DIR", help="By default in the workspace.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show Ray's logs and tracebacks.")]


@app.command(context_settings={"ignore_unknown_options": True})
def audit(
    words: Annotated[
        list[str],
        typer.Argument(metavar="JOB | RUN | --full FILE... [--blind FILE...] [KEY=VALUE]..."),
    ],
    out: OutFolder = None,
    verbose: Verbose = False,
) -> None:
    """Measure how far a model and a benchmark lean on language, with no training.

    Give a job, whose model is scored, a finished run, or the result files of lmms-eval, VLMEvalKit
    or lm-evaluation-harness: after --full those with the media, and after --blind those without.
    """
    # Click has no option that takes any number of values, as a shell's glob gives them.
    lists: dict[str, list[str]] = {"JOB": [], "--full": [], "--blind": []}
    overrides, current = [], "JOB"
    for word in words:
        name, equals, value = word.partition("=")
        if name in ("--full", "--blind"):
            lists[current := name] += [value] if equals else []
        elif word.startswith("-"):
            raise typer.BadParameter(f"there is no option {name}")
        elif equals and re.fullmatch(r"[\w.]+", name) and not os.path.exists(word):
            overrides.append(word)
        else:
            lists[current].append(word)
    if empty := [name for name in ("--full", "--blind") if name in words and not lists[name]]:
        raise typer.BadParameter(f"{empty[0]} needs a file after it")
    job, stray = next(iter(lists["JOB"]), None), lists["JOB"][1:]
    files: dict[str, Any] = {side: lists[f"--{side}"] or None for side in ("full", "blind")}
    # Without a model it is short, and idle BLAS threads would spin on the core of the helper.
    with environment({} if job else {"OPENBLAS_NUM_THREADS": "1"}), helping():
        print(deconfound.audit(job, stray + overrides, **files, out=out, verbose=verbose))


@app.command()
def prune(
    audits: Annotated[list[str], typer.Argument(metavar="AUDIT...", help="Folders or MLflow ids.")],
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="A .jsonl, .json, .parquet, .csv or .tsv.")
    ] = None,
    budget: Annotated[float, typer.Option(help="The largest share to remove.")] = 0.75,
    seed: int = 0,
) -> None:
    """Keep the questions of an audited benchmark that need their context."""
    print(deconfound.prune(audits, out=out, budget=budget, seed=seed))


@app.command()
def demo(
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[dcvc|ddnet] [KEY=VALUE]...")
    ] = None,
    out: OutFolder = None,
    verbose: Verbose = False,
) -> None:
    """Run a method on data that it draws, with real models."""
    words = arguments or []
    method = words.pop(0) if words and "=" not in words[0] else "dcvc"
    print(deconfound.demo(method, words, out=out, verbose=verbose))


@app.command()
def check(job: Job, overrides: Overrides = None) -> None:
    """Report a job's faults, and whether `extract`, `audit` and `run` would stop."""
    findings = deconfound.check(job, overrides or ())
    print(findings)
    raise typer.Exit(0 if findings.can_run else 1)


@app.command()
def doctor(
    job: Annotated[str | None, typer.Argument(metavar="[JOB]", help="A job file.")] = None,
    overrides: Overrides = None,
    verbose: Verbose = False,
) -> None:
    """Try the stores, each kind of node and a sample of a job, before a long run."""
    diagnosis = deconfound.doctor(job, overrides or (), verbose=verbose)
    print(diagnosis)
    raise typer.Exit(0 if diagnosis.can_run else 1)


@app.command()
def extract(
    job: Job,
    overrides: Overrides = None,
    out: Annotated[str | None, typer.Option(metavar="FILE", help="A Parquet file.")] = None,
    verbose: Verbose = False,
) -> None:
    """Run the extraction stage alone."""
    table = deconfound.extract(job, overrides or (), out=out, verbose=verbose)
    print(f"{len(table)} rows are in {out or 'the workspace'}.")


@app.command()
def run(
    job: Job, overrides: Overrides = None, out: OutFolder = None, verbose: Verbose = False
) -> None:
    """Run every stage of a job, reusing what is stored."""
    with helping():
        print(deconfound.run(job, overrides or (), out=out, verbose=verbose))


@app.command()
def sweep(
    job: Job,
    space: Annotated[str, typer.Argument(metavar="SPACE", help="A search space file.")],
    overrides: Overrides = None,
    trials: Annotated[
        int | None, typer.Option(min=1, help="Settings to try; 20 by default.")
    ] = None,
    grid: Annotated[bool, typer.Option("--grid", help="Try every combination of choices.")] = False,
    seeds: Annotated[int, typer.Option(min=1, help="Runs of each setting.")] = 1,
    score_all: Annotated[
        bool, typer.Option("--score-all", help="For a study: score all of a grid on validation.")
    ] = False,
    out: OutFolder = None,
    verbose: Verbose = False,
) -> None:
    """Search on the holdout, then run the best setting in full."""
    how: dict[str, Any] = {"trials": trials, "grid": grid, "seeds": seeds, "score_all": score_all}
    print(deconfound.sweep(job, space, overrides or (), **how, out=out, verbose=verbose))


@app.command(context_settings={"allow_interspersed_args": False})
def submit(
    command: Annotated[list[str], typer.Argument(metavar="run|audit|sweep|extract|doctor ...")],
    address: Annotated[str, typer.Option(metavar="URL", help="The Ray dashboard's address.")],
    detach: Annotated[bool, typer.Option("--detach", help="Return once it is submitted.")] = False,
) -> None:
    """Run a command on a cluster, through the Ray Jobs API."""
    raise typer.Exit(deconfound.submit(address, command, detach=detach).exit_code)


@app.command()
def predict(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's folder or MLflow id.")],
    data: Annotated[str, typer.Argument(metavar="DATA", help="A file of questions or events.")],
    overrides: Overrides = None,
    out: Annotated[str | None, typer.Option(metavar="FILE", help="By default, printed.")] = None,
    format: Annotated[
        str | None,
        typer.Option(help="A benchmark's name, to write its submission file."),
    ] = None,
    row: Annotated[
        str | None, typer.Option(help="`deconfounded` answers from the context's evidence alone.")
    ] = None,
    verbose: Verbose = False,
) -> None:
    """Apply a trained model to new data."""
    made = deconfound.predict(
        run, data, overrides or (), out=out, format=format, row=row, verbose=verbose
    )
    print(f"{made.count} predictions are in {out}." if out else made.text.rstrip("\n"))


@app.command()
def score(
    predictions: str,
    references: str,
    format: Annotated[str, typer.Option(help="The benchmark's name, such as nextqa.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Compute a benchmark's official metrics."""
    from deconfound.evaluation.table import shown

    metrics = deconfound.score(predictions, references, format)
    lines = (f"{name}: {shown(name, value)}" for name, value in metrics.items())
    print(json.dumps(metrics) if as_json else "\n".join(lines))


@app.command()
def compare(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Folders or MLflow ids.")],
    format: Literal["text", "markdown", "csv", "latex", "html"] = "text",
    row: Annotated[list[str] | None, typer.Option(help="Show only this row; repeatable.")] = None,
) -> None:
    """Put runs in one table, or rank audits, on the examples that they share."""
    comparison = deconfound.compare(runs, rows=row)
    print(comparison.render(format), end="")
    for note in comparison.notes:
        print(note, file=sys.stderr)


@app.command()
def ui(port: int = 5000, browser: bool = True) -> None:
    """Open the MLflow UI on this workspace."""
    deconfound.ui(port=port, browser=browser)


@app.command()
def workspace(
    remove: Annotated[
        list[str] | None, typer.Option(metavar="KIND[/KEY]", help="Delete these; repeatable.")
    ] = None,
) -> None:
    """List what the workspace holds, with sizes, or remove some of it."""
    print(deconfound.workspace(remove=remove or ()))


@app.command()
def examples(folder: Annotated[str, typer.Argument(metavar="DIR")] = ".") -> None:
    """Copy the shipped job files and search spaces into a folder."""
    print("\n".join(deconfound.examples(folder)))


def _leave_at_once(status: list[int]) -> None:
    """Skips unloading the libraries, which with torch takes a sixth of a short command's time."""
    if status:
        with suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status[0])


def _run_command() -> int:
    """Returns the exit status, and shows our own errors without a traceback."""
    try:
        app(prog_name="deconfound")
    except SystemExit as ending:
        return int(ending.code or 0)
    except deconfound.DeconfoundError as error:
        if {"-v", "--verbose"} & set(sys.argv):
            traceback.print_exc()
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, deconfound.InputError) else 1
    return 0


def main() -> None:
    """Runs the command line."""
    # The imports make a million objects and no garbage, so the first collection waits for more.
    gc.set_threshold(1_500_000)
    gc.callbacks.append(lambda *_: gc.set_threshold(100_000))
    status: list[int] = []
    atexit.register(_leave_at_once, status)  # before the libraries' handlers, so it runs after them
    # A cluster stops a job with SIGTERM, which should close its runs as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a user's text may not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    status.append(_run_command())
    sys.exit(status[0])
