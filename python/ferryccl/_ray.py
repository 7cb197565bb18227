"""Passes Ferry's settings from a Ray driver to its workers. These are children of the cluster, so
they inherit nothing from `ferry run`. All this is idle unless FERRY_REPLACE is set."""

import contextlib
import copy
import functools
import inspect
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from ferryccl import _libnccl, _library, _names, _patching, _ray_nodes

# Ray puts a job's variables on command lines, where any user could read the token.
_KEPT_BACK = ("FERRY_JOB_TOKEN", "FERRY_LOCAL_RANK")
_FOLDERS = ("FERRY_TRACE", "FERRY_CACHE_DIR")
_BY_HAND = (
    "Start the cluster with `ferry run ray start` on each node, with the same options and settings."
)


def _say(line: str) -> None:
    sys.stderr.write(f"ferry: {line}\n")


def _driver_keys(mode: str) -> dict[str, str]:
    """Gives the Intel driver's keys: for "keys" those that are set, and for "cure" also those that
    `ferry run` would set on this host."""
    program = _library.LIBRARY.parent / "ferry_warn"
    done = subprocess.run(
        [program, mode], stdin=subprocess.DEVNULL, capture_output=True, timeout=30
    )
    lines = done.stderr.decode(errors="replace").splitlines(keepends=True)
    sys.stderr.writelines(line for line in lines if line.startswith("ferry: "))
    done.check_returncode()
    return dict(entry.split("=", 1) for entry in os.fsdecode(done.stdout).split("\0") if entry)


def _with_settings(runtime_env: Any) -> dict[str, Any]:
    """Adds this process's settings to a runtime environment, whose own variables are kept."""
    settings = {
        name: os.path.abspath(value) if name in _FOLDERS else value
        for name, value in os.environ.items()
        if name.startswith("FERRY_") and value and name not in _KEPT_BACK
    }
    # A node's library may have another path than this host's, so each worker loads its own.
    if _libnccl.is_ferrys():
        settings["FERRY_LIBNCCL"] = "on"
    given = dict(runtime_env or {})
    return given | {"env_vars": settings | _driver_keys("keys") | (given.get("env_vars") or {})}


@contextlib.contextmanager
def _or_warn(consequence: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _say(f"warning: {consequence}: {error!r}. {_BY_HAND}")


def _connect_driver(original: Any, call: inspect.BoundArguments) -> Any:
    with _or_warn("Ray's workers do not get Ferry's settings"):
        config = copy.copy(call.arguments.get("job_config"))
        config = config or sys.modules["ray.job_config"].JobConfig()
        config.set_runtime_env(_with_settings(config.runtime_env))
        call.arguments["job_config"] = config
    connection = original(*call.args, **call.kwargs)
    # Ray's dashboard is a driver too, if the cluster was started under `ferry run`.
    if _names.replaced() and not str(call.arguments.get("namespace")).startswith("_ray_internal"):
        with _or_warn("cannot check that Ray's nodes have Ferry"):
            _ray_nodes.check()
    return connection


def _connect(original: Any, call: inspect.BoundArguments) -> Any:
    ray = sys.modules["ray._private.worker"]
    if call.arguments.get("mode") == ray.SCRIPT_MODE:
        return _connect_driver(original, call)
    connection = original(*call.args, **call.kwargs)
    if os.environ.get("FERRY_LIBNCCL") == "on":  # it may have come after Python's start
        _libnccl.load()
    # The driver's host may have other cards than this one, or none. `ferry run` sets FERRY_CURE.
    if os.environ.get("FERRY_CURE") == "on":
        with _or_warn("this Ray worker does not get the Intel driver's keys"):
            os.environ.update(_driver_keys("cure"))
    return connection


def _submit(original: Any, call: inspect.BoundArguments) -> Any:
    with _or_warn("the Ray job does not get Ferry's settings"):
        call.arguments["runtime_env"] = _with_settings(call.arguments.get("runtime_env"))
        if _names.replaced():
            _say(
                "the Ray job gets Ferry's settings. If its log says neither `ferry: active` nor "
                "`ferry: not used`, install Ferry in the Python of the cluster's nodes."
            )
            if _ray_nodes.has_users_token():
                _say(f"your token is not passed on. {_ray_nodes.TOKEN_ADVICE}")
    return original(*call.args, **call.kwargs)


# A row has the target, the parameters that it must have, and its hook.
_PATCHES = [
    ("ray._private.worker:connect", ("mode", "job_config"), _connect),
    ("ray.util.client_connect:connect", ("job_config",), _connect_driver),
    ("ray.dashboard.modules.job.sdk:JobSubmissionClient.submit_job", ("runtime_env",), _submit),
]


def _call(hook: Any, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not os.environ.get("FERRY_REPLACE"):
        return original(*args, **kwargs)
    return hook(original, inspect.signature(original).bind(*args, **kwargs))


def _apply(target: str, parameters: tuple[str, ...], hook: Any) -> None:
    if _patching.holds(target, _patching.takes(*parameters)):
        _patching.wrap(functools.partial(_call, hook))(*_patching.locate(target))
    elif _names.replaced():
        name = target.replace(":", ".")
        _say(
            f"warning: this version of Ray does not fit Ferry's patch of {name}, so the workers of "
            f"a running cluster may not use Ferry. {_BY_HAND}"
        )


def install() -> None:
    for row in _PATCHES:
        if not _patching.defer(row[0], functools.partial(_apply, *row)):
            _apply(*row)
