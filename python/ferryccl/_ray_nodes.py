"""Warns of the nodes of a Ray cluster that lack what a driver cannot pass on: Ferry itself, without
which they ignore FERRY_REPLACE, and the user's token."""

import functools
import os
import sys
from typing import Any

_MADE_BY_FERRY_RUN = "run-"  # LOCAL_TOKEN_PREFIX in src/base/random.h
TOKEN_ADVICE = (
    "Set FERRY_JOB_TOKEN before `ray start` on each node, as Ray would not keep it secret."
)


def has_users_token() -> bool:
    token = os.environ.get("FERRY_JOB_TOKEN")
    return bool(token and not token.startswith(_MADE_BY_FERRY_RUN))


def _report(host: str, answer: Any) -> None:
    if answer.cancelled() or answer.exception() or not (node := answer.result()):
        return
    start = f"ferry: warning: Ray's workers on {host}"
    if not node["has_ferry"]:
        sys.stderr.write(
            f"{start} cannot use Ferry, as it is not installed in their Python, {node['python']}. "
            "Install it there, as on this host.\n"
        )
    elif has_users_token() and not node["has_token"]:
        sys.stderr.write(f"{start} do not have your token. {TOKEN_ADVICE}\n")


def check() -> None:
    """Asks each node with a task that needs no resources, and does not wait for the answers."""

    # Ray sends a nested function's code, where it would import this module for another.
    def describe_node() -> dict[str, Any] | None:
        from importlib.util import find_spec

        if not find_spec("torch"):
            return None
        token = os.environ.get("FERRY_JOB_TOKEN")
        return {
            "python": sys.executable,
            "has_ferry": bool(find_spec("ferryccl")),
            "has_token": bool(token and not token.startswith(_MADE_BY_FERRY_RUN)),
        }

    ray = sys.modules["ray"]
    task = ray.remote(num_cpus=0, max_retries=0)(describe_node)
    for node in ray.nodes():
        if node["Alive"]:
            there = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(
                node["NodeID"], soft=False
            )
            answer = task.options(scheduling_strategy=there).remote().future()
            answer.add_done_callback(functools.partial(_report, node["NodeManagerHostname"]))
