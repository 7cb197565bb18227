"""`ferry run --isolate`: which card a rank gets, and that it gets it under every launcher."""

import importlib.util
import json
import os
import shutil
import sys
import textwrap
from pathlib import Path

import machines
import pytest
import torch
from live_job import free_port
from programs import BUILD, FERRY, python, run

cpu = pytest.mark.cpu
MASK, ORDER, SELECTOR = (
    "ZE_AFFINITY_MASK",
    "ZE_ENABLE_PCI_ID_DEVICE_ORDER",
    "ONEAPI_DEVICE_SELECTOR",
)
CUDA = "CUDA_VISIBLE_DEVICES"
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe"]
SHOW = ["sh", "-c", f"echo $FERRY_LOCAL_RANK $LOCAL_RANK ${MASK}"]


@pytest.fixture(autouse=True)
def no_masks(monkeypatch, request):
    if not request.node.get_closest_marker("gpu"):
        for name in (MASK, ORDER, SELECTOR, CUDA):
            monkeypatch.delenv(name, raising=False)


@pytest.fixture
def isolate(tmp_path):
    return [FERRY, "run", "--isolate", "--root", machines.four_b60s(tmp_path / "machine")]


def lines(done):
    return sorted(done.stdout.splitlines())


def torchrun(count, module="torch.distributed.run"):
    address = ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    return [sys.executable, "-m", module, "--nproc-per-node", count, *address]


def desktop(root):
    return machines.desktop(root, cards=3, bar=16 * machines.GIB)


def container(root):
    machine = machines.four_b60s(root)
    machine.give_nodes(*machine.cards[2:])
    return machine


def with_small_bar(root):
    machine = machines.desktop(root)
    machine.arc(machine.root_port(0x17))
    return machine


def with_virtual_function(root):
    machine = machines.two_b70s(root)
    machine.virtual_function(machine.cards[0], driver="xe")
    return machine


def both_vendors(root):
    machine = machines.two_b70s(root)
    machine.nvidia(machine.root_port())
    return machine


B60S, NVIDIA = machines.four_b60s, machines.nvidia_server
# What four ranks get. One word is the same for all, and other variables stay as they were.
CHOICES = {
    "four cards": (B60S, {}, {MASK: "0 1 2 3", ORDER: "1"}),
    "wrapping": (machines.two_b70s, {}, {MASK: "0 1 0 1", ORDER: "1"}),
    "within a mask": (B60S, {MASK: "3,1,9"}, {MASK: "1 3 1 3", ORDER: "1"}),
    "integrated": (desktop, {}, {MASK: "1 2 3 1", ORDER: "1"}),
    "mask in default order": (desktop, {MASK: "0,2,3"}, {MASK: "1 3 1 3", ORDER: "1"}),
    "mask in pci order": (desktop, {MASK: "0,2,3", ORDER: "1"}, {MASK: "2 3 2 3"}),
    "default order kept": (desktop, {ORDER: "0"}, {MASK: "0 1 2 0"}),
    "one card already": (desktop, {MASK: "0"}, {MASK: "0"}),
    "only integrated left": (desktop, {MASK: "3"}, {}),
    "selector": (
        B60S,
        {MASK: "1,2,3", SELECTOR: "level_zero:1,2"},
        {MASK: "2 3 2 3", ORDER: "1", SELECTOR: "level_zero:0"},
    ),
    "selector of all": (B60S, {SELECTOR: "level_zero:gpu"}, {MASK: "0 1 2 3", ORDER: "1"}),
    "container": (container, {}, {MASK: "0 1 0 1", ORDER: "1"}),
    "small bar": (with_small_bar, {}, {MASK: "1", ORDER: "1"}),
    "virtual function": (with_virtual_function, {}, {MASK: "0 2 0 2", ORDER: "1"}),
    "nvidia": (NVIDIA, {}, {CUDA: "0 1 0 1"}),
    "cuda order": (NVIDIA, {CUDA: "1, 0"}, {CUDA: "1 0 1 0"}),
    "cuda beyond the cards": (NVIDIA, {CUDA: "1,2,0"}, {CUDA: "1"}),
    "cuda uuids": (NVIDIA, {CUDA: "GPU-5e,MIG-7a,MIG-7b"}, {CUDA: "GPU-5e MIG-7a MIG-7b GPU-5e"}),
    "cuda empty": (NVIDIA, {CUDA: ""}, {}),
    "cuda -1": (NVIDIA, {CUDA: "-1"}, {}),
    "both vendors": (both_vendors, {}, {MASK: "0 1 0 1", ORDER: "1", CUDA: "0"}),
    "no card": (machines.Machine, {}, {}),
    "only a mask": (machines.Machine, {MASK: "2,5"}, {MASK: "2 5 2 5"}),
    "only a cuda mask": (machines.Machine, {CUDA: "5,2"}, {CUDA: "5 2 5 2"}),
}


