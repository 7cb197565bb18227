"""Which names mean Ferry, under which launchers, and that nothing changes without one."""

import importlib.util
import os
import shutil
import sys
import tempfile
import textwrap

import pytest
import ranks
from live_job import free_port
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

def sums_int16(backend):
    rank, pattern = backend.rank(), torch.arange(5, dtype=torch.int16)
    tensor = pattern * (rank + 2)
    try:
        backend.allreduce([tensor]).wait()
    except RuntimeError:
        return False
    return torch.equal(tensor, pattern * sum(range(2, backend.size() + 2)))

def error_of(call, *args, **kwargs):
    try:
        call(*args, **kwargs)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "none"

c10d = dist.distributed_c10d
alone = dict(store=dist.HashStore(), rank=0, world_size=1)
"""


def with_probe(body):
    return f'DEVICE = "{ranks.device_type}"\n' + PROBE + textwrap.dedent(body)


def test_gpu_names_and_the_default_mean_ferry_and_gloo_stays():
    script = """
        dist.init_process_group()
        assert is_ferry(DEVICE)
        for name in ["nccl", "xccl", "NCCL", f"{DEVICE}:xccl", "ccl", "cpu:ccl", "ferry", None]:
            group = dist.new_group(backend=name)
            assert is_ferry("cpu" if name == "cpu:ccl" else DEVICE, group), name
            assert name is None or dist.get_backend(group) == name.lower()
            dist.barrier(group)
        assert not is_ferry("cpu", dist.new_group(backend="gloo"))
        for device, name in [("xpu", "xccl"), ("cuda", "nccl"), ("xpu", "ccl")]:
            mixed = dist.new_group(backend=f"{device}:{name},cpu:gloo")
            assert not is_ferry("cpu", mixed) and mixed._get_backend_name() != "undefined"
            backend = mixed._get_backend(torch.device(device))
            assert type(backend) is torch._C._distributed_c10d.Backend

        # What oneccl_bindings_for_pytorch does when it is imported.
        dist.Backend.register_backend("ccl", lambda *_: sys.exit("oneCCL"), False, ["xpu", "cpu"])
        group = dist.new_group(backend="ccl")
        assert is_ferry("cpu", group) and is_ferry(DEVICE, group)
        dist.destroy_process_group()
    """
    said = run_ranks(2, with_probe(script)).stderr
    assert said.count("ferry: active") == 1 and "not used" not in said


def test_classes_and_their_options():
    script = """
        import copy
        from datetime import timedelta
        from torch.distributed import ProcessGroupGloo, ProcessGroupNCCL, ProcessGroupXCCL
        from torch.distributed import monitored_barrier

        dist.init_process_group("xccl")
        rank, store = dist.get_rank(), c10d._get_default_store()
        nccl = ProcessGroupNCCL.Options(is_high_priority_stream=True)
        nccl.config.max_ctas = 4
        nccl.config.cta_policy = ProcessGroupNCCL.NCCL_CTA_POLICY_DEFAULT
        nccl._timeout = timedelta(seconds=90)
        same = copy.deepcopy(nccl)
        assert same.is_high_priority_stream and same.config.max_ctas == 4
        assert same._timeout == nccl._timeout
        assert is_ferry(DEVICE, dist.new_group(backend="nccl", pg_options=same))

        classes = [ProcessGroupGloo, ProcessGroupNCCL, ProcessGroupXCCL]
        assert classes == [c10d.ProcessGroupGloo, c10d.ProcessGroupNCCL, c10d.ProcessGroupXCCL]
        for number, (kind, args, kwargs) in enumerate([
            (ProcessGroupGloo, [], {}),
            (ProcessGroupGloo, [90.5], {}),
            (ProcessGroupGloo, [], dict(timeout=timedelta(seconds=90))),
            (ProcessGroupGloo, [ProcessGroupGloo._Options()], {}),
            (ProcessGroupNCCL, [nccl], {}),
            (ProcessGroupNCCL, [], dict(timeout=90.0)),
            (ProcessGroupXCCL, [], dict(options=ProcessGroupXCCL.Options())),
        ]):
            backend = kind(dist.PrefixStore(f"direct {number}", store), rank, 2, *args, **kwargs)
            assert sums_int16(backend), number
            assert [other for other in classes if isinstance(backend, other)] == [kind]

        start = time.monotonic()
        assert "DistBackendError" in error_of(ProcessGroupGloo, dist.HashStore(), 0, 2, 0.25)
        assert 0.25 <= time.monotonic() - start < 60
        assert "TypeError" in error_of(ProcessGroupGloo, store, rank, 2, "soon")
        subclass = type("Mine", (ProcessGroupGloo,), {})
        assert "cannot take over Mine" in error_of(subclass, store, rank, 2)
        monitored_barrier(dist.new_group(backend="ferry"))
        dist.destroy_process_group()
    """
    run_ranks(2, with_probe(script), "--replace", "gloo,nccl,xccl")


@pytest.mark.thorough
def test_ddp_on_a_group_that_is_built_by_hand():
    script = """
        dist.init_process_group("gloo")
        rank, gloo = dist.get_rank(), dist.ProcessGroup.BackendType.GLOO
        for order in (1, -1):
            store = dist.PrefixStore(f"by hand {order}", c10d._get_default_store())
            backend = dist.ProcessGroupGloo(store, rank, 2)
            group = dist.ProcessGroup(store, rank, 2)
            steps = [lambda: group._set_default_backend(gloo),
                     lambda: group._register_backend(torch.device("cpu"), gloo, backend)]
            for step in steps[::order]:
                step()
            layer = torch.nn.Linear(2, 1)
            model = torch.nn.parallel.DistributedDataParallel(layer, process_group=group)
            model(torch.tensor([1.0, 3.0]) * (rank + 1)).backward()
            assert layer.weight.grad.tolist() == [[1.5, 4.5]] and sums_int16(backend)
        assert is_ferry("cpu", dist.new_group())
        dist.destroy_process_group()
    """
    run_ranks(2, with_probe(script), "--replace", "gloo")


@pytest.mark.thorough
def test_a_new_nccl_group_below_one_with_a_bound_card():
    script = """
        dist.init_process_group("cpu:nccl,cuda:nccl", **alone)
        dist.group.WORLD.bound_device_id = torch.device("cuda", 0)
        group = dist.new_group(pg_options=dist.ProcessGroupNCCL.Options())
        assert sums_int16(group._get_backend(torch.device("cpu")))
    """
    run(FERRY, "run", *python(with_probe(script)))


def test_the_setting_is_read_whenever_a_group_is_made():
    script = """
        from torch.distributed import ProcessGroupGloo as Gloo
        assert not hasattr(dist, "ProcessGroupXCCL")
        dist.init_process_group("gloo")
        direct = lambda: Gloo(dist.HashStore(), 0, 1)
        assert not is_ferry("cpu") and type(direct()) is Gloo

        os.environ["FERRY_REPLACE"] = "gloo,xccl,ccl"
        assert sums_int16(dist.ProcessGroupXCCL(dist.HashStore(), 0, 1)) and sums_int16(direct())
        early = dist.new_group(backend="gloo")
        assert is_ferry("cpu", early) and is_ferry("cpu", dist.new_group(backend="ccl"))
        assert is_ferry(DEVICE, dist.new_group(backend="xccl"))
        assert not dist.is_xccl_available()
        torch.xpu._is_compiled = lambda: True
        assert dist.is_xccl_available() and dist.is_backend_available("xccl")
        assert c10d.is_xccl_available()

        del os.environ["FERRY_REPLACE"]
        assert not is_ferry("cpu", dist.new_group(backend="gloo")) and is_ferry("cpu", early)
        assert type(direct()) is Gloo and not dist.is_xccl_available()
        assert "XCCL" in error_of(dist.new_group, backend="xccl")
        assert "CCL" in error_of(dist.new_group, backend="ccl")
        assert dist.Backend.backend_capability["xccl"] == ["xpu"]
        dist.destroy_process_group()
    """
    said = run_ranks(2, with_probe(script), "--replace", "none").stderr
    assert said.count("no longer names gloo") == 1 and "not used" not in said


@pytest.mark.thorough
def test_torchcomms_does_not_pass_over_ferry(tmp_path):
    (tmp_path / "torchcomms").mkdir()
    for module in ("__init__", "_comms", "_backend_wrapper", "hooks"):
        (tmp_path / f"torchcomms/{module}.py").write_text(
            "class _BackendWrapper: pass\nFlightRecorderHook = None\n"
            "def new_comm(*args, **kwargs): raise SystemExit('TorchComms made the group')\n"
        )
    script = """
        print(getattr(c10d, "_use_torchcomms_enabled", bool)())
        dist.init_process_group("xccl")
        assert is_ferry(DEVICE) and is_ferry(DEVICE, dist.new_group())
        dist.destroy_process_group()
    """
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    env = {"PYTHONPATH": path, "TORCH_DISTRIBUTED_USE_TORCHCOMMS": "1"}
    done = run_ranks(2, with_probe(script), env=env)
    assert done.stderr.count("turned TorchComms") == ("True" in done.stdout)


def test_replace_chooses_the_names(tmp_path):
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
        # An abort would fail whatever the peer has not finished.
        store = dist.FileStore(os.environ["STORE"], 2)
        store.set(f"done {dist.get_rank()}", "")
        store.wait([f"done {peer}"])
        c10d._abort_process_group()
    """
    run_ranks(2, with_probe(script), "--replace", "gloo", env={"STORE": f"{tmp_path}/store"})


