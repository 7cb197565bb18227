"""Which names mean Ferry, under which launchers, and that nothing changes without one."""

import importlib.util
import shutil
import socket
import sys
import tempfile
import textwrap

import pytest
import ranks
from matrix import thorough
from programs import FERRY, python, run, run_ranks

# Real back ends have Python classes of their own, and cannot sum int16.
PROBE = """
def is_ferry(device, group=None):
    backend = (group or dist.group.WORLD)._get_backend(torch.device(device))
    if type(backend) is not torch._C._distributed_c10d.Backend:
        return False
    tensor = torch.tensor([dist.get_rank() + 1], dtype=torch.int16, device=device)
    dist.all_reduce(tensor, group=group)
    assert tensor.item() == 3
    return True
"""


def with_probe(body):
    return f'DEVICE = "{ranks.device_type}"\n' + PROBE + textwrap.dedent(body)


def test_gpu_names_and_the_default_mean_ferry_and_gloo_stays():
    script = """
        dist.init_process_group()
        assert is_ferry(DEVICE)
        for name in ["nccl", "xccl", "NCCL", f"{DEVICE}:xccl", "ferry", None]:
            group = dist.new_group(backend=name)
            assert is_ferry(DEVICE, group), name
            assert name is None or dist.get_backend(group) == name.lower()
            dist.barrier(group)
        assert not is_ferry("cpu", dist.new_group(backend="gloo"))
        for device, name in [("xpu", "xccl"), ("cuda", "nccl")]:
            mixed = dist.new_group(backend=f"{device}:{name},cpu:gloo")
            assert not is_ferry("cpu", mixed) and mixed._get_backend_name() != "undefined"
            backend = mixed._get_backend(torch.device(device))
            assert type(backend) is torch._C._distributed_c10d.Backend
        dist.destroy_process_group()
    """
    assert run_ranks(2, with_probe(script)).stderr.count("ferry: active") == 1


def test_replace_chooses_the_names():
    script = """
        dist.init_process_group("gloo")
        assert is_ferry("cpu") and is_ferry(DEVICE) and dist.get_backend() == "gloo"
        dist.monitored_barrier()
        peer, box = 1 - dist.get_rank(), torch.zeros(1)
        steps = [dist.P2POp(dist.isend, torch.ones(1), peer), dist.P2POp(dist.irecv, box, peer)]
        sent, received = dist.batch_isend_irecv(steps)
        assert sent.wait() and received.wait() and box.item() == 1
        dist.distributed_c10d._set_pg_timeout(dist.default_pg_timeout)
        try:
            dist.new_group(backend="xccl")
            sys.exit("xccl was taken over")
        except RuntimeError as error:
            assert "XCCL" in str(error)
        dist.distributed_c10d._abort_process_group()
    """
    run_ranks(2, with_probe(script), "--replace", "gloo")


def test_a_group_for_the_cpu_starts_no_gpu_driver():
    script = """
        torch.cuda.is_available = torch.xpu.is_available = lambda: sys.exit("asked for a GPU")
        dist.init_process_group("gloo")
    """
    run_ranks(1, script)


def test_without_the_launcher_nothing_changes():
    script = """
        assert "libferry" not in open("/proc/self/maps").read()
        alone = dict(store=dist.HashStore(), rank=0, world_size=1)
        for name in ["gloo", "cpu:gloo"]:
            dist.init_process_group(name, **alone)
            assert not is_ferry("cpu") and dist.group.WORLD._get_backend_name() == "gloo"
            dist.destroy_process_group()
        for name in ["ferry", "cpu:ferry,cuda:ferry"]:
            dist.init_process_group(name, **alone)
            assert dist.group.WORLD._get_backend_name() == "custom"
            dist.barrier()
            dist.destroy_process_group()
    """
    assert "ferry: active" not in run(*python(with_probe(script))).stderr


def test_a_bad_name_fails_the_first_group_and_not_the_import():
    script = """
        print("imported")
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    """
    done = run(*python(script), env={"FERRY_REPLACE": "ncll"}, status=1)
    assert done.stdout == "imported\n" and 'FERRY_REPLACE is "ncll"' in done.stderr


def test_a_fault_in_ferry_does_not_break_import_torch():
    source = "import sys; sys.modules['ferryccl._registration'] = None; import torch; print('fine')"
    done = run(FERRY, "run", sys.executable, "-c", source)
    assert done.stdout == "fine\n" and "cannot register" in done.stderr


def test_debug_wrapper_and_starting_again():
    script = """
        for _ in range(2):
            dist.init_process_group("nccl", init_method=f"file://{sys.argv[1]}{_}", world_size=2,
                                    rank=int(os.environ["RANK"]))
            dist.all_reduce(tensor := torch.ones(3, device=DEVICE))
            assert tensor.tolist() == [2, 2, 2]
            dist.destroy_process_group()
    """
    with tempfile.TemporaryDirectory() as folder:
        command = [FERRY, "run", "-n", 2, *python(with_probe(script)), f"{folder}/store"]
        run(*command, env={"TORCH_DISTRIBUTED_DEBUG": "DETAIL"})


SCRIPT = """
import os, sys, torch, torch.distributed as dist
{probe}
def main(rank):
    store = dict(init_method="file://" + sys.argv[1], rank=rank, world_size=2)
    dist.init_process_group(backend="xccl", **({{}} if "RANK" in os.environ else store))
    print("is ferry:", is_ferry(DEVICE), flush=True)
    dist.barrier()
    dist.destroy_process_group()

if __name__ == "__main__":
    rank = os.environ.get("RANK") or os.environ.get("OMPI_COMM_WORLD_RANK")
    main(int(rank)) if rank else torch.multiprocessing.spawn(main, nprocs=2)
"""
LAUNCHERS = {
    "spawn": "",
    "torchrun": "-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1",
    "accelerate": "-m accelerate.commands.launch --multi_gpu --num_processes 2",
}


@pytest.mark.parametrize("launcher", ["torchrun", *thorough("spawn", "accelerate", "mpirun")])
def test_the_take_over_reaches_through_other_launchers(launcher, tmp_path, require):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT.format(probe=with_probe("")))
    command = [sys.executable, *LAUNCHERS.get(launcher, "").split()]
    if launcher == "mpirun":
        require(shutil.which("mpirun"), "Open MPI")
        command = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 2, *command]
    elif launcher != "spawn":
        require(launcher == "torchrun" or importlib.util.find_spec("accelerate"), "accelerate")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            flag = "--master-port" if launcher == "torchrun" else "--main_process_port"
            command += [flag, probe.getsockname()[1]]
    done = run(FERRY, "run", *command, script, tmp_path / "store")
    assert done.stdout.count("True") == 2 and done.stderr.count("ferry: active") == 1