@pytest.mark.parametrize("case", CHOICES)
def test_which_card(case, tmp_path):
    build, env, changes = CHOICES[case]
    names = [MASK, ORDER, SELECTOR, CUDA]
    show = 'echo "$RANK $FERRY_LOCAL_RANK $LOCAL_RANK' + "".join(f" ${{{n}-unset}}" for n in names)
    options = ["--root", build(tmp_path), "--isolate", "-n", 4]
    done = run(FERRY, "run", *options, "sh", "-c", show + '"', env=env)
    for rank, line in zip(range(4), lines(done), strict=True):
        values = env | {name: (words.split() * 4)[rank] for name, words in changes.items()}
        assert line == f"{rank} {rank} 0 " + " ".join(values.get(n, "unset") for n in names)
    assert ("finds no discrete card" in done.stderr) == (not changes)
    assert done.stderr.count("ferry: local rank") == 4


@pytest.mark.parametrize(
    "name", ["LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"]
)
def test_outside_or_inside_an_unknown_launcher(isolate, name):
    outside = run(*isolate, "env", f"{name}=6", *SHOW)
    inside = run(*isolate, *SHOW, env={name: "6"})
    assert outside.stdout == inside.stdout == "6 0 2\n"
    assert "env itself sees all cards" in outside.stderr and "itself" not in inside.stderr


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_rank_that_is_a_shell_script(isolate, shell):
    script = f"{SHOW[2]}; printenv FERRY_LOCAL_RANK LOCAL_RANK {MASK} | xargs"
    done = run(*isolate, "env", "LOCAL_RANK=1", shell, "-c", script, env={MASK: "2,3"})
    assert lines(done) == ["1 0 3"] * 2


def test_only_the_ranks_own_number_changes_in_its_arguments(isolate):
    words = "--local-rank=12 --local_rank 12 --local-rank 3 --local-ranks=12 12 --local_rank"
    done = run(*isolate, "env", "LOCAL_RANK=12", "echo", *words.split())
    assert done.stdout == words.replace("12", "0", 2) + "\n"


def test_torchruns_own_way_is_refused(isolate):
    done = run(*isolate, *torchrun(2), "--virtual-local-rank", "train.py", status=1)
    assert "leave out --virtual-local-rank" in done.stderr
    in_script = ["sh", "-c", '"$@"; exit', "sh", *torchrun(2)]
    done = run(*isolate, *in_script, "--virtual_local", "train.py", status=1)
    assert "leave out --virtual_local" in done.stderr
    done = run(*isolate, *in_script, "train.py", env={"PET_VIRTUAL_LOCAL_RANK": "1"}, status=1)
    assert "leave out PET_VIRTUAL_LOCAL_RANK" in done.stderr


def test_nesting(isolate):
    each = ["0 0 0", "1 0 1"]
    assert lines(run(*isolate, FERRY, "run", "-n", 2, *SHOW)) == each
    assert lines(run(*isolate, *isolate, "-n", 2, *SHOW)) == each
    assert lines(run(*isolate, "-n", 2, *isolate, *SHOW)) == each


@pytest.fixture
def launcher(tmp_path):
    """Gives a command that has this name, and starts two ranks with the given variables."""

    def make(name, variables="RANK=$i LOCAL_RANK=$i"):
        script = f'for i in 0 1; do env {variables} "$@" || status=1; done; exit $status\n'
        return ["bash", "-c", 'exec -a "$0" bash "$@"', name, write(tmp_path / "launch", script)]

    return make


def test_a_launcher_inside_a_rank_is_refused(isolate, launcher):
    below = run(*isolate, *isolate, "-n", 2, *SHOW, env={"LOCAL_RANK": "3"}, status=1)
    assert "--isolate refuses local rank 1 of ferry" in below.stderr and "1 0" not in below.stdout
    for name in ("torchrun", "unheard-of"):
        done = run(*isolate, "env", "MPI_LOCALRANKID=0", *launcher(name), *SHOW, status=1)
        assert f"--isolate refuses local rank 1 of {name}" in done.stderr
        assert lines(done) == ["0 0 0"]


def test_a_wrapper_that_sets_a_mask_of_several_cards(isolate):
    wrapper = ["env", "MPI_LOCALRANKID=1", "env", f"{MASK}=2,3"]
    assert lines(run(*isolate, *wrapper, *SHOW)) == ["1 0 3"]
    assert lines(run(*isolate, *wrapper, "LOCAL_RANK=1", *SHOW)) == ["1 0 3"]


