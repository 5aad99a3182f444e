import numpy as np
import pytest

from deconfound.ddnet.region_store import RegionStore, write_store
from deconfound.runtime.workspace import Entry


@pytest.fixture
def make_store(tmp_path):
    """From each image's box names and its (1 + boxes, width) features."""

    def make(images):
        entry = Entry(str(tmp_path / "store"))
        rows = [
            (name, np.pad(features, ((0, 0), (0, 4)))) for name, (_, features) in images.items()
        ]
        write_store(entry, {name: names for name, (names, _) in images.items()}, reversed(rows))
        return RegionStore(entry)

    return make
