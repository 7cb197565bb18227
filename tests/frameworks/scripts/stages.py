"""Checks on a GroupCoordinator, as vLLM and SGLang both have it. There are 2 pipeline stages of 2
ranks, so the second stage's ranks differ from their places in its group."""

import os

import torch

RANK = int(os.environ["RANK"])
STAGE, PLACE = divmod(RANK, 2)
PAIR = [2 * STAGE, 2 * STAGE + 1]


def activations(rank, rows=6):
    values = torch.randint(-50, 50, (rows, 64), generator=torch.Generator().manual_seed(rank))
    return values.bfloat16()  # every sum is exact


def summed(rows=6):
    return sum(activations(rank, rows) for rank in PAIR)


def expect(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def check_tensor_parallel(group):
    expect(group.all_reduce(activations(RANK)), summed())
    expect(group.all_gather(activations(RANK)), torch.cat([*map(activations, PAIR)], dim=-1))
    expect(group.broadcast_object([RANK] if PLACE == 0 else None), PAIR[:1])
    batch = {"hidden": activations(RANK), "empty": activations(RANK, 0), "step": RANK}
    got = group.broadcast_tensor_dict(batch if PLACE == 0 else None)
    expect(got, {"hidden": activations(PAIR[0]), "empty": batch["empty"], "step": PAIR[0]})
    group.barrier()


def check_uneven(all_gatherv, reduce_scatterv):
    """These are expert parallel's calls, in which a rank may have no tokens."""
    for sizes in ([3, 3], [1, 4], [0, 5]):
        everyone = [activations(rank, rows) for rank, rows in zip(PAIR, sizes, strict=True)]
        expect(all_gatherv(everyone[PLACE].clone(), sizes), torch.cat(everyone))
        got = reduce_scatterv(activations(RANK, sum(sizes)), sizes)
        expect(got, summed(sum(sizes)).split(sizes)[PLACE])


def check_pipeline(send, receive):
    """The first stage sends three batches before it waits for any. `send` gives their works."""
    if STAGE == 0:
        batches = [{"hidden": activations(RANK, 100 + step), "step": step} for step in range(3)]
        for work in [work for batch in batches for work in send(batch)]:
            work.wait()
    else:
        for step in range(3):
            expect(receive(), {"hidden": activations(RANK - 2, 100 + step), "step": step})
