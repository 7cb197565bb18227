"""Warns of the nodes of a Ray cluster that lack Ferry, and so would ignore FERRY_REPLACE."""

import functools
import sys
from typing import Any


def _report(host: str, answer: Any) -> None:
    if not answer.cancelled() and not answer.exception() and (python := answer.result()):
        sys.stderr.write(
            f"ferry: warning: Ray's workers on {host} cannot use Ferry, as it is not installed in "
            f"their Python, {python}. Install it there, as on this host.\n"
        )


def check_for_ferry() -> None:
    """Asks each node with a task that needs no resources, and does not wait for the answers."""

    # Ray sends a nested function's code, where it would import this module for another.
    def python_that_lacks_ferry() -> str | None:
        from importlib.util import find_spec

        return sys.executable if find_spec("torch") and not find_spec("ferryccl") else None

    ray = sys.modules["ray"]
    task = ray.remote(num_cpus=0, max_retries=0)(python_that_lacks_ferry)
    for node in ray.nodes():
        if node["Alive"]:
            there = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(
                node["NodeID"], soft=False
            )
            answer = task.options(scheduling_strategy=there).remote().future()
            answer.add_done_callback(functools.partial(_report, node["NodeManagerHostname"]))
