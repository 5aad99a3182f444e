"""Carries a worker's failure to the driver with its real cause."""

import traceback

from deconfound.errors import DeconfoundError


def portable(error: Exception) -> DeconfoundError:
    """An error that always pickles. An unforeseen one keeps its traceback as a note."""
    if isinstance(error, DeconfoundError):
        return error
    carried = DeconfoundError(f"A worker failed with {type(error).__name__}: {error}")
    carried.add_note("".join(traceback.format_exception(error)))
    return carried
