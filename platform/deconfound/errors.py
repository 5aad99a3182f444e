"""The exceptions that deconfound raises on purpose."""


class DeconfoundError(Exception):
    """A failure whose message says enough; the command line shows it without a traceback."""


class InputError(DeconfoundError):
    """A fault in the user's job or files. The message names the file, the place and the remedy."""


class MediaError(InputError):
    """One video, image or subtitle file cannot be used. Its examples are left out and counted."""
