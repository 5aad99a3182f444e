import pytest
from pydantic import ValidationError

from deconfound.errors import InputError
from deconfound.runtime.ray.capacity import Allocation, Capacity, Node
from deconfound.runtime.ray.internals import nodes_of_config
from deconfound.runtime.settings import Resources


@pytest.mark.parametrize(
    ("asked", "nodes", "expected"),
    [
        ({}, [Node(2, 0)], (1, 2, 0)),
        ({"workers": 2}, [Node(2, 0)], (2, 1, 0)),
        ({}, [Node(0, 0), Node(8, 1), Node(16, 4)], (5, 4, 1)),
        ({"gpus": 0.25}, [Node(8, 1)], (4, 2, 0.25)),
        ({"gpus": 0.3}, [Node(32, 4)], (12, 2, 0.3)),
        ({"gpus": 2}, [Node(32, 3), Node(8, 1)], (1, 8, 2)),
        ({"gpus": 0}, [Node(8, 1), Node(4, 0)], (2, 4, 0)),
    ],
)
def test_workers_are_fitted_to_the_cluster(asked, nodes, expected):
    assert Capacity(nodes).allocate(Resources(**asked), "extract", 100) == Allocation(*expected)


@pytest.mark.parametrize("asked", [{"workers": 5}, {"cpus": 3}, {"gpus": 1}])
def test_what_can_never_start_is_refused_unless_the_cluster_may_grow(asked):
    nodes = [Node(2, 0), Node(2, 0)]
    with pytest.raises(InputError, match=r"can never start .* Lower train\.workers"):
        Capacity(nodes).allocate(Resources(**asked), "train", 100)
    granted = vars(Capacity(nodes, is_known=False).allocate(Resources(**asked), "train", 100))
    assert granted.items() >= asked.items()


def test_with_no_worker_to_go_by_the_job_says_whether_it_wants_gpus():
    capacity = Capacity([Node(0, 0)], is_known=False)
    assert capacity.allocate(Resources(gpus=1), "extract", 100) == Allocation(1, 1, 1)
    with pytest.raises(InputError, match=r"Set extract\.gpus, to 1 or 0"):
        capacity.allocate(Resources(), "extract", 100)


def test_a_launchers_limits_hold_over_all_node_types():
    kinds = {"head": {"resources": {"CPU": 0}}, "small": {"resources": {"CPU": 4}}}
    kinds["gpu"] = {"resources": {"CPU": 8, "GPU": 1}, "max_workers": 2}
    config = {"head_node_type": "head", "max_workers": 3, "available_node_types": kinds}
    assert [node["CPU"] for node in nodes_of_config(config)] == [0, 8, 8, 4]
    assert nodes_of_config(config | {"available_node_types": kinds | {"unsized": {}}}) is None


def test_more_than_one_gpu_is_a_whole_number():
    with pytest.raises(ValidationError, match="a whole number of GPUs, or a share of one"):
        Resources(gpus=1.5)
