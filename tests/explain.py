"""Running `ferry doctor --explain`."""

import json

from programs import FERRY, run


def explain(tmp_path, log):
    path = tmp_path / "job.log"
    path.write_bytes(log if isinstance(log, bytes) else log.encode())
    done = run(FERRY, "doctor", "--explain", path, "--json", status=None)
    findings = json.loads(done.stdout)["findings"]
    assert done.returncode == any(finding["severity"] == "error" for finding in findings)
    assert all(finding[key] for finding in findings for key in ("message", "fix", "source"))
    return findings


def summary(findings):
    return "; ".join(
        " ".join(filter(None, (f["severity"], f["id"], f["device"]))) for f in findings
    )
