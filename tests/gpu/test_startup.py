"""The command's settings for GPUs and clusters. The network is mocked, and no socket is opened."""

import socket
from types import SimpleNamespace

import psutil
import pytest

from jaxtd.command.startup import own_gpus, reachable, with_gpu_flags


def test_the_users_own_xla_flags_win():
    ours = "--xla_gpu_autotune_level=0 --xla_gpu_shard_autotuning=false"
    assert with_gpu_flags("") == with_gpu_flags(ours) == ours
    own = "--xla_gpu_autotune_level=4"
    assert with_gpu_flags(own) == f"--xla_gpu_shard_autotuning=false {own}"
    assert with_gpu_flags("flags.txt") == "flags.txt"


@pytest.mark.parametrize(
    ("tasks", "visible", "more", "expected"),
    [
        ("4,5,6,7", "0,1,2,3", {}, [1]),
        ("4,5", "0,1,2,3", {}, [1, 3]),
        ("4,5,6,7", "2", {}, None),
        ("4", "0,1,2,3", {"SLURM_LOCALID": "0"}, None),
        ("4,5", "0,1", {"SLURM_GPUS_PER_TASK": "2"}, None),
        ("4,5", "0,1", {"JAX_LOCAL_DEVICE_IDS": "0"}, None),
    ],
)
def test_slurms_tasks_on_a_node_divide_its_gpus(tasks, visible, more, expected):
    environment = {"SLURM_GTIDS": tasks, "SLURM_LOCALID": "1", "CUDA_VISIBLE_DEVICES": visible}
    assert own_gpus(environment | more) == expected
    assert own_gpus({"CUDA_VISIBLE_DEVICES": visible}) is None


def test_a_machines_name_for_itself_becomes_its_address_on_the_network(monkeypatch):
    hosts = {"node0": "127.0.1.1", "node1": "192.0.2.8", "localhost": "127.0.0.1"}
    interfaces = {"lo": "127.0.0.1"}
    monkeypatch.setattr(socket, "gethostbyname", lambda host: hosts.get(host, host))
    monkeypatch.setattr(
        psutil,
        "net_if_addrs",
        lambda: {
            name: [SimpleNamespace(family=socket.AF_INET, address=address)]
            for name, address in interfaces.items()
        },
    )
    monkeypatch.setattr(
        psutil, "net_if_stats", lambda: {x: SimpleNamespace(isup=x != "down") for x in interfaces}
    )
    assert reachable("node0:7000") == "node0:7000"
    interfaces |= {"eth0": "192.0.2.7", "down": "192.0.2.9"}
    assert reachable("node0:7000") == "192.0.2.7:7000"
    for unchanged in "node1:7000", "localhost:7000", "127.0.0.1:7000":
        assert reachable(unchanged) == unchanged
    interfaces["ib0"] = "198.51.100.7"
    with pytest.raises(ValueError, match=r"192\.0\.2\.7 or 198\.51\.100\.7"):
        reachable("node0:7000")
