import importlib.metadata
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
import ranks
from programs import FERRY, run

OPS = "all_reduce reduce broadcast all_gather reduce_scatter all_to_all gather scatter send_recv"


def shell(count, script, **more):
    return run(FERRY, "run", "-n", count, "sh", "-c", script, **more)


def has_ended(pid):
    for _ in range(100):
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z":
                return True
        except OSError:
            return True
        time.sleep(0.05)
    return False


def test_ranks_get_torchruns_variables():
    script = "echo $RANK $LOCAL_RANK $WORLD_SIZE $LOCAL_WORLD_SIZE $MASTER_ADDR:$MASTER_PORT"
    lines = sorted(line.split() for line in shell(3, script).stdout.splitlines())
    assert lines == [[str(rank), str(rank), "3", "3", lines[0][4]] for rank in range(3)]
    assert lines[0][4].startswith("127.0.0.1:")


def test_the_master_port_is_kept_for_the_jobs_server():
    source = """if True:
        import errno, os, socket
        port = int(os.environ["MASTER_PORT"])
        for address in ("127.0.0.1", "127.0.0.2"):
            try:
                socket.socket().bind((address, port))
            except OSError as error:
                print(errno.errorcode[error.errno])
        print(errno.errorcode[socket.socket().connect_ex(("127.0.0.1", port))])
        with socket.create_server(("127.0.0.1", port)) as server:
            socket.create_connection(("127.0.0.1", port)).sendall(b"served")
            print(server.accept()[0].recv(6).decode())
    """
    said = run(FERRY, "run", "-n", 1, sys.executable, "-c", source).stdout.split()
    assert said == ["EADDRINUSE", "EADDRINUSE", "ECONNREFUSED", "served"]


@pytest.mark.parametrize("count", [[], ["-n", "1"]])
def test_arguments_reach_the_command_as_typed(count):
    words = ["-n", "a b", "$HOME;*", "", "--help"]
    assert run(FERRY, "run", *count, "printf", "%s|", *words).stdout == "|".join(words) + "|"


@pytest.mark.parametrize(("ending", "status"), [("exit 7", 7), ("kill -9 $$", 137)])
def test_a_failure_ends_the_other_ranks_and_their_children(ending, status):
    script = f"if [ $RANK = 1 ]; then sleep 0.2; {ending}; fi; sleep 100 & echo $!; wait"
    done = shell(3, script, status=status, timeout=30)
    assert "rank 1" in done.stderr
    assert [has_ended(pid) for pid in done.stdout.split()] == [True, True]


def test_a_rank_that_ignores_sigterm_is_killed():
    shell(2, "trap '' TERM; [ $RANK = 0 ] && exit 3; sleep 100", status=3, timeout=30)


