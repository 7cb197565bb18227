"""`ferry status` on jobs that are stuck, starting, failed and running."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from types import SimpleNamespace

import pytest
from builds import another_build, build_id
from hosts import job_on, network_for
from live_job import hear, live_job, script
from programs import BUILD, FERRY, SUITE, run

EXAMPLE, SOAK = BUILD / "example_all_reduce", BUILD / "tests/c/soak"
NAME = 'a "pair"\x1b[2J é'


def job_of(process):
    for job in json.loads(run(FERRY, "status", "--json").stdout)["jobs"]:
        if any(rank["pid"] == process.pid for group in job["groups"] for rank in group["ranks"]):
            return job
    return {"groups": []}


def text_of(process):
    title = f"job {job_of(process)['pid']}:"
    return run(FERRY, "status").stdout.partition(title)[2].partition("\njob ")[0]


def groups_once(process, condition):
    deadline = time.monotonic() + 60
    while not ((groups := job_of(process)["groups"]) and condition(groups)):
        assert time.monotonic() < deadline, groups
        time.sleep(0.1)
    return groups


def column(group, key):
    return [rank[key] for rank in group["ranks"]]


def test_a_stuck_job():
    source = f"""
        dist.init_process_group("ferry")
        pair = dist.new_group([1, 2], group_desc={NAME!r})
        dist.all_gather_into_tensor(torch.ones(3000), torch.ones(1000))
        say("ready")
        if rank == 2:
            sys.stdin.readline()
        if rank:
            dist.broadcast(torch.ones(5), 2, pair)
        dist.all_reduce(torch.ones(7))
        say("passed")
        if rank == 2:
            sys.stdin.readline()
        try:
            dist.recv(torch.ones(1), (rank + 1) % 3)
        except RuntimeError:
            time.sleep(100)
    """
    with live_job(3, script(source)) as ranks:
        assert [hear(rank) for rank in ranks] == ["ready"] * 3
        world, pair = groups_once(ranks[0], lambda groups: all(g["held_up_by"] for g in groups))
        assert column(world, "pid") == [rank.pid for rank in ranks]
        assert column(world, "state") == ["waiting", "idle", "idle"]
        assert column(world, "waiting_for") == [[1, 2], [], []]
        assert column(world, "bytes_sent") == [4000] * 3
        assert column(world, "bytes_received") == [12000] * 3
        assert world["ranks"][0]["call"]["text"] == "all_reduce #2 with 7 float32, sum"
        assert world["ranks"][0]["waited_seconds"] >= 1
        assert world["ranks"][2]["last_finished"]["name"] == "all_gather"
        assert (pair["name"], column(pair, "rank"), pair["held_up_by"]) == (NAME, [1, 2], [2])

        ranks[2].send_signal(signal.SIGSTOP)
        groups_once(ranks[0], lambda groups: column(groups[1], "state") == ["waiting", "stopped"])
        text = run(FERRY, "status").stdout
        assert "\x1b" not in text and "held up by rank 2" in text
        assert "broadcast #1 with 5 float32, root 2: " in text and " s for ranks 1 and 2" in text
        ranks[2].send_signal(signal.SIGCONT)
        print(file=ranks[2].stdin, flush=True)
        assert [hear(rank) for rank in ranks] == ["passed"] * 3

        print(file=ranks[2].stdin, flush=True)
        groups_once(ranks[0], lambda groups: groups[0]["deadlocked"])
        ranks[2].kill()
        world, _ = groups_once(ranks[0], lambda g: column(g[0], "state")[:2] == ["failed"] * 2)
        assert f"rank 2 (pid {ranks[2].pid}) ended" in world["failure"]
        assert column(world, "state")[2] == "absent"


def test_a_job_that_is_stuck_in_start_up():
    with live_job(3, [EXAMPLE], present=[0, 2]) as ranks:
        (group,) = groups_once(ranks[0], lambda g: g[0]["held_up_by"] and column(g[0], "pid")[2])
        assert group["starting"] and group["held_up_by"] == [1]
        assert column(group, "state") == ["waiting", "absent", "waiting"]
        assert "has not come, or is on another host" in text_of(ranks[0])


def test_a_rank_on_another_host_is_named_when_it_holds_the_group_up():
    steady = [BUILD / "tests/c/steady", 2**18]
    with network_for("01") as net, job_on(net, "01", steady) as ranks:
        assert [hear(rank) for rank in ranks] == ["running"] * 2
        ranks[1].send_signal(signal.SIGSTOP)
        groups_once(ranks[0], lambda groups: groups[0]["held_up_by"] == [1])
        text = text_of(ranks[0])
    assert f"held up by rank 1: rank 1 (pid {ranks[1].pid} on " in text


def test_watching_two_running_jobs_leaves_them_running():
    # Communicators of one size come in no fixed order, and the soak remakes all but its oldest.
    def most_calls(groups):
        return max(rank["calls"] or 0 for group in groups for rank in group["ranks"])

    with live_job(2, [SOAK, "cpu", 10**9]) as first, live_job(3, [SOAK, "cpu", 10**9]) as second:
        groups_once(second[0], lambda groups: len(groups[0]["ranks"]) == 3)
        groups_once(first[0], lambda groups: all(column(groups[0], "calls")))
        with subprocess.Popen([FERRY, "status", "--watch"], stdout=subprocess.PIPE) as watcher:
            titles = (line for line in watcher.stdout if line.startswith(b"job %d:" % first[0].pid))
            assert b"soak cpu" in next(titles) and next(titles)
            watcher.terminate()
        watched = most_calls(job_of(first[0])["groups"])
        groups = groups_once(first[0], lambda groups: most_calls(groups) > watched)
        seen = {(r["rank"], r["pid"]) for group in groups for r in group["ranks"] if r["pid"]}
        assert seen == {(rank, process.pid) for rank, process in enumerate(first)}
        assert all(rank.poll() is None for rank in first + second)
    assert not job_of(first[0])["groups"]


def test_a_rank_that_holds_a_replay_up():
    command = [SUITE, "a_replay_is_held_up_until_stdin_ends", "sim", 3]
    with live_job(1, command, {"FERRY_SLOT_BYTES": "64K"}) as (suite,):
        first = SimpleNamespace(pid=int(hear(suite)))
        (world,) = groups_once(first, lambda groups: all(g["held_up_by"] for g in groups))
        assert world["held_up_by"] == [2]
        assert column(world, "state") == ["waiting", "waiting", "idle"]
        assert column(world, "waiting_for") == [[2], [2], []]
        call = "all_reduce #2 in a graph"
        assert world["ranks"][0]["call"]["text"].startswith(f"{call} with 30000 uint32, sum")
        assert call in text_of(first)
        errors = suite.communicate("")[1]
        assert suite.returncode == 0, errors


@pytest.mark.parametrize(
    ("device", "expected"), [("sim", ["stream_order", "kernels"]), ("sim-caller", []), ("cpu", [])]
)
def test_the_capabilities_that_all_ranks_have(device, expected):
    # After so many random calls, a communicator has had a collective.
    def well_used(groups):
        return [group for group in groups if all(n and n > 60 for n in column(group, "calls"))]

    with live_job(2, [SOAK, device, 10**9], {"FERRY_SLOT_BYTES": "16K"}) as ranks:
        groups = well_used(groups_once(ranks[0], well_used))
    assert [group["capabilities"] for group in groups] == [expected] * len(groups)


def test_another_user_sees_nothing(require):
    require(os.geteuid() == 0, "root, to act as another user")
    with live_job(2, [EXAMPLE], present=[0]) as (rank,), tempfile.TemporaryDirectory() as folder:
        groups_once(rank, bool)
        os.chmod(folder, 0o755)
        command = [shutil.copy(FERRY, folder), "status", "--json"]
        done = subprocess.run(command, user=65534, capture_output=True, check=True)
        assert json.loads(done.stdout) == {"jobs": []}


def test_a_job_of_another_build_is_named_and_not_read(tmp_path):
    with live_job(2, [EXAMPLE], {"LD_PRELOAD": another_build(tmp_path)}, [0]) as (rank,):
        deadline = time.monotonic() + 60
        while str(rank.pid) not in (said := run(FERRY, "status").stderr):
            assert time.monotonic() < deadline
        assert "another build of Ferry" in said and not job_of(rank)["groups"]


def test_a_status_page_of_garbage_is_survived():
    source = f"""if True:
        import ctypes, os, random, struct, sys
        # conda's os module lacks memfd_create.
        page = ctypes.CDLL(None).memfd_create(b"ferry-board-{build_id(BUILD)}", 0)
        random.seed(1)
        small = [struct.pack("i", n) for n in (1, 1, 2, 2, 3, 3, 0, -1, 64, 2**31 - 1)]
        os.write(page, struct.pack("I", 2**32 - 1) + b"".join(random.choices(small, k=500000)))
        print(flush=True)
        sys.stdin.read()
    """
    with live_job(1, [sys.executable, "-c", source]) as (holder,):
        hear(holder)
        assert job_of(holder)["groups"] and f"job {holder.pid}:" in run(FERRY, "status").stdout


@pytest.mark.parametrize("word", ["--wach", "4242"])
def test_bad_usage(word):
    assert word in run(FERRY, "status", word, status=2).stderr