@pytest.mark.parametrize("more", ["", "WORLD_SIZE=2 NODE_RANK=0"])
def test_a_local_rank_that_is_the_only_rank_stays_true(isolate, launcher, more):
    done = run(*isolate, *launcher("unheard-of", f"LOCAL_RANK=$i {more}"), *SHOW)
    assert lines(done) == ["0", "1"]
    assert done.stderr.count("was not isolated: unheard-of gave it no RANK") == 2


def test_a_wrapper_that_works_out_the_global_rank(isolate):
    wrapper = f"RANK=$((4 + LOCAL_RANK)) exec printenv RANK LOCAL_RANK {MASK}"
    done = run(*isolate, "sh", "-c", wrapper, env={"LOCAL_RANK": "2", "WORLD_SIZE": "8"})
    assert done.stdout.split() == ["6", "0", "2"]


@pytest.mark.parametrize("inherited", [{}, {"RANK": "0"}, {"RANK": "2"}])
def test_a_script_that_is_rank_0_and_runs_itself_again(isolate, tmp_path, inherited):
    script = """
        import os, subprocess, sys
        if "LOCAL_RANK" not in os.environ:
            for rank in "12":
                subprocess.run([sys.executable, *sys.argv], env=os.environ | {"LOCAL_RANK": rank})
        print(os.environ.get("LOCAL_RANK", 0))
    """
    done = run(*isolate, sys.executable, write(tmp_path / "train.py", script), env=inherited)
    assert lines(done) == ["0", "1", "2"]
    assert done.stderr.count("was not isolated: train.py gave it no RANK") == 2


BATCH = {"SLURM_JOB_ID": "7", "SLURM_LOCALID": "0", "SLURM_NTASKS": "2", "SLURM_NNODES": "1"}
STEP = "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NUM_NODES=1 SLURM_LOCALID=$i"


def test_srun(isolate, launcher):
    each = ["0 0 0", "1 0 1"]
    srun = launcher("srun", STEP)
    assert lines(run(*isolate, *srun, *SHOW, env=BATCH)) == each
    assert lines(run(*srun, *isolate, *SHOW, env=BATCH)) == each
    wrapper = ["sh", "-c", 'LOCAL_RANK=$SLURM_LOCALID exec "$@"', "sh"]
    assert lines(run(*srun, *isolate, *wrapper, *SHOW, env=BATCH)) == each
    bound = launcher("srun", f"{STEP} {MASK}=$((3 - i))")
    assert lines(run(*isolate, *bound, *SHOW, env=BATCH)) == ["0 0 3", "1 0 2"]


@pytest.mark.parametrize(
    "step",
    [
        {},
        {"SLURM_STEP_ID": "-5"},
        {"SLURM_STEP_ID": "4294967290"},
        {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "2"},
    ],
    ids=["sbatch", "sbatch with a step", "salloc", "one task a host"],
)
def test_a_slurm_script_that_launches_is_no_rank(isolate, launcher, step):
    done = run(*isolate, *launcher("unheard-of"), *SHOW, env=BATCH | step)
    assert lines(done) == ["0 0 0", "1 0 1"]


@cpu
def test_a_rank_on_another_host_is_refused(isolate, require):
    elsewhere = ["unshare", "--user", "--map-root-user", "--uts", "sh", "-c"]
    require(run(*elsewhere, "hostname node2", status=None).returncode == 0, "a UTS namespace")
    task = [*elsewhere, 'hostname node2 && SLURM_LOCALID=1 exec "$@"', "sh"]
    done = run(*isolate, *task, *SHOW, status=1)
    assert "but this rank is on node2" in done.stderr and not done.stdout
    assert lines(run(*task, *isolate, *SHOW)) == ["1 0 1"]


def test_installed_under_a_name_with_a_space(isolate, tmp_path):
    prefix = tmp_path / "my tools"
    (prefix / "bin").mkdir(parents=True)
    command = [shutil.copy(FERRY, prefix / "bin"), *isolate[1:], "env", "LOCAL_RANK=1"]
    assert "--isolate needs" in run(*command, *SHOW, status=1).stderr
    shutil.copytree(Path(FERRY).resolve().parent.parent / "libexec/ferry", prefix / "libexec/ferry")
    assert run(*command, *SHOW).stdout == "1 0 1\n"
    done = run(*command, "cat", "/proc/self/maps", env={"LD_PRELOAD": "libanl.so.1"})
    assert "libanl" in done.stdout and "libferry_isolate" in done.stdout


@cpu
def test_mpirun(isolate, require):
    require(shutil.which("mpirun"), "Open MPI")
    done = run(*isolate, *MPIRUN, "-n", 3, *SHOW, env={"LOCAL_RANK": "0"})
    assert lines(done) == ["0 0 0", "1 0 1", "2 0 2"]
    wrapper = "export RANK=$OMPI_COMM_WORLD_RANK LOCAL_RANK=$OMPI_COMM_WORLD_LOCAL_RANK; "
    wrapper += f'"$0" >/dev/null && printenv LOCAL_RANK {MASK} | xargs'
    job = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    done = run(
        *isolate, *MPIRUN, "-n", 2, "sh", "-c", wrapper, BUILD / "example_all_reduce", env=job
    )
    assert lines(done) == ["0 0", "0 1"] and done.stderr.count("ferry: local rank") == 2


