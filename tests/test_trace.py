"""FERRY_TRACE writes Chrome's JSON, with each stage on its own track."""

import json
import time
from itertools import pairwise

import pytest
import ranks
from live_job import hear, live_job, script
from programs import BUILD, FERRY, SUITE, run

EXAMPLE = BUILD / "example_all_reduce"


def tracks(path):
    events = json.loads(path.read_text())
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    found = {}
    for event in events:
        if event["ph"] != "M":
            found.setdefault(names[event["tid"]], []).append(event)
    return found


@pytest.mark.parametrize("order", ["stream", "host"])
@pytest.mark.parametrize("software", ["cpu", "sim"])
def test_chunks_lie_inside_their_calls(software, order, tmp_path):
    folder = tmp_path / "not" / "there yet"
    device = software if ranks.device_type == "cpu" else "cuda"
    env = {"FERRY_TRACE": str(folder), "FERRY_ORDER": order, "FERRY_SLOT_BYTES": "64K"}
    run(SUITE, "all_reduce", device, 2, env=env | {"FERRY_PATH": "copy"})
    paths = sorted(folder.iterdir())
    assert [path.name[:12] for path in paths] == ["ferry-rank0-", "ferry-rank1-"]
    for found in map(tracks, paths):
        assert set(found) == {"calls", "up", "sum", "down"}
        began = [event for event in found["calls"] if event["ph"] == "b"]
        ended = {e["id2"]["local"]: e["ts"] for e in found["calls"] if e["ph"] == "e"}
        for stage in ("up", "sum", "down"):
            assert all(a["ts"] + a["dur"] <= b["ts"] + 0.01 for a, b in pairwise(found[stage]))
            for chunk in found[stage]:
                call = began[chunk["args"]["number"] - 1]
                assert call["ts"] <= chunk["ts"] <= ended[call["id2"]["local"]]
        counts = [int(call["args"]["call"].split()[3]) for call in began]
        longest = counts.index(max(counts)) + 1
        down = [c["args"]["bytes"] for c in found["down"] if c["args"]["number"] == longest]
        assert len(down) > 8
        whole = 4 * max(counts)
        if device == "cpu":
            # In host memory a rank sums its half of each chunk straight into the output.
            assert abs(sum(down) - whole / 2) < 64
        else:
            assert sum(down) == whole


def kernel_calls(case, folder):
    """Gives each rank's calls as their text, beginning and end."""
    device = "sim" if ranks.device_type == "cpu" else "cuda"
    env = {"FERRY_TRACE": str(folder), "FERRY_PATH": "checked", "FERRY_SLOT_BYTES": "64K"}
    before = time.monotonic() * 1e6
    run(SUITE, case, device, 2, env=env)
    paths = list(folder.iterdir())
    assert len(paths) == 2
    for events in (tracks(path)["calls"] for path in paths):
        ended = {e["id2"]["local"]: e["ts"] for e in events if e["ph"] == "e"}
        began = [event for event in events if event["ph"] == "b"]
        calls = [(e["args"]["call"], e["ts"], ended[e["id2"]["local"]]) for e in began]
        assert all(before < start <= end < time.monotonic() * 1e6 for _, start, end in calls)
        assert sum(end - start for _, start, end in calls) > 0
        yield calls


def test_every_replay_is_traced(tmp_path):
    counts = [count for count in (0, 1, 17, 3072, 20003, 70000) for _ in range(6)]
    for calls in kernel_calls("replayed_all_reduce", tmp_path):
        assert [text.partition(" uint32")[0] for text, _, _ in calls] == [
            f"all_reduce #{number} in a graph with {count}"
            for number, count in enumerate(counts, 1)
        ]


def test_eager_kernels_are_traced(tmp_path):
    for calls in kernel_calls("all_reduce", tmp_path):
        names = [text.partition(" with")[0] for text, _, _ in calls]
        assert names == [f"all_reduce #{number}" for number in range(1, 21)]


def test_the_trace_of_a_killed_job_is_whole_and_names_stay_text(tmp_path):
    name = '"}],\\\n\x07é'
    source = f"""
        dist.init_process_group("ferry")
        group = dist.new_group(group_desc={name!r})
        dist.all_reduce(torch.ones(10), group=group)
        say("ready")
        time.sleep(100 * rank)
        dist.recv(torch.ones(3), 1, group, tag=4)
    """
    with live_job(2, script(source), env={"FERRY_TRACE": str(tmp_path)}) as (first, _):
        hear(first)
        (path,) = tmp_path.glob("ferry-rank0-*")
        while "recv from" not in path.read_text(errors="replace"):
            assert first.poll() is None
            time.sleep(0.05)
    last = tracks(path)[f"calls (group {name})"][-1]
    assert (last["ph"], last["args"]["call"]) == ("b", "recv from rank 1 with 12 bytes, tag 4")


def test_a_folder_that_cannot_be_made_fails_start_up(tmp_path):
    (file := tmp_path / "file").write_text("kept")
    done = run(FERRY, "run", "-n", 2, EXAMPLE, env={"FERRY_TRACE": f"{file}/trace"}, status=1)
    assert "FERRY_TRACE" in done.stderr and "Not a directory" in done.stderr
    assert file.read_text() == "kept"


def test_a_trace_that_cannot_grow_ends_whole_and_the_job_goes_on(tmp_path):
    limited = ["prlimit", "--fsize=8000000", FERRY, "run", "-n", 2, BUILD / "tests/c/soak"]
    env = {"FERRY_TRACE": str(tmp_path), "FERRY_SLOT_BYTES": "4K"}
    done = run(*limited, "cpu", 20000, env=env)
    assert done.stderr.count("ends here: File too large") == 2 and "were right" in done.stdout
    assert all(tracks(path)["up"] for path in tmp_path.iterdir())
