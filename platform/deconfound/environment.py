"""Environment variables for the libraries that we call."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

QUIET_LIBRARIES = {
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "TRANSFORMERS_VERBOSITY": "error",
    "TOKENIZERS_PARALLELISM": "false",
}
_LONGEST_TIMEOUT = 2_000_000
"""In seconds. The system's poll takes milliseconds as a 32-bit number."""


def cap_hub_timeouts() -> None:
    """Shortens a timeout that is meant as "never", on which the Hub's HTTP client overflows."""
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        if (seconds := os.environ.get(name, "")).isdecimal() and int(seconds) > _LONGEST_TIMEOUT:
            os.environ[name] = str(_LONGEST_TIMEOUT)


def unless_set(variables: Mapping[str, str]) -> dict[str, str]:
    """Returns `variables`, with the user's own values where the environment has them."""
    return {name: os.environ.get(name, value) for name, value in variables.items()}


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Sets environment variables during the block."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
