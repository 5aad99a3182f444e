import errno
import json
from pathlib import Path

import pytest

import deconfound
from deconfound.errors import DeconfoundError, InputError
from deconfound.runtime.capacity import Allocation, Node, allocate
from deconfound.runtime.settings import Resources
from deconfound.runtime.workspace import Workspace


def test_an_entry_with_a_file_cut_short_is_not_finished():
    entry = Workspace.open().entry("things", 1, size=3)
    entry.write("inner/weights", b"12345")
    assert entry.result() is None
    entry.finish({"loss": 1})
    assert entry.result() == {"loss": 1}
    Path(entry.path("inner/weights")).write_bytes(b"123")
    assert entry.result() is None


def test_a_full_disk_is_a_clear_error_and_leaves_the_old_file(monkeypatch):
    entry = Workspace.open().entry("things", 1)
    entry.write("file", b"old")

    def half(path, data):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", half)
    with pytest.raises(DeconfoundError, match=r"Cannot write .*file: No space left"):
        entry.write("file", b"new")
    assert entry.read("file") == b"old" and len(list(Path(entry.location).iterdir())) == 2


def test_a_newer_workspace_is_refused_by_name(workspace):
    Workspace.open()
    (workspace / "workspace.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(InputError, match="workspace of format 2"):
        Workspace.open()


def test_listing_and_removing():
    store = Workspace.open()
    kept, doomed = store.entry("scores", 1, model="a"), store.entry("scores", 1, model="b")
    for entry in (kept, doomed):
        entry.write("shard", bytes(300_000))
    assert "0.6 MB in" in str(deconfound.workspace())
    left = deconfound.workspace(remove=[f"scores/{doomed.key}"])
    assert (
        kept.has("shard") and not doomed.has("shard") and f"scores/{doomed.key}" not in left.sizes
    )
    for name in ("..", "", "mlflow.db"):
        with pytest.raises(InputError):
            deconfound.workspace(remove=[name])


@pytest.mark.parametrize(
    ("asked", "nodes", "expected"),
    [
        ({}, [Node(2, 0)], (1, 2, 0)),
        ({"workers": 2}, [Node(2, 0)], (2, 1, 0)),
        ({}, [Node(0, 0), Node(8, 1), Node(16, 4)], (5, 4, 1)),
        ({"gpus": 0.25}, [Node(8, 1)], (4, 2, 0.25)),
        ({"gpus": 0}, [Node(8, 1), Node(4, 0)], (2, 4, 0)),
    ],
)
def test_workers_are_fitted_to_the_cluster(asked, nodes, expected):
    assert allocate(Resources(**asked), nodes, "extract", 100) == Allocation(*expected)


@pytest.mark.parametrize("asked", [{"workers": 5}, {"cpus": 3}, {"gpus": 1}])
def test_what_can_never_start_is_refused(asked):
    with pytest.raises(InputError, match=r"can never start .* Lower train\.workers"):
        allocate(Resources(**asked), [Node(2, 0), Node(2, 0)], "train", 100)
