"""One rank of CuPy's NcclCommunicator. It only copies arrays, so CuPy compiles no kernel."""

import contextlib

import checks
import cupy
import numpy as np
from checks import COUNTS, PEER, POISON, RANK, SIZE, everyones, expect, hear, tell
from cupy.cuda import nccl

FLOAT, SUM = nccl.NCCL_FLOAT32, nccl.NCCL_SUM
SMALL = COUNTS[0]
TYPES = ["int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64"]
OPERATORS = {"SUM": np.sum, "PROD": np.prod, "MAX": np.max, "MIN": np.min}
comm = None


def values(count, dtype="float32", of=RANK):
    return cupy.asarray(checks.values(count, of).astype(dtype))


def poison(count, dtype="float32"):
    return cupy.asarray(np.full(count, POISON, dtype))


def same(array, wanted, what):
    checks.expect_same(array.get().astype(np.float32), wanted, what)


@contextlib.contextmanager
def group():
    nccl.groupStart()
    yield
    nccl.groupEnd()


def start():
    global comm
    cupy.cuda.Device(0).use()
    if RANK == 0:
        tell("id", nccl.get_unique_id())
    comm = nccl.NcclCommunicator(SIZE, hear("id"), RANK)
    said = comm.size(), comm.rank_id(), comm.device_id()
    expect(said == (SIZE, RANK, 0), f"size, rank and card are {said}")


def all_reduce_on_the_default_stream():
    for dtype in TYPES:
        for name, reduce in OPERATORS.items():
            x, y = values(SMALL, dtype), poison(SMALL, dtype)
            codes = getattr(nccl, f"NCCL_{dtype.upper()}"), getattr(nccl, f"NCCL_{name}")
            comm.allReduce(x.data.ptr, y.data.ptr, SMALL, *codes, 0)
            same(y, reduce(everyones(SMALL), 0), f"{name} of {dtype}")


def collectives_on_another_stream():
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for root, count in enumerate(COUNTS):
            x, y = values(count), poison(count)
            comm.broadcast(x.data.ptr, y.data.ptr, count, FLOAT, root, stream.ptr)
            same(y, everyones(count)[root], "broadcast")

            y = values(count) if root == RANK else poison(count)
            comm.bcast(y.data.ptr, count, FLOAT, root, stream.ptr)
            same(y, everyones(count)[root], "bcast")

            y = poison(count)
            comm.reduce(x.data.ptr, y.data.ptr, count, FLOAT, SUM, root, stream.ptr)
            same(y, everyones(count).sum(0) if root == RANK else np.full(count, POISON), "reduce")

            y = poison(SIZE * count)
            comm.allGather(x.data.ptr, y.data.ptr, count, FLOAT, stream.ptr)
            same(y, everyones(count), "allGather")

            x, y = values(SIZE * count), poison(count)
            comm.reduceScatter(x.data.ptr, y.data.ptr, count, FLOAT, SUM, stream.ptr)
            same(y, everyones(SIZE * count).sum(0).reshape(SIZE, count)[RANK], "reduceScatter")


def exchange():
    for count in COUNTS:
        x, y = values(count), poison(count)
        with group():
            comm.recv(y.data.ptr, count, FLOAT, PEER, 0)
            comm.send(x.data.ptr, count, FLOAT, PEER, 0)
        same(y, everyones(count)[PEER], f"{count} values")


def split_in_reverse():
    child = comm.commSplit(0, PEER)
    x, y = values(SMALL), poison(SIZE * SMALL)
    child.allGather(x.data.ptr, y.data.ptr, SMALL, FLOAT, 0)
    same(y, everyones(SMALL)[::-1], "allGather")
    child.destroy()


def end():
    comm.check_async_error()
    comm.destroy()


def one_thread_drives_two_ranks():
    comms = nccl.NcclCommunicator.initAll([0] * SIZE)
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in comms]
    for count in COUNTS:
        arrays = [(values(count, of=of), poison(count)) for of in range(SIZE)]
        cupy.cuda.Device().synchronize()
        with group():
            for each, stream, (x, y) in zip(comms, streams, arrays, strict=True):
                each.allReduce(x.data.ptr, y.data.ptr, count, FLOAT, SUM, stream.ptr)
        cupy.cuda.Device().synchronize()
        for _, y in arrays:
            same(y, everyones(count).sum(0), f"{count} values")
    for each in comms:
        each.destroy()


checks.run(
    start,
    all_reduce_on_the_default_stream,
    collectives_on_another_stream,
    exchange,
    split_in_reverse,
    end,
    one_thread_drives_two_ranks,
)
