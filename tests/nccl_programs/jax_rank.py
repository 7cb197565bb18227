"""One process of a JAX job. XLA opens libnccl.so.2 by that name, and so gets the preloaded one."""

import os

import checks
import jax
import numpy as np
from checks import COUNTS, PEER, RANK, SIZE, everyones, expect_same, values
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

AXIS = "ranks"


def apply(collective, mine):
    """Gives this process's part of the result."""
    mesh, split = Mesh(np.array(jax.devices()), (AXIS,)), PartitionSpec(AXIS)
    whole = jax.make_array_from_callback(
        (SIZE * len(mine),), NamedSharding(mesh, split), lambda _: mine
    )
    step = jax.jit(jax.shard_map(collective, mesh=mesh, in_specs=split, out_specs=split))
    return np.asarray(step(whole).addressable_data(0))


def start():
    address = f"127.0.0.1:{os.environ['MASTER_PORT']}"
    jax.distributed.initialize(
        address, SIZE, RANK, local_device_ids=[0], coordinator_bind_address=address
    )
    owners = [device.process_index for device in jax.devices()]
    checks.expect(owners == list(range(SIZE)), f"the devices belong to {owners}")


def psum():
    for count in COUNTS:
        total = apply(lambda x: lax.psum(x, AXIS), values(count))
        expect_same(total, everyones(count).sum(0), f"{count} values")


def other_collectives():
    count = SIZE * COUNTS[0]
    blocks = everyones(count).reshape(SIZE, SIZE, -1)
    for name, collective, wanted in [
        ("all_gather", lambda x: lax.all_gather(x, AXIS, tiled=True), blocks),
        ("psum_scatter", lambda x: lax.psum_scatter(x, AXIS, tiled=True), blocks[:, RANK].sum(0)),
        ("all_to_all", lambda x: lax.all_to_all(x, AXIS, 0, 0, tiled=True), blocks[:, RANK]),
        ("ppermute", lambda x: lax.ppermute(x, AXIS, [(0, 1), (1, 0)]), blocks[PEER]),
    ]:
        expect_same(apply(collective, values(count)), wanted, name)


checks.run(start, psum, other_collectives, jax.distributed.shutdown)
