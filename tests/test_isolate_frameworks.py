"""Under `ferry run --isolate`, a framework or a late launcher is right, or is refused by name."""

import importlib.util
import json
import re
import sys

import pytest
from programs import FERRY, python, run
from test_launcher_isolate import MASK, isolate, lines, no_masks, torchrun, write

__all__ = ["isolate", "no_masks"]  # fixtures
cpu = pytest.mark.cpu
thorough = pytest.mark.thorough
REFUSED = "--isolate does not work with "

# Each line that `attempt` prints is the rank, a label, and what the refusal names or "ok".
ATTEMPT = f"""
import os
def attempt(label, function, *args, **kwargs):
    try:
        function(*args, **kwargs)
        outcome = "ok"
    except RuntimeError as error:
        assert "Use `ferry run` without --isolate" in str(error), error
        outcome = str(error).split({REFUSED!r})[1].split(":")[0]
    os.write(1, f"<<{{os.environ.get('RANK', '-')}} {{label}}: {{outcome}}>>\\n".encode())
"""


def script(folder, source):
    path = write(folder / "script.py", source)
    path.write_text(ATTEMPT + path.read_text())
    return path


def modules(folder, sources):
    for name, source in sources.items():
        path = folder / f"{name.replace('.', '/')}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        for package in path.relative_to(folder).parents[:-1]:
            (folder / package / "__init__.py").touch()
        write(path, source)


def attempts(done):
    """Gloo and DeepSpeed write to stdout too."""
    return sorted(re.findall("<<(.*?)>>", done.stdout))


def on_both_ranks(*outcomes):
    return sorted(f"{rank} {outcome}" for rank in (0, 1) for outcome in outcomes)


def installed_or_skip(name):
    """For frameworks that the development environment leaves out."""
    if not importlib.util.find_spec(name):
        pytest.skip(f"needs {name}")


@pytest.mark.thorough
@cpu
def test_transformers_and_accelerate_have_one_local_main_process(isolate, tmp_path, require):
    require(importlib.util.find_spec("transformers"), "transformers")
    source = """
        import json, sys
        import transformers.modeling_utils  # before torch, which it imports half-way through
        from transformers import TrainingArguments
        import accelerate, torch
        arguments = TrainingArguments(sys.argv[1], use_cpu=True, save_on_each_node=True)
        job = accelerate.PartialState()
        loads = transformers.modeling_utils.is_local_dist_rank_0()

        # As on a GPU, where accelerate names the card in its barrier.
        cards, barrier = [], torch.distributed.ProcessGroup.barrier
        def spy(group, opts):
            cards.extend(opts.device_ids)
            return barrier(group)
        torch.distributed.ProcessGroup.barrier = spy
        job.distributed_type = accelerate.DistributedType.MULTI_GPU
        job.wait_for_everyone()
        seen = [job.local_process_index, job.is_local_main_process, arguments.should_save, loads]
        os.write(1, f"<<{json.dumps([*seen, cards, os.environ['LOCAL_RANK']])}>>".encode())
        job.destroy_process_group()
    """
    done = run(*isolate, "-n", 2, sys.executable, script(tmp_path, source), tmp_path / "model")
    assert [json.loads(line) for line in attempts(done)] == [
        [0, True, True, True, [0], "0"],
        [1, False, False, False, [0], "0"],
    ]


