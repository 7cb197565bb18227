"""PyTorch's flight recorder lists Ferry's calls, whether torch records them or the shim does."""

import json
import pickle
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from programs import run_ranks
from ranks import on_ranks

pytestmark = pytest.mark.cpu
BINDINGS = torch._C._distributed_c10d


def calls_of(group, dump):
    return [entry for entry in dump["entries"] if entry["process_group"][0] == group.group_name]


@pytest.mark.parametrize("name", ["ferry", "nccl", "xccl"])
@on_ranks(2)
def test_a_dump_tells_finished_calls_from_stuck_ones(me, name):
    group = dist.new_group(backend=name, timeout=timedelta(seconds=77), group_desc="recorded")
    dist.all_reduce(me.values((2, 3)), group=group)
    dist.all_gather([me.poison(4, torch.int32) for _ in "ab"], me.values(4, torch.int32), group)
    (dist.recv if me.rank else dist.send)(me.values(5), me.next, group)
    if me.rank == 1:
        me.hear("dumped")
    stuck = dist.broadcast(me.values(6), 1, group, async_op=True)
    if me.rank == 1:
        stuck.wait()
    dump = pickle.loads(BINDINGS._dump_fr_trace())
    as_json = json.loads(BINDINGS._dump_fr_trace_json())
    active = pickle.loads(BINDINGS._dump_fr_trace(onlyActive=True))
    me.tell("dumped")
    stuck.wait()

    message = ["send 0->1", "recv 1<-0"][me.rank]
    names = [f"{name}:{call}" for call in ("all_reduce", "all_gather", message, "broadcast")]
    for calls in (calls_of(group, dump), calls_of(group, as_json)):
        assert [call["profiling_name"] for call in calls] == names
        assert [call["collective_seq_id"] for call in calls] == [1, 2, 2, 3]
        assert [call["is_p2p"] for call in calls] == [False, False, True, False]
        assert calls[0]["input_sizes"] == [[2, 3]] and calls[0]["timeout_ms"] == 77000
        assert (calls[1]["output_sizes"], calls[1]["output_dtypes"]) == ([[4], [4]], ["Int"] * 2)
        assert calls[0]["state"] == calls[1]["state"] == "completed"
        assert me.rank == 1 or (calls[3]["state"], calls[3]["retired"]) == ("scheduled", False)
    assert me.rank == 1 or calls_of(group, active)[-1]["profiling_name"] == names[3]
    assert all(not call["retired"] for call in calls_of(group, active))
    config = dump["pg_config"][group.group_name]
    assert (config["desc"], config["ranks"]) == ("recorded", "[0, 1]")
    assert "entries" not in pickle.loads(BINDINGS._dump_fr_trace(False))
    dist.destroy_process_group(group)


def test_a_failure_writes_the_latest_calls_with_their_stacks_only_if_asked(tmp_path):
    source = """
        def train(group):
            try:
                for count in [*range(1, 8), 20 + dist.get_rank()]:
                    dist.all_reduce(torch.ones(count), group=group)
            except dist.DistBackendError:
                dist.barrier()

        dist.init_process_group("ferry")
        train(dist.new_group())
        assert not os.listdir(os.path.dirname(os.environ["TORCH_FR_DUMP_TEMP_FILE"]))
        os.environ["TORCH_NCCL_DUMP_ON_TIMEOUT"] = "1"
        train(dist.new_group(backend="xccl"))
    """
    env = {"TORCH_FR_BUFFER_SIZE": "3", "TORCH_FR_DUMP_TEMP_FILE": f"{tmp_path}/rank_"}
    run_ranks(2, source, env=env)
    for rank in range(2):
        calls = pickle.loads((tmp_path / f"rank_{rank}").read_bytes())["entries"]
        calls = [call for call in calls if call["profiling_name"] == "xccl:all_reduce"]
        assert [call["input_sizes"] for call in calls] == [[[6]], [[7]], [[20 + rank]]]
        assert [call["state"] for call in calls] == ["completed", "completed", "scheduled"]
        assert "train" in [frame["name"] for frame in calls[2]["frames"]]
