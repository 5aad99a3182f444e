"""llama.cpp's server on loopback, and SmolVLM set up so that both sides see the same tokens."""

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import requests

INSTALL = "install llama.cpp (`micromamba create -n llama -c conda-forge 'llama.cpp=9222=cpu*'`)"
MODEL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
SIDE = 512
"""Of the tower's pictures. Others would be resized, which each side does in its own way."""
SAME_PIXELS = {
    "frames_as": "images",
    "processor": {"do_image_splitting": False, "size": {"longest_edge": SIDE}},
}


def program() -> str | None:
    return os.environ.get("LLAMA_SERVER") or shutil.which("llama-server")


def with_same_tokens(processor) -> list[str]:
    """Changes a processor's template, and returns the flags that give a server the same one.

    llama.cpp puts a blank line before each picture, and cannot drop a space before the first.
    """
    tight = processor.chat_template.replace("': '", "':'")
    processor.chat_template = tight.replace("'<image>'", "'\\n\\n<image>'")
    return ["--chat-template", tight]


@contextmanager
def serving(model: Path, *flags: str) -> Iterator[str]:
    """Yields the address of a new server, whose caches are empty."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"http://127.0.0.1:{port}"
    command = [program(), "--model", model, "--host", "127.0.0.1", "--port", str(port), *flags]
    command += ["--alias", model.name]  # newer releases would name it by its whole path
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while not _is_ready(address):
                if server.poll() is not None:
                    raise RuntimeError(f"{' '.join(map(str, command))} ended at its start.")
                time.sleep(0.1)
            yield address
        finally:
            server.kill()


def _is_ready(address: str) -> bool:
    with suppress(requests.ConnectionError):
        return requests.get(f"{address}/health", timeout=30).ok
    return False
