"""Runs a framework's job under `ferry run`, on gloo or on Ferry, in namespaces of its own."""

import json
import os
import shlex
from collections import Counter
from pathlib import Path

from programs import BUILD, run

SCRIPTS = Path(__file__).parent / "scripts"
INSTALLED = BUILD / "frameworks"
# The job reaches no network, and nothing outlives it.
NAMESPACES = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "VLLM_NO_USAGE_STATS": "1",
    "WANDB_MODE": "disabled",
}


class Job:
    """The commands of one framework on one back end, "gloo" or "ferry". They work in a folder of
    their own, which is also their home."""

    def __init__(self, environment, backend, parent):
        self.folder = parent / backend
        self.folder.mkdir()
        self.traces = self.folder / "traces"
        self.on_ferry = backend == "ferry"
        self.ferry_run = ["ferry", "run", "--replace", "gloo" if self.on_ferry else "none"]
        self.python = INSTALLED / environment / "bin/python"
        self.torch_python = self.python.resolve()
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ferry"
        self.env = NO_TELEMETRY | {
            "PATH": f"{self.python.parent}:{self.torch_python.parent}:{os.environ['PATH']}",
            "PYTHON_EXEC": str(self.python),  # torchrun belongs to torch's environment
            "PYTHONDONTWRITEBYTECODE": "",
            "HOME": str(self.folder),
            "TORCH_EXTENSIONS_DIR": str(INSTALLED / environment / "extensions"),
            "RAY_TMPDIR": "/dev/shm",  # a socket's path must be short
            "OMP_NUM_THREADS": "1",
            "FERRY_CACHE_DIR": os.environ.get("FERRY_CACHE_DIR", str(cache)),
            # On Ferry, a group that escaped to the real gloo fails as it is made.
            "GLOO_SOCKET_IFNAME": "forbidden" if self.on_ferry else "lo",
        }

    def run_plainly(self, *command, env=None):
        # `cat` waits for the ranks that outlast their launcher, as Lightning's do.
        script = 'ip link set lo up && mount -t tmpfs none /dev/shm && cd && "$@" | cat'
        inside = ["bash", "-o", "pipefail", "-c", script, "bash", *command]
        return run(*NAMESPACES, *inside, env=self.env | (env or {}), timeout=900)

    def run(self, *command, env=None):
        return self.run_plainly(*self.traced(command), env=env)

    def run_side_by_side(self, env=None, **commands):
        """Runs each as a job of its own. The first failure ends them all."""
        starts = [f"{in_shell(self.traced(words, name))} &" for name, words in commands.items()]
        waits = " && ".join(["wait -n"] * len(commands))
        script = f"{' '.join(starts)} {waits} || {{ kill $(jobs -p); exit 1; }}"
        return self.run_plainly("bash", "-c", script, env=env)

    def traced(self, command, name=None):
        """Puts `ferry run` in front. Process ids repeat between namespaces, so each command has its
        own folder of traces."""
        self.traces.mkdir(exist_ok=True)
        self.latest = self.traces / (name or str(len(list(self.traces.iterdir()))))
        self.latest.mkdir()
        return ["env", f"FERRY_TRACE={self.latest}", *self.ferry_run, *command]

    def read(self, name):
        return json.loads((self.folder / name).read_text())

    def assert_carried(self, ranks=2, name=None, **least):
        """On Ferry, that many processes must each have finished at least so many calls of each
        kind. On gloo, none may have a trace."""
        paths = sorted((self.traces / name if name else self.latest).iterdir())
        counts = [finished_calls(path) for path in paths]
        if self.on_ferry:
            assert sum(count >= Counter(least) for count in counts) == ranks, counts
        else:
            assert not counts


def in_shell(command):
    return shlex.join(map(str, command))


def finished_calls(trace):
    events = json.loads(trace.read_text())
    return Counter(e["name"] for e in events if e.get("args", {}).get("outcome") == "finished")


def small_llama(environment, parent):
    job = Job(environment, "gloo", parent)
    job.run_plainly("python", SCRIPTS / "small_llama.py", "llama")
    return str(job.folder / "llama")


def on_both(environment, parent):
    return [Job(environment, backend, parent) for backend in ("gloo", "ferry")]
