"""Runs a test's body on real ranks. Importing torch is slow, so a job stays up for later tests."""

import functools
import importlib
import inspect
import os
import subprocess
import sys
import tempfile
import time
import traceback
from dataclasses import dataclass
from datetime import timedelta
from multiprocessing import connection
from types import SimpleNamespace

import xpu_stand_in
from programs import FERRY

SECONDS_A_TEST = 240
device_type = "cpu"
_jobs = {}


@dataclass
class Rank:
    """What a test's body gets."""

    rank: int
    size: int
    device: object
    test: int = 0  # how many tests the job has begun

    def values(self, shape, dtype=None, of=None, salt=0):
        """Whole numbers from 0 to 6 that differ by rank and position, the same on any device."""
        import torch

        generator = torch.Generator().manual_seed(salt * 100 + (self.rank if of is None else of))
        values = torch.randint(7, _as_tuple(shape), generator=generator, dtype=torch.int8)
        return values.to(self.device).to(dtype or torch.float32)

    def everyones(self, shape, dtype=None, salt=0):
        return [self.values(shape, dtype, of, salt) for of in range(self.size)]

    def poison(self, shape, dtype=None):
        import torch

        return torch.full(_as_tuple(shape), 96, device=self.device).to(dtype or torch.float32)

    def tell(self, news):
        """Sets a key in the job's store, with which ranks meet without the back end."""
        _store().set(f"{self.test} {news}", "")

    def hear(self, news):
        _store().wait([f"{self.test} {news}"], timedelta(seconds=100))

    def meet(self, occasion):
        self.tell(f"{occasion} {self.rank}")
        for rank in range(self.size):
            self.hear(f"{occasion} {rank}")

    def assert_sums(self, group=None, members=None, device=None):
        import torch.distributed as dist

        tensor = self.values(7).to(device or self.device)
        dist.all_reduce(tensor, group=group)
        assert_same(tensor, sum(self.values(7, of=of) for of in members or range(self.size)))

    @property
    def next(self):
        return (self.rank + 1) % self.size

    @property
    def previous(self):
        return (self.rank - 1) % self.size


def _store():
    import torch.distributed as dist

    return dist.distributed_c10d._get_default_store()


def _as_tuple(shape):
    return (shape,) if isinstance(shape, int) else tuple(shape)


def assert_same(actual, expected):
    import torch

    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    bits = [torch.empty(t.shape, dtype=t.dtype).copy_(t.detach()) for t in (actual, expected)]
    assert torch.equal(*(t.flatten().view(torch.uint8) for t in bits)), (
        f"{actual.flatten()[:20]} is not {expected.flatten()[:20]}"
    )


def on_this_host(size, command):
    return [[FERRY, "run", "-n", str(size), *command]]


class Job:
    """`launch` gives the commands that start a command on that many ranks."""

    def __init__(self, size, backend, env, launch=on_this_host, device=None):
        device = device or device_type
        if device == "xpu":
            env = xpu_stand_in.environment(cards=size) | dict(env)
        self.folder = tempfile.TemporaryDirectory()
        address = f"{self.folder.name}/socket"
        commands = launch(size, [sys.executable, __file__, address, backend, device])
        with connection.Listener(address, backlog=size) as listener:
            listener._listener._socket.settimeout(SECONDS_A_TEST)
            self.launchers = [
                subprocess.Popen(each, env=os.environ | dict(env)) for each in commands
            ]
            self.ranks = [listener.accept() for _ in range(size)]
        # PyTorch names a group by a count, which shrinking advances only on the survivors.
        self.group_count = 0

    def run(self, request):
        for rank in self.ranks:
            rank.send((*request, self.group_count))
        deadline = time.monotonic() + SECONDS_A_TEST
        waiting = list(self.ranks)
        while waiting:
            ready = connection.wait(waiting, deadline - time.monotonic())
            assert ready, "the ranks did not finish"
            failure, group_count = ready[0].recv()
            assert failure is None, failure
            self.group_count = max(self.group_count, group_count)
            waiting.remove(ready[0])

    def end(self, failed):
        for rank in self.ranks:
            rank.close()
        for launcher in self.launchers if failed else []:
            launcher.terminate()
        statuses = [launcher.wait(60) for launcher in self.launchers]
        self.folder.cleanup()
        assert failed or not any(statuses), "the job did not end cleanly"


def end_all_jobs():
    while _jobs:
        _jobs.popitem()[1].end(failed=False)


def on_ranks(size, backend="ferry", device=None, **env):
    """The body's first parameter is a Rank. The others are pytest's, and must pickle. With "xpu" as
    `device`, each rank has a card of the stand-in's, whatever --device says."""

    def decorate(body):
        @functools.wraps(body)
        def test(**parameters):
            key = (size, backend, tuple(env.items()), on_this_host, device)
            job = _jobs.pop(key, None)
            if len(_jobs) > 1:
                _jobs.pop(next(iter(_jobs))).end(failed=False)
            job = job or Job(*key)
            try:
                job.run((body.__module__, body.__name__, parameters))
            except BaseException:
                job.end(failed=True)
                raise
            _jobs[key] = job

        signature = inspect.signature(body)
        test.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
        test.job = SimpleNamespace(size=size, backend=backend, env=env)
        return test

    return decorate


def _serve(address, backend, device_type):
    import torch
    import torch.distributed as dist

    tests = connection.Client(address)
    if device_type == "xpu":
        device = xpu_stand_in.load()
    else:
        device = torch.device(device_type, None if device_type == "cpu" else 0)
    # A device mesh would otherwise choose a card by LOCAL_RANK, if it is the first to use one.
    if device_type == "cuda":
        torch.cuda.set_device(device)
    # With a bound device, meshes are made by splitting.
    bound = device if device_type == "cuda" and backend != "ferry" else None
    dist.init_process_group(backend, timeout=timedelta(seconds=120), device_id=bound)
    me = Rank(dist.get_rank(), dist.get_world_size(), device)
    world = dist.distributed_c10d._world
    while True:
        try:
            module, name, parameters, group_count = tests.recv()
        except EOFError:
            dist.destroy_process_group()
            return
        me.test += 1
        world.group_count = max(world.group_count, group_count)
        try:
            inspect.unwrap(getattr(importlib.import_module(module), name))(me, **parameters)
            tests.send((None, world.group_count))
        except BaseException:
            tests.send((f"on rank {me.rank}:\n{traceback.format_exc()}", 0))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
