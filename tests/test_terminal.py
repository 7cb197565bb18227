"""Colour and progress, which only a terminal gets."""

import contextlib
import json
import os
import pty
import re
import subprocess
import termios

import machines
import pytest
from programs import FERRY, run

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side]
BENCH = ["bench", "all_reduce", "--sizes", "8,4K", "--samples", "2"]
COLOUR = re.compile("\x1b\\[\\d*m")


def on_terminal(streams, *arguments, env=None, columns=80):
    """Gives what the terminal got from `streams`, and what went to stdout if that is a pipe."""
    screen, terminal = pty.openpty()
    run("stty", "-F", os.ttyname(terminal), "cols", columns)
    modes = termios.tcgetattr(terminal)
    modes[1] &= ~termios.OPOST
    termios.tcsetattr(terminal, termios.TCSANOW, modes)
    process = subprocess.Popen(
        [FERRY, *map(str, arguments)],
        env=os.environ | {"TERM": "xterm", "NO_COLOR": ""} | (env or {}),
        **{"stdout": subprocess.PIPE} | dict.fromkeys(streams, terminal),
    )
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # how a terminal ends
        while more := os.read(screen, 4096):
            shown += more
    os.close(screen)
    return shown.decode(), process.communicate(timeout=60)[0]


def what_stays(shown):
    lines = []
    for line in shown.split("\n"):
        visible = ""
        for part in line.split("\r"):
            visible = part + visible[len(part) :]
        lines.append(visible.rstrip())
    return "\n".join(lines)


@pytest.mark.parametrize("command", ["env", "doctor", "explain"])
def test_colour_changes_no_word_and_can_be_refused(tmp_path, command):
    (tmp_path / "log").write_text("RuntimeError: UR_RESULT_ERROR_OUT_OF_RESOURCES\n")
    arguments = {
        "env": ["env"],
        "doctor": ["doctor", "--root", machines.two_b70s(tmp_path / "machine")],
        "explain": ["doctor", "--explain", tmp_path / "log"],
    }[command]
    env = {"FERRY_ORDER": "host"}
    plain = run(FERRY, *arguments, env=env, status=None).stdout
    coloured, _ = on_terminal(["stdout"], *arguments, env=env)
    assert coloured != plain and COLOUR.sub("", coloured) == plain
    for refusal in [{"NO_COLOR": "1"}, {"TERM": "dumb"}]:
        assert on_terminal(["stdout"], *arguments, env=env | refusal)[0] == plain


def test_progress_stays_out_of_the_results():
    shown, results = on_terminal(["stderr"], *BENCH, "--json")
    assert shown.count("4096 bytes: run 4 of 4") == 1 and not what_stays(shown)
    assert [result["bytes"] for result in json.loads(results)["results"]] == [8, 4096]
    assert not run(FERRY, *BENCH).stderr


def test_progress_fits_a_narrow_terminal():
    shown, _ = on_terminal(["stderr"], *BENCH, columns=12)
    assert max(map(len, shown.split("\r"))) == 11


def test_the_selftest_leaves_only_its_report():
    shown, _ = on_terminal(["stdout", "stderr"], "selftest", "--device", "cpu")
    assert "replay 3 of 3: halo-exchange" in shown and "\x1b[32mPASSED" in shown
    report = what_stays(COLOUR.sub("", shown))
    assert "of 3" not in report and report.count(" ok ") == 3