def write(path, source):
    path.write_text(textwrap.dedent(source))
    return path


def test_torchrun(isolate, tmp_path):
    """The user's sitecustomize runs in every Python, before its script, and says what it has."""
    report = f"""
        import os, sys
        if "resource_tracker" not in str(sys.orig_argv):
            names = ["FERRY_LOCAL_RANK", "LOCAL_RANK", "{MASK}"]
            role = "child" if "--multiprocessing-fork" in sys.argv else sys.argv[0][-2:]
            words = [role, *(os.environ.get(name, "-") for name in names)]
            os.write(1, " ".join(words).encode() + b"\\n")
    """
    write(tmp_path / "sitecustomize.py", report)
    script = """
        import multiprocessing, sys
        if __name__ == "__main__":
            assert sys.argv[1:] == ["--local-rank=0"]
            child = multiprocessing.get_context("spawn").Process(target=int)
            child.start()
            child.join()
            import torch, torch.distributed as dist
            dist.init_process_group("xccl")
            dist.all_reduce(total := torch.tensor([dist.get_rank() + 1]))
            dist.barrier()
            assert total.item() == 3
            try:
                dist.all_reduce(torch.ones(1 + dist.get_rank()))
                sys.exit("no error")
            except RuntimeError as error:
                assert "called all_reduce" in str(error)
    """
    command = [*torchrun(2, "torch.distributed.launch"), write(tmp_path / "script.py", script)]
    path = ":".join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    done = run(*isolate, *command, env={"PYTHONPATH": path, "LOCAL_RANK": "3", CUDA: ""})
    assert lines(done) == ["-m - - -", "child 0 0 0", "child 1 0 1", "py 0 0 0", "py 1 0 1"]
    assert done.stderr.count("ferry: active") == 1 and "ferry: warning" not in done.stderr


@cpu
@pytest.mark.thorough
def test_accelerate_with_its_own_choice_of_cards(tmp_path, require):
    require(importlib.util.find_spec("accelerate"), "accelerate")
    require(torch.version.cuda, "a CUDA build of torch, or accelerate ignores --gpu_ids")
    script = f"""
        import os, accelerate, torch
        job = accelerate.Accelerator(cpu=True)
        ranks = job.gather(torch.tensor([job.process_index])).tolist()
        os.write(1, f"{{os.environ['{CUDA}']}} {{job.is_local_main_process}} {{ranks}}\\n".encode())
        job.end_training()
    """
    options = ["--isolate", "--replace", "gloo", "--root", NVIDIA(tmp_path / "machine", 4)]
    launcher = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu"]
    launcher += ["--num_processes", 2, "--gpu_ids", "3,1", "--main_process_port", free_port()]
    done = run(FERRY, "run", *options, *launcher, write(tmp_path / "script.py", script))
    assert lines(done) == ["1 False [0, 1]", "3 True [0, 1]"] and "ferry: active" in done.stderr


def test_a_rank_that_was_not_reached_says_so(isolate, tmp_path):
    script = """
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        dist.new_group()
    """
    said = run(*isolate, *python(script)).stderr
    assert said.count("was not isolated") == 1
    (tmp_path / "log").write_text(said)
    report = json.loads(run(FERRY, "doctor", "--explain", tmp_path / "log", "--json").stdout)
    assert [finding["id"] for finding in report["findings"]] == [
        "ferry-not-used",
        "ferry-not-isolated",
    ]


@pytest.mark.gpu
def test_set_device_by_local_rank_on_four_ranks(tmp_path):
    script = """
        import os
        local_rank = int(os.environ["LOCAL_RANK"])
        import torch, torch.distributed as dist
        torch.cuda.set_device(local_rank)
        dist.init_process_group(backend="nccl")
        tensor = torch.full((2**20,), dist.get_rank() + 1.0, device=f"cuda:{local_rank}")
        dist.all_reduce(tensor)
        dist.barrier()
        seen = os.environ["FERRY_LOCAL_RANK"], torch.cuda.device_count(), set(tensor.tolist())
        os.write(1, f"{seen}\\n".encode())
        dist.destroy_process_group()
    """
    done = run(FERRY, "run", "--isolate", *torchrun(4), write(tmp_path / "script.py", script))
    assert lines(done) == [f"('{rank}', 1, {{10.0}})" for rank in range(4)]
    assert done.stderr.count(f" has {CUDA}=") == 4 and "ferry: active" in done.stderr