def undo_nohup():
    """A shell cannot trap a signal that was ignored when it started."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def start_waiting_ranks(script):
    command = [FERRY, "run", "-n", "2", "sh", "-c", f"{script}; echo $$; while :; do sleep 1; done"]
    launcher = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=undo_nohup)
    return launcher, [launcher.stdout.readline().strip() for _ in range(2)]


@pytest.mark.parametrize("name", ["TERM", "HUP", "USR1"])
def test_signals_are_forwarded(name):
    launcher, _ = start_waiting_ranks(f"trap 'echo got it; exit 0' {name}")
    launcher.send_signal(getattr(signal, f"SIG{name}"))
    assert launcher.communicate(timeout=30)[0] == "got it\n" * 2
    assert launcher.returncode == 0


def test_ranks_do_not_outlive_a_killed_launcher():
    launcher, pids = start_waiting_ranks(":")
    launcher.kill()
    launcher.wait()
    launcher.stdout.close()
    assert all(has_ended(pid) for pid in pids)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("", 2, "Usage"),
        ("frobnicate", 2, 'unknown command "frobnicate"'),
        ("run -n 2", 2, "no command"),
        ("run -n", 2, "-n needs a value"),
        ("run -n 0 true", 2, '-n is "0"'),
        ("run -n 65 true", 2, "from 1 to 64"),
        ("run --wat true", 2, "unknown option --wat"),
        ("run --replace nccl,mpi true", 2, "one or more of xccl, nccl, gloo"),
        ("run -n 2 no-such-program", 127, "cannot run no-such-program"),
        ("env FERRY_ORDER", 2, 'unexpected argument "FERRY_ORDER"'),
        ("env --yaml", 2, "unknown option --yaml"),
        ("env --json=1", 2, "--json takes no value"),
        ("status --js=", 2, "--json takes no value"),
        ("doctor --json=1", 2, "--json takes no value"),
        ("selftest --help=me", 2, "--help takes no value"),
        ("bench reduce --json=1", 2, "--json takes no value"),
        ("bench reduce --sizes=8 -jx", 2, "unknown option -j"),
        ("bench", 2, "name one operation"),
        ("bench all_shuffle", 2, 'unknown operation "all_shuffle"'),
        ("bench reduce --sizes 4K,,8", 2, "--sizes"),
        ("bench reduce --sizes -1", 2, "--sizes"),
        ("bench reduce --sizes 99999999999999999999", 2, "--sizes"),
        ("bench reduce --dtype float128", 2, "--dtype"),
        ("bench reduce --device tpu", 2, "--device"),
        ("bench reduce --samples 0", 2, "--samples"),
        ("bench reduce --graph", 2, "--graph needs --device cuda or ze"),
        ("bench barrier --graph --device cuda", 2, "cannot capture a barrier"),
    ],
)
def test_bad_usage_is_named(arguments, status, words):
    done = run(FERRY, *arguments.split(), status=status)
    assert words in done.stderr and not done.stdout


@pytest.mark.parametrize(
    ("name", "status", "words"), [("absent", 127, "No such file"), ("plain", 126, "Permission")]
)
def test_a_closed_folder_on_path_does_not_hide_the_cause(name, status, words):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        Path(folder, "closed").mkdir(0)
        Path(folder, "plain").touch()
        done = subprocess.run(
            [shutil.copy(FERRY, folder), "run", name],
            env={"PATH": f"{folder}/closed:{folder}"},
            user=65534 if os.geteuid() == 0 else None,
            capture_output=True,
            text=True,
        )
    assert done.returncode == status and f"cannot run {name}: {words}" in done.stderr


def test_every_command_has_help_with_examples():
    names = re.findall(r"^  (\w+)  ", run(FERRY, "--help").stdout, re.M)
    assert {"run", "env"} < set(names)
    for name in names:
        done = run(FERRY, name, "--help")
        assert done.stdout.startswith(f"Usage: ferry {name} ") and not done.stderr
        assert f"ferry {name}" in done.stdout.partition("\nExamples:\n")[2]


def test_the_version_is_the_packages():
    assert run(FERRY, "--version").stdout == f"ferry {importlib.metadata.version('ferryccl')}\n"


@pytest.mark.parametrize("name", ["FERRY_TIMEOUT", "FERRY_SLOT_BYTES", "FERRY_ISA"])
def test_a_bad_setting_is_named(name):
    assert f'{name} is "1x"' in run(FERRY, "bench", "barrier", env={name: "1x"}, status=1).stderr


@pytest.mark.parametrize("how", [[], ["--threads"], ["--threads", "--graph"]], ids=" ".join)
def test_bench_without_a_card_says_so(how):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    done = run(FERRY, "bench", "reduce", "--device", "cuda", *how, env=hidden, status=1)
    assert "no CUDA driver" in done.stderr


def test_a_failure_of_bench_threads_is_reported_once():
    command = [FERRY, "bench", "all_reduce", "--threads", "--sizes", "1024G"]
    done = run("prlimit", f"--as={2**35}", *command, status=1, timeout=60)
    assert done.stderr.count("cannot allocate the buffers") == 1


@pytest.mark.parametrize("op", OPS.split())
@pytest.mark.parametrize(
    "how", ["", "--threads", pytest.param("--threads --graph", marks=pytest.mark.gpu)]
)
def test_bench_checks_and_reports(op, how):
    options = ["--device", ranks.device_type, "--dtype", "bf16", "--samples", 1, "--json"]
    options += how.split()
    report = json.loads(run(FERRY, "bench", op, "-n", 4, "--sizes", "0,8,4K,1M", *options).stdout)
    assert (report["threads"], report["graph"]) == ("--threads" in how, "--graph" in how)
    results = report["results"]
    assert [(r["bytes"], r["wrong"]) for r in results] == [(n, 0) for n in (0, 8, 4096, 2**20)]
    factor = {"all_reduce": 1.5, "reduce": 1, "broadcast": 1, "send_recv": 1}.get(op, 0.75)
    last = results[-1]
    assert last["algbw_gbps"] == pytest.approx(2**20 / last["median_us"] / 1e3, rel=1e-3)
    assert last["busbw_gbps"] == pytest.approx(last["algbw_gbps"] * factor, rel=1e-3)
