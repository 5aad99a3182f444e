"""The format version of each thing that users keep, and the one check of it."""

from dataclasses import dataclass

from deconfound.errors import InputError


@dataclass(frozen=True)
class StoredFormat:
    """A kind of folder or file, with the version that this release writes."""

    name: str
    version: int

    def check(self, found: int, location: object) -> None:
        """Raises InputError if what is at `location` has a version newer than this release's."""
        if found > self.version:
            raise InputError(
                f"{location} is a {self.name} of format {found}, and this release reads up to "
                f"{self.version}. Upgrade deconfound."
            )


WORKSPACE = StoredFormat("workspace", 1)
OUTPUT_FOLDER = StoredFormat("run", 1)
LEDGER = StoredFormat("ledger of outputs", 1)
CHECKPOINT = StoredFormat("checkpoint", 1)
CALIBRATOR = StoredFormat("calibrator", 2)
DDNET = StoredFormat("DDNet model", 2)
