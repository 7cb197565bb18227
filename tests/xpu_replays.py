"""Checks calls in the stand-in's graphs. Every replay gets new data, and starts with poisoned
outputs."""

import contextlib
import os
from datetime import timedelta
from unittest import mock

import torch
import torch.distributed as dist
import xpu_stand_in
from test_graphs import assert_all_same

SMALL, STEPPED = 1001, 300_001


def blank(me, shape, dtype=None):
    """Poison that a graph can hold, as it needs no conversion."""
    return torch.empty(shape, dtype=dtype, device=me.device).fill_(96)


def inputs_on_host(me, shape, dtype=None, salt=0):
    return [each.cpu() for each in me.everyones(shape, dtype, salt)]


def check_replays(me, step, expected, shape=SMALL, dtype=None):
    """`step` maps this rank's input to its outputs, and `expected` all ranks' inputs to them. It is
    captured once in each kind of graph."""
    for kind in xpu_stand_in.graph_kinds():
        x = blank(me, shape, dtype)
        with xpu_stand_in.capture(kind) as graph:
            outputs = step(x)
        for salt in range(3):
            xs = inputs_on_host(me, shape, dtype, salt)
            x.copy_(xs[me.rank])
            for output in outputs:
                output.fill_(96)
            graph.replay()
            assert_all_same(outputs, expected(xs))
        graph.reset()


def check_captured_sum(me, group=None, count=SMALL, dtype=None):
    def step(x):
        dist.all_reduce(total := x.clone(), group=group)
        return [total.clone()]

    check_replays(me, step, lambda xs: [sum(xs)], count, dtype)


def check_eager_sum(me, group=None, count=SMALL, salt=0):
    xs = inputs_on_host(me, count, salt=salt)
    dist.all_reduce(total := xs[me.rank].to(me.device), group=group)
    assert_all_same([total], [sum(xs)])


@contextlib.contextmanager
def new_group(**settings):
    with mock.patch.dict(os.environ, settings):
        group = dist.new_group(timeout=timedelta(seconds=30))
        yield group
    dist.destroy_process_group(group)