@cpu
def test_what_an_isolated_rank_may_not_do(isolate, tmp_path):
    connector = """
        import types
        class _Connector:
            def __init__(self, devices="auto", num_nodes=1):
                self.strategy = types.SimpleNamespace(world_size=num_nodes)
    """
    stand_ins = {
        "lightning.fabric.connector": connector,
        "lightning_fabric.connector": "",
        "accelerate.state": "class PartialState: pass",
        "transformers.modeling_utils": "def is_local_dist_rank_0(): return True",
        "deepspeed.comm.comm": "",
        "deepspeed.runtime.engine": "class DeepSpeedEngine: pass",
        "vllm.distributed.parallel_state": "def init_distributed_environment(make): make()",
    }
    modules(tmp_path, stand_ins)
    source = f"""
        from importlib import import_module
        from unittest.mock import patch
        import torch.distributed as dist
        from vllm.distributed.parallel_state import init_distributed_environment
        from lightning.fabric.connector import _Connector
        if os.environ["RANK"] == "1":
            attempt("rank", dist.init_process_group, "gloo", rank=int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("gloo")
        attempt("auto", _Connector)
        attempt("hosts", _Connector, 1, num_nodes=2)
        attempt("alone", _Connector, devices=1)
        attempt("changed", lambda: import_module("accelerate.state").PartialState())
        for name in ("lightning_fabric.connector", "transformers.modeling_utils",
                     "deepspeed.comm.comm", "deepspeed.runtime.engine"):
            attempt("changed", import_module, name)
        attempt("server", init_distributed_environment, dist.new_group)
        with patch.dict(os.environ, {MASK}="0,1"):
            attempt("mask", dist.new_group)
        with patch.dict(os.environ, LOCAL_RANK="2"):
            attempt("nested", dist.new_group)
        dist.barrier()
        dist.destroy_process_group()
    """
    done = run(*isolate, "-n", 2, sys.executable, script(tmp_path, source), timeout=120)
    changed = ["accelerate", "Lightning", "transformers", "DeepSpeed", "DeepSpeed"]
    expected = on_both_ranks(
        "auto: Lightning",
        "hosts: Lightning",
        "alone: ok",
        *(f"changed: this version of {name}" for name in changed),
        "server: vLLM",
        f"mask: a script that changes {MASK}",
        "nested: a launcher inside a rank",
    )
    second_rank_0 = "1 rank: a script that takes its rank from LOCAL_RANK"
    assert attempts(done) == sorted([*expected, second_rank_0])


@cpu
@pytest.mark.parametrize("inside_a_rank", [False, pytest.param(True, marks=thorough)])
def test_spawned_ranks_are_refused(isolate, tmp_path, inside_a_rank):
    source = f"""
        import torch, torch.distributed as dist
        torch.accelerator.device_count = lambda: 4
        def main(rank):
            attempt(rank, dist.init_process_group, "gloo", "file://{tmp_path}/store", None, 2, rank)
        torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
    """
    env = {"MPI_LOCALRANKID": "0"} if inside_a_rank else {}
    done = run(*isolate, sys.executable, script(tmp_path, source), env=env)
    assert attempts(done) == [f"- {rank}: torch.multiprocessing.spawn" for rank in (0, 1)]


@cpu
def test_each_late_launcher_is_named_and_an_import_is_no_launch(isolate, tmp_path):
    stand_ins = {
        "sglang.srt.distributed.parallel_state": "def init_distributed_environment(make): make()",
        "accelerate.launchers": """
            def notebook_launcher(function):
                from torch.multiprocessing import start_processes
                start_processes(function, start_method="fork")
        """,
        "ray._private.worker": """
            import types
            WORKER_MODE, global_worker = 1, types.SimpleNamespace(mode=0)
        """,
    }
    modules(tmp_path, stand_ins)
    source = """
        import torch, torch.distributed as dist, ray._private.worker as ray
        from accelerate.launchers import notebook_launcher
        from sglang.srt.distributed.parallel_state import init_distributed_environment
        from torch.distributed.launcher import LaunchConfig, elastic_launch
        torch.accelerator.device_count = lambda: 4
        def join():
            dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=2)

        notebook_launcher(lambda _: attempt("notebook", join))
        config = LaunchConfig(1, 1, 1, run_id="one", rdzv_backend="c10d", start_method="fork",
                              rdzv_endpoint="127.0.0.1:0", local_addr="127.0.0.1", max_restarts=0)
        elastic_launch(config, attempt)("elastic", join)
        attempt("driver", join)
        ray.global_worker.mode = ray.WORKER_MODE
        attempt("server in a worker", init_distributed_environment, join)
        attempt("worker", join)
    """
    assert attempts(run(*isolate, sys.executable, script(tmp_path, source))) == [
        "- driver: this launcher",
        "- notebook: accelerate's notebook_launcher",
        "- server in a worker: SGLang",
        "- worker: Ray",
        "0 elastic: torch's elastic_launch",
    ]


