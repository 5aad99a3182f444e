"""Our engine beside llama.cpp's server, and our client beside bare requests to that server.

python -m benchmarks.peer_llama --data FOLDER [--gguf FILE]

The server is `llama-server` on the PATH, or LLAMA_SERVER. FILE is SmolVLM2-256M in float32, with
mmproj.gguf beside it; by default both are written here. Every timing starts a new server.
"""

import json
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from queue import SimpleQueue

import numpy as np
import requests as http
import torch
from PIL import Image

from benchmarks import scoring_work as work
from benchmarks import timing
from deconfound import kernels
from deconfound.data.media.video import read_video
from deconfound.data.questions import Context
from deconfound.scoring.backends import pin_scorer
from deconfound.scoring.extraction import BLIND, Request
from deconfound.scoring.letters import read_letters
from deconfound.scoring.prefix_tree import PrefixTree
from deconfound.scoring.prompt import read_material
from deconfound.scoring.settings import ScorerSettings
from testbed import gguf_files, llama_server

_FRAMES = 8
_TOLERANCE = 2e-2
"""llama.cpp keeps keys and values in half precision, and takes GELU from a table in it."""
_FOR_TEXT = [(slots, fused) for slots in (1, 4) for fused in ("on", "off")]
_FOR_VIDEO = [(1, "on"), (1, "off")]
"""The server's slots and its flash attention, of which the fastest setting counts."""


@dataclass(frozen=True, order=True)
class _Try:
    seconds: float
    tokens: int
    """Those that the server ran. `shown` also counts those that it had in its cache."""
    shown: int
    flags: list[str]
    answers: list[np.ndarray]


def _client(model: Path, address: str):
    return pin_scorer(ScorerSettings(model=model.name, server=address), None)


def _bare(model: Path, requests: Sequence[Request], flags: list[str]) -> _Try:
    """Times requests that are made beforehand, with each context on one slot for its cache."""
    with llama_server.serving(model, *flags) as address:
        scorer = _client(model, address)
        client, lanes, free = scorer.load("cpu", 0), defaultdict(list), SimpleQueue()
        for i, (context, ask) in enumerate(requests):
            encoded = client.encode(read_material(context, _FRAMES), [ask])
            lane = context if context != BLIND else i % scorer.served.concurrency
            lanes[lane].append((i, client._request(encoded, encoded.passage, ask, 0)))
        for slot in range(scorer.served.concurrency):
            free.put(slot)
        replies = {}

        def send(bodies: list[tuple[int, dict]]) -> None:
            slot, url = free.get(), f"{address}/v1/chat/completions"
            with http.Session() as session:
                for i, body in bodies:
                    replies[i] = session.post(url, json=body | {"id_slot": slot}).content
            free.put(slot)

        with ThreadPoolExecutor(scorer.served.concurrency) as threads:
            seconds, _ = timing.timed(lambda: list(threads.map(send, lanes.values())))
    answers, tokens, shown = [], 0, 0
    for i, (_, ask) in enumerate(requests):
        reply = json.loads(replies[i])
        listed = reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
        score = read_letters([(own["token"], own["logprob"]) for own in listed], len(ask.options))
        answers.append(np.exp(score.logp))
        tokens += reply["timings"]["prompt_n"]
        shown += reply["usage"]["prompt_tokens"]
    return _Try(seconds, tokens, shown, flags, answers)


def _row(local: work.Local, requests: Sequence[Request], best: _Try) -> dict:
    """`ratio_tokens` is the tokens that the server ran for each of ours. `cap` is the ratio that
    we would have if our linear layers ran at this processor's peak and all else took no time.
    """
    scorer = local.load()
    groups = (g for c, a in requests for g in scorer.encode(read_material(c, _FRAMES), [a]).groups)
    prompts = [prompt for group in groups for prompt in group.ids]
    if (ours := sum(map(len, prompts))) != best.shown:
        return {"left_out": f"this build shows the model {best.shown} tokens, and we show {ours}"}
    tokens = len(PrefixTree.of(prompts))
    row = work.beside(best.seconds, best.answers, local, requests, _TOLERANCE)
    with work.counting(local.model) as counted:
        work.probabilities(local, requests)
    row["cap"] = best.seconds / (counted["products"] / _peak_products())
    return row | {"ratio_tokens": best.tokens / tokens, "flags": " ".join(best.flags[:4])}


def _peak_products() -> float:
    """Multiplications a second in the fastest of some large products."""
    inputs, weights = torch.randn(2, 1024, 1024)
    return 1024**3 / min(timing.timed(kernels.linear, inputs, weights)[0] for _ in range(30))


def _flags(slots: int, fused: str) -> list[str]:
    threads = str(torch.get_num_threads())
    tuned = ["--parallel", str(slots), "--flash-attn", fused, "--threads", threads]
    return [*tuned, "--ctx-size", str(2048 * slots), "--cache-ram", "0"]


def _text(local: work.Local, model: Path, data: Path) -> dict[str, dict]:
    requests = work.full_and_blind(work.subtitle_questions(data))
    work.probabilities(local, requests[-4:])  # warm-up
    best = min(_bare(model, requests, _flags(*setting)) for setting in _FOR_TEXT)
    with llama_server.serving(model, *best.flags) as address:
        seconds, found = timing.timed(lambda: work.probabilities(_client(model, address), requests))
    gap = timing.largest_gap(best.answers, found, _TOLERANCE)
    return {
        "peer_llama_text": _row(local, requests, best),
        "server": timing.compared(best.seconds, seconds, gap),
    }


def _video(local: work.Local, model: Path, data: Path, folder: Path) -> dict[str, dict]:
    """Both sides get the frames as files of the tower's size, and one chat template."""
    questions = work.clip_questions(data)
    (frames := folder / "frames").mkdir()
    for i, frame in enumerate(read_video(questions[0].context.video, _FRAMES).frames):
        Image.fromarray(frame).resize((llama_server.SIDE,) * 2).save(frames / f"{i}.png")
    shown = [replace(question, context=Context(video=str(frames))) for question in questions]
    requests = work.full_and_blind(shown)[: len(shown)]
    projector = shutil.copy(model.with_name("mmproj.gguf"), folder / "without-tiles.gguf")
    gguf_files.without_tiles(projector)
    more = ["--mmproj", str(projector), *llama_server.with_same_tokens(local.processor)]
    best = min(_bare(model, requests, _flags(*setting) + more) for setting in _FOR_VIDEO)
    return {"peer_llama_video": _row(local, requests, best)}


def main(argv: Sequence[str] | None = None) -> dict[str, dict]:
    options = timing.parse(argv, __doc__)
    if not llama_server.program():
        print(f"The llama.cpp rows are left out: {llama_server.INSTALL}.")
        return {}
    local = work.Local(**llama_server.SAME_PIXELS)
    with tempfile.TemporaryDirectory() as scratch:
        model = options.gguf or gguf_files.write(local.model, local.processor, Path(scratch))
        return _text(local, model, options.data) | _video(local, model, options.data, Path(scratch))


if __name__ == "__main__":
    timing.show(main())
