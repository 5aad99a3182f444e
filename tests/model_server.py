"""An OpenAI-compatible server on loopback that can fail, stall and leave out letters."""

import json
import re
import threading
import time
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from scipy.special import log_softmax

from deconfound.data.questions import LETTERS
from deconfound.storage import digest

VOCABULARY = [*(f" {letter}" for letter in LETTERS), *(f"word{i}" for i in range(30))]


def text_of(body):
    content = body["messages"][0]["content"]
    return content if isinstance(content, str) else content[-1]["text"]


@dataclass
class ModelServer:
    """Its next token's probabilities depend only on the weights and the user's turn."""

    name: str = "model"
    weights: str = "first"
    owner: str = "somebody"
    key: str | None = None
    most_listed: int = 20
    """0 for a server that refuses to give log-probabilities."""
    interfere: Callable[[dict], tuple | None] = lambda body: None
    """May wait, or return a status, a body and headers in the place of the reply."""
    write: Callable[[dict, str], list[str]] = lambda body, letter: [letter]
    """Returns a reply's tokens."""
    address: str = ""
    asked: list[dict] = field(default_factory=list)
    answered: list[dict] = field(default_factory=list)
    most_at_once: int = 0
    _open: list[dict] = field(default_factory=list)

    def logp(self, text, content=None):
        rng = np.random.default_rng(int(digest(self.weights, content or text), 16))
        logits = rng.normal(size=len(VOCABULARY))
        logits[: len(re.findall(r"^[A-Z]\. ", text, re.MULTILINE))] += 8
        return log_softmax(logits)

    def respond(self, path, authorization, body):
        if self.key and authorization != f"Bearer {self.key}":
            return 401, {"error": {"message": f"Incorrect API key: {authorization}"}}
        if path == "/v1/models":
            return 200, {"data": [{"id": self.name, "owned_by": self.owner, "root": self.weights}]}
        if path == "/tokenize" and self.owner == "vllm":
            known = body["prompt"] in VOCABULARY
            return 200, {"tokens": [VOCABULARY.index(body["prompt"])] if known else [0, 0]}
        if path != "/v1/chat/completions" or body["model"] != self.name:
            return 404, {"error": {"message": "It does not exist."}}
        if body.get("top_logprobs", 0) > (20 if self.most_listed else 0):
            return 400, {"error": {"message": "logprobs are not supported"}}
        if "Which is a colour?" in text_of(body):
            return 200, self._completion(body)
        self.asked.append(body)
        self._open.append(body)
        self.most_at_once = max(self.most_at_once, len(self._open))
        try:
            if instead := self.interfere(body):
                return instead
            time.sleep(0.002)
        finally:
            self._open.remove(body)
        self.answered.append(body)
        return 200, self._completion(body)

    def _completion(self, body):
        logp = self.logp(text_of(body), body["messages"][0]["content"])
        listed = body.get("logprob_token_ids") or np.argsort(-logp)[: self.most_listed]
        top = [{"token": VOCABULARY[i], "logprob": logp[i]} for i in listed]
        tokens = self.write(body, letter := VOCABULARY[logp.argmax()])
        content = [{"token": t, "top_logprobs": top * (t == letter)} for t in tokens]
        choice = {"message": {"content": "".join(tokens)}}
        choice["logprobs"] = {"content": content} if body.get("logprobs") else None
        return {"model": f"{self.name}-{self.weights}", "choices": [choice]}


@contextmanager
def serving(model):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
            status, reply, *headers = model.respond(self.path, self.headers["Authorization"], body)
            data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            with suppress(ConnectionError):  # the client has given up
                self.send_response(status)
                for name, value in [("Content-Type", "application/json"), *headers]:
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(data)

        do_GET = do_POST

        def log_message(self, *_): ...

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        model.address = f"http://127.0.0.1:{server.server_port}"
        try:
            yield model
        finally:
            server.shutdown()