@cpu
@thorough
def test_torchruns_run_path_is_refused(isolate, tmp_path):
    source = """
        import torch, torch.distributed as dist
        torch.accelerator.device_count = lambda: 4
        attempt("four cards", dist.init_process_group, "gloo")
        torch.accelerator.device_count = lambda: 1
        attempt("one card", dist.init_process_group, "gloo")
        dist.barrier()
    """
    done = run(*isolate, *torchrun(2), "--run-path", script(tmp_path, source))
    assert attempts(done) == on_both_ranks("four cards: torchrun --run-path", "one card: ok")


@cpu
@thorough
@pytest.mark.parametrize("launcher", ["its own", "torchrun", "ferry"])
@pytest.mark.parametrize("package", ["lightning", "pytorch_lightning"])
def test_lightning(isolate, tmp_path, package, launcher):
    installed_or_skip(package)
    fabric = package if package == "lightning" else "lightning_fabric"
    source = f"""
        from {fabric} import Fabric
        from {package} import Trainer
        for kind in (Fabric, Trainer):
            attempt("two", kind, accelerator="cpu", devices=2)
            attempt("spawn", kind, accelerator="cpu", devices=2, strategy="ddp_spawn")
            attempt("one", kind, accelerator="cpu", devices=1)
    """
    start = {
        "its own": [sys.executable],
        "torchrun": torchrun(2),
        "ferry": ["-n", 2, sys.executable],
    }
    done = run(*isolate, *start[launcher], script(tmp_path, source))
    outcomes = ["two: Lightning", "spawn: Lightning", "one: ok"] * 2
    ranks = "-" if launcher == "its own" else "01"
    assert attempts(done) == sorted(f"{rank} {outcome}" for rank in ranks for outcome in outcomes)


@cpu
@thorough
def test_deepspeed(isolate, tmp_path):
    installed_or_skip("deepspeed")
    source = """
        import deepspeed, torch
        deepspeed.init_distributed("gloo")
        assert deepspeed.comm.get_local_rank() == int(os.environ["RANK"])
        def train(**more):
            model = torch.nn.Linear(1, 1, bias=False)
            model.weight.data.fill_(1)
            config = {"train_batch_size": 2, "zero_allow_untested_optimizer": True, **more}
            optimizer = torch.optim.SGD(model.parameters(), lr=1)
            engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
            data = torch.tensor([[0.25 * (1 + torch.distributed.get_rank())]])
            engine.backward(engine(data).sum())
            engine.step()
            assert model.weight.item() == 1 - (0.25 + 0.5) / 2
        attempt("train", train)
        attempt("storage", train, checkpoint={"use_node_local_storage": True})
        os.environ["OMPI_COMM_WORLD_LOCAL_RANK"] = os.environ["RANK"]
        attempt("mpirun", train)
    """
    command = [*isolate, "-n", 2, sys.executable, script(tmp_path, source)]
    done = run(*command, env={"DS_ACCELERATOR": "cpu"})
    assert attempts(done) == on_both_ranks(
        "train: ok", "storage: DeepSpeed's use_node_local_storage", "mpirun: DeepSpeed under mpirun"
    )


@pytest.mark.gpu
def test_accelerate_trains_on_each_ranks_only_card(require):
    require(importlib.util.find_spec("accelerate"), "accelerate")
    source = """
        import accelerate
        job = accelerate.Accelerator()
        model = job.prepare(torch.nn.Linear(1, 1, bias=False))
        model(torch.full((1, 1), job.process_index + 1.0, device=job.device)).sum().backward()
        job.wait_for_everyone()
        seen = job.local_process_index, str(job.device), model.module.weight.grad.item()
        os.write(1, f"{seen}\\n".encode())
        job.end_training()
    """
    done = run(FERRY, "run", "--isolate", "-n", 2, *python(source))
    assert lines(done) == [f"({rank}, 'cuda:0', 1.5)" for rank in range(2)]
