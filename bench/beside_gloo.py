"""Times dist.all_reduce through Ferry and through gloo, turn by turn, and checks both.

ferry run -n 2 python bench/beside_gloo.py --device cpu
"""

import argparse
import statistics
import time

import torch
import torch.distributed as dist


def sample(group: dist.ProcessGroup, ramp: torch.Tensor, calls: int) -> float:
    """Seconds a call, on the slowest rank."""
    rank, size = dist.get_rank(), dist.get_world_size()
    tensors = [ramp * (rank + 1) for _ in range(calls)]
    finish = torch.get_device_module(ramp.device).synchronize
    finish()
    dist.barrier()
    start = time.perf_counter()
    for tensor in tensors:
        dist.all_reduce(tensor, group=group)
    finish()
    seconds = torch.tensor((time.perf_counter() - start) / calls)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    expected = ramp * (size * (size + 1) // 2)
    if not all(torch.equal(tensor, expected) for tensor in tensors):
        raise SystemExit(f"{dist.get_backend(group)} gave a wrong sum")
    return seconds.item()


def main() -> None:
    parser = argparse.ArgumentParser(description="fp32 all-reduce: Ferry beside gloo.")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--samples", type=int, default=9)
    parser.add_argument("--bytes", type=int, nargs="+", default=[2**12, 2**20, 2**24, 2**28])
    arguments = parser.parse_args()

    dist.init_process_group("ferry")
    if arguments.device == "cuda":
        torch.cuda.set_device(dist.get_rank() % torch.cuda.device_count())
    groups = [dist.group.WORLD, dist.new_group(backend="gloo")]
    lines = [f"{dist.get_world_size()} ranks on {arguments.device}, torch {torch.__version__}"]
    lines.append(f"{'bytes':>12}{'ferry us':>12}{'gloo us':>12}{'ratio':>8}")
    for size in arguments.bytes:
        ramp = (torch.arange(size // 4, device=arguments.device) % 1021).float()
        calls = max(1, min(50, 2**24 // size))
        rounds = [[sample(g, ramp, calls) for g in groups] for _ in range(arguments.samples + 1)]
        ferry, gloo = (statistics.median(times[1:]) * 1e6 for times in zip(*rounds, strict=True))
        lines.append(f"{size:12}{ferry:12.1f}{gloo:12.1f}{gloo / ferry:8.1f}")
    if dist.get_rank() == 0:
        print("\n".join(lines))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
