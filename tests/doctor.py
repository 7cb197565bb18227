"""Running `ferry doctor`, with none of the variables that it reads unless a test sets them."""

import json
import os
import re

from programs import FERRY, run

CURE = {"NEOReadDebugKeys": "1", "EnableDeferBacking": "0"}
PEER_KEY = {"ForceZeDeviceCanAccessPerReturnValue": "0"}
PREFIXES = ["NEO_", "ZE_", "ONEAPI_", "CCL_", "PYTORCH_", "CUDA_VISIBLE"]
READ = re.compile("|".join([*CURE, *PEER_KEY, *PREFIXES]))


def doctor(*options, env=None, status=None, command=(FERRY,)):
    env = env or {}
    unset = [f"--unset={name}" for name in os.environ if READ.match(name) and name not in env]
    return run("env", *unset, *command, "doctor", *options, env=env, status=status, timeout=120)


class Report(dict):
    """The JSON, checked against its contract."""

    def __init__(self, done):
        assert done.returncode in (0, 1), done.stderr
        super().__init__(json.loads(done.stdout))
        for finding in self["findings"]:
            assert finding["severity"] in ("error", "warning", "info")
            assert finding["device"] in [None, *(gpu["address"] for gpu in self["gpus"])]
            assert all(finding[key] for key in ("message", "fix", "evidence", "certainty"))
        assert done.returncode == ("error" in self.severities.values())

    @property
    def severities(self):
        """By "id" or "id address"."""
        return {
            " ".join(filter(None, [finding["id"], finding["device"]])): finding["severity"]
            for finding in self["findings"]
        }

    @property
    def alarms(self):
        return {name: severity for name, severity in self.severities.items() if severity != "info"}

    def finding(self, name):
        (found,) = [finding for finding in self["findings"] if finding["id"] == name]
        return found


def examine(machine, **env):
    return Report(doctor("--json", "--root", machine, env=env))
