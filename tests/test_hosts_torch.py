"""PyTorch on several hosts: the tests of one host, in each layout."""

import itertools
import sys

import pytest
from hosts import address_of, job_on, network_for, on_host
from live_job import hear, script
from matrix import thorough
from programs import FERRY, ROOT
from ranks import Job


def exchange_halos(me):
    sys.path.append(str(ROOT / "examples"))
    from halo_exchange import exchange

    kinds = itertools.product([2, 2**15, 2**23 + 2], [True, False], [True, False])
    for salt, (count, receive_first, batched) in enumerate(kinds):
        assert exchange(me.poison(count).bfloat16(), salt, receive_first, batched)


def under_torchrun(net, layout):
    def launch(size, command):
        options = ["--nnodes", "2", "--master-addr", address_of(0), "--no-python"]
        torchrun = [FERRY, "run", sys.executable, "-m", "torch.distributed.run", *options]
        shares = (["--node-rank", n, "--nproc-per-node", str(layout.count(n))] for n in "01")
        return [
            [*h.prefix, *torchrun, *s, *command] for h, s in zip(net.hosts, shares, strict=True)
        ]

    return launch


def one_by_one(net, layout):
    def launch(size, command):
        return [[*on_host(net, layout, rank), FERRY, "run", *command] for rank in range(size)]

    return launch


@pytest.mark.parametrize(
    ("layout", "launcher"),
    [
        ("01", one_by_one),
        *thorough(("0011", under_torchrun)),
        *thorough(*((layout, one_by_one) for layout in ("0001", "0101", "0122"))),
    ],
)
def test_ddp_fsdp2_and_the_halo_exchange(layout, launcher):
    size = len(layout)
    with network_for(layout) as net:
        job = Job(size, "nccl", {}, launcher(net, layout))
        try:
            job.run(("test_training", "test_ddp", {"options": {}}))
            job.run(("test_training", "test_fully_shard", {"shape": (size,)}))
            job.run(("test_training", "test_fully_shard", {"shape": (2, size // 2)}))
            job.run((__name__, "exchange_halos", {}))
        except BaseException:
            job.end(failed=True)
            raise
        job.end(failed=False)


@pytest.mark.cpu
def test_a_death_is_raised_on_the_other_host_while_a_worker_lives():
    source = """
        dist.init_process_group("ferry")
        if rank and not os.fork():
            time.sleep(100)
        dist.barrier()
        if rank:
            os.kill(os.getpid(), 9)
        try:
            dist.all_reduce(torch.ones(1 << 20))
        except dist.DistBackendError as error:
            say(error)
    """
    with network_for("01") as net, job_on(net, "01", script(source)) as ranks:
        error = hear(ranks[0])
    assert f"rank 1 (pid {ranks[1].pid} on " in error and f"{address_of(1)}) ended during" in error


@pytest.mark.cpu
@pytest.mark.thorough
@pytest.mark.parametrize(
    "call", ["dist.recv(data, 0) if rank else dist.send(data, 1)", "dist.broadcast(data, 0)"]
)
def test_a_finished_call_survives_a_hard_exit(call):
    source = f"""
        dist.init_process_group("ferry")
        expected = torch.arange(1 << 19)
        data = torch.full_like(expected, -1) if rank else expected
        {call}
        say(torch.equal(data, expected))
        os._exit(0)
    """
    with network_for("01") as net:
        net.limit_rate(0.01)
        with job_on(net, "01", script(source)) as ranks:
            assert [hear(rank) for rank in ranks] == ["True", "True"]


@pytest.mark.cpu
def test_a_replaced_back_ends_variable_chooses_the_interface(tmp_path):
    source = """
        variables = ["NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME", "CCL_KVS_IFACE"]
        for name, variable in zip(["nccl", "gloo", "xccl"], variables):
            os.environ[variable] = "absent"
            store = dist.FileStore(sys.argv[1] + name)
            try:
                dist.init_process_group(name, store=store, rank=rank, world_size=2)
            except (RuntimeError, ValueError) as error:
                say(f'{variable} is "absent"' in str(error))
    """
    with network_for("01") as net:
        command = [*script(source), f"{tmp_path}/"]
        with job_on(net, "01", command, {"FERRY_REPLACE": "nccl,gloo,xccl"}) as ranks:
            assert [hear(rank) for rank in ranks for _ in range(3)] == ["True"] * 6