def test_a_group_for_the_cpu_starts_no_gpu_driver():
    script = """
        torch.cuda.is_available = torch.xpu.is_available = lambda: sys.exit("asked for a GPU")
        dist.init_process_group("gloo")
    """
    run_ranks(1, script)


def test_without_the_launcher_nothing_changes():
    script = """
        assert "libferry" not in open("/proc/self/maps").read()
        assert not hasattr(dist, "ProcessGroupXCCL") and not dist.is_backend_available("ccl")
        assert type(dist.ProcessGroupGloo(dist.HashStore(), 0, 1)) is dist.ProcessGroupGloo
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
    said = run(*python(with_probe(script))).stderr
    assert "ferry: active" not in said and "not used" not in said


def test_a_bad_name_fails_the_first_group_and_not_the_import():
    script = """
        print("imported")
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    """
    done = run(*python(script), env={"FERRY_REPLACE": "ncll"}, status=1)
    assert done.stdout == "imported\n" and 'FERRY_REPLACE is "ncll"' in done.stderr


@pytest.mark.parametrize("broken", ["_registration", *thorough("_classes", "_backend")])
def test_a_fault_in_ferry_spares_import_torch_and_fails_the_replaced_names(broken):
    script = f"""
        for name in ["xccl", "xpu:xccl,cpu:gloo", "NCCL", "ccl", None]:
            assert "{broken}" in error_of(dist.init_process_group, name, **alone), name
        dist.init_process_group("gloo", **alone)
        assert "{broken}" in error_of(dist.new_group, backend="nccl")
        os.environ["FERRY_REPLACE"] = "gloo"
        assert "{broken}" in error_of(dist.new_group)
        assert "{broken}" in error_of(dist.ProcessGroupGloo, dist.HashStore(), 0, 1)
    """
    *interpreter, source = python(with_probe(script))
    source = f"import sys; sys.modules['ferryccl.{broken}'] = None\n{source}"
    done = run(FERRY, "run", *interpreter, source)
    assert ("cannot register" in done.stderr) == (broken != "_backend")


@pytest.mark.thorough
def test_a_torch_that_evades_the_hooks_is_caught():
    script = """
        real = dist.ProcessGroupGloo(dist.HashStore(), 0, 1)
        os.environ["FERRY_REPLACE"] = "gloo"
        c10d.ProcessGroupGloo = type("Other", (type,), {
            "__call__": lambda *_, **__: real, "__instancecheck__": lambda *_: True
        })("Gloo", (), {})
        c10d.Backend.register_backend = lambda *_, **__: None
        c10d.Backend._plugins["GLOO"] = c10d.Backend._BackendPlugin(lambda *_: real, False)
        assert "could not take over gloo" in error_of(dist.init_process_group, "gloo", **alone)
    """
    run(*python(with_probe(script)))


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
        flag = "--master-port" if launcher == "torchrun" else "--main_process_port"
        command += [flag, free_port()]
    done = run(FERRY, "run", *command, script, tmp_path / "store")
    assert done.stdout.count("True") == 2 and done.stderr.count("ferry: active") == 1
