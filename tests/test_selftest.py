import json
import os
import subprocess
import sys

import machines
import pytest
from level_zero import real_driver, software_driver
from matrix import thorough
from programs import BUILD, FERRY, ROOT, run, run_ranks

REPLAYS = ["large-tensors", "virtual-memory", "halo-exchange"]
PATHS = ["host-order", "eager-kernel", "captured"]
STEPS = ["decoding", *PATHS, "late-peer", "hard-exit", "torch-graph"]
MOVING_PAGES = {"SOFTZE_PAGE_FAULTS": 1, "SOFTZE_FAULT": "page-moved"}


def selftest(*arguments, status=0, env=None):
    return json.loads(run(FERRY, "selftest", "--json", *arguments, env=env, status=status).stdout)


def routes_of(report):
    return [{route["name"]: route["ok"] for route in card["routes"]} for card in report["cards"]]


def replays_of(report):
    return {replay["name"]: replay["ok"] for replay in report["replays"]}


def check_kernel_steps(report):
    """Returns the steps by name."""
    steps = {step["name"]: step for step in report["kernels"]["steps"]}
    assert report["kernels"]["graphs_work"] and list(steps)[-len(STEPS) :] == STEPS
    assert [step for step in steps.values() if not step["ok"]] == []
    assert steps["decoding"]["replays"] >= 8 and steps["decoding"]["calls"] >= 8 * 34
    for path in PATHS:
        rows = {row["bytes"]: row for row in steps[path]["sizes"]}
        assert {10 << 10, 64 << 10, 66 << 10, 8 << 20} <= set(rows)
        for size, row in rows.items():
            assert row["algbw_gbps"] == pytest.approx(size / row["median_us"] / 1e3, rel=1e-2)
    assert steps["late-peer"]["waited_seconds"] >= 3 and steps["late-peer"]["other_replays"] > 0
    assert steps["hard-exit"]["other_replays"] > 0
    return steps


def with_a_python_that_captures(folder):
    """The environment in which a script poses as a Python with torch for Intel cards."""
    script = folder / "python3"
    script.write_text(
        '#!/bin/sh\n[ "$3" = probe ] && echo ready || echo "$3 on $WORLD_SIZE $4 ranks"\n'
    )
    script.chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


def with_checked_exits(folder):
    """The environment in which the software driver fails a process that ends with work queued."""
    library = folder / "hard_exit.so"
    run("cc", "-shared", "-fPIC", "-o", library, ROOT / "tests/ze/hard_exit.c")
    return {"SOFTZE_CHECK_EXIT": "1", "LD_PRELOAD": str(library)}


@pytest.mark.cpu
def test_on_the_cpu():
    token = {"FERRY_JOB_TOKEN": "secret", "ZE_AFFINITY_MASK": "\x1b[2J", "FERRY_VERIFY": "0"}
    text = run(FERRY, "selftest", "--device", "cpu", "-n", 3, env=token).stdout
    assert "3 ranks" in text and text.endswith("\nPASSED\n") and text.count(" ok ") == 3
    assert "secret" not in text and r"ZE_AFFINITY_MASK=\u001b[2J" in text
    assert "FERRY_VERIFY=0" in text


@pytest.mark.gpu
def test_on_cuda():
    report = selftest("-n", 4)
    print(json.dumps(report))
    assert report["ok"] and report["device"] == "cuda"
    assert routes_of(report) == [{"import": True, "bounce": True}]
    assert replays_of(report) == dict.fromkeys(REPLAYS, True)
    assert list(check_kernel_steps(report)) == STEPS


@pytest.mark.cpu
def test_on_the_software_driver(tmp_path):
    env = software_driver(SOFTZE_INTEGRATED=1, SOFTZE_MEMORY=400, **MOVING_PAGES)
    env |= with_a_python_that_captures(tmp_path) | with_checked_exits(tmp_path)
    report = selftest(env=env | {"FERRY_SNAPSHOT": str(machines.two_b70s(tmp_path / "machine"))})
    assert report["environment"]["NEO_EnableRecoverablePageFaults"] == "0"
    assert report["ok"] and (report["device"], report["ranks"]) == ("ze", 2)
    cards = [card for card in report["cards"] if not card["integrated"]]
    assert sorted(card["pci"] for card in cards) == ["0000:18:00.0", "0000:36:00.0"]
    assert all("B60" in card["name"] for card in cards)
    assert sorted(routes_of(report), key=len) == [{}] + [{"import": True, "bounce": True}] * 2
    assert all(r["up_gbps"] > 0 and r["down_gbps"] > 0 for card in cards for r in card["routes"])
    assert replays_of(report) == dict.fromkeys(REPLAYS, True)
    steps = check_kernel_steps(report)
    for way in ("dma-buf", "memmap"):
        assert [min(figures.values()) > 0 for figures in steps[way]["ranks"]] == [True, True]
    assert steps["decoding"]["mailbox"] == "dma-buf"
    assert steps["torch-graph"]["job"] == "replay on 2 xpu ranks"


@pytest.mark.cpu
def test_one_sound_route_is_enough_and_needs_no_kernels():
    faults = "import-refused,torn-segments,no-module"
    env = software_driver(cards=1, SOFTZE_MEMORY=800, SOFTZE_FAULT=faults)
    text = run(FERRY, "selftest", env=env).stdout
    assert "import          FAILED" in text and "bounce          ok" in text
    assert "PASSED, though a route failed" in text
    assert "dma-buf         FAILED" in text and text.count("MODULE_BUILD_FAILURE") == 3
    assert "host-order      ok" in text and "late-peer       not tried" in text
    assert "\nGraphs will not work on this machine" in text


@pytest.mark.cpu
@pytest.mark.thorough
def test_each_kind_of_mailbox_has_its_own_verdict():
    env = software_driver(SOFTZE_MEMORY=400, SOFTZE_FAULT="no-dma-buf", FERRY_PATH="kernel")
    steps = {step["name"]: step for step in selftest(env=env)["kernels"]["steps"]}
    assert "with dma-buf mailboxes" in steps["dma-buf"]["error"] and steps["memmap"]["ok"]
    assert (steps["decoding"]["mailbox"], steps["decoding"]["eager_path"]) == ("memmap", "kernel")


@pytest.mark.cpu
@pytest.mark.thorough
def test_a_reset_under_kernels_that_passed_their_proof_is_a_failure(tmp_path):
    card = tmp_path / "sys/bus/pci/devices/0000:18:00.0"
    card.mkdir(parents=True)
    (card / "vendor").touch()
    env = os.environ | software_driver(cards=1, SOFTZE_MEMORY=800, FERRY_SNAPSHOT=tmp_path)
    text = ""
    with subprocess.Popen([FERRY, "selftest"], env=env, stdout=subprocess.PIPE, text=True) as test:
        for line in test.stdout:
            text += line
            if line.startswith("  memmap"):
                (card / "devcoredump").touch()
    assert test.returncode == 1 and "decoding        FAILED: Linux has written a crash" in text
    assert "late-peer       not tried" in text and "Set FERRY_PATH=copy" in text


@pytest.mark.cpu
def test_a_torch_for_other_cards_is_not_imported(tmp_path):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text("raise SystemExit('imported')")
    (tmp_path / "torch/version.py").write_text("__version__ = '2.13'\nxpu = None")
    probe = [sys.executable, "-c", "from ferryccl._selftest import main; main()", "probe", "xpu"]
    said = run(*probe, env={"PYTHONPATH": f"{tmp_path}:{ROOT}/python"}).stdout
    assert said == "has torch 2.13, which is not built for xpu\n"


@pytest.mark.cpu
def test_the_torch_job_accepts_only_replays_that_do_its_work():
    source = """
        from ferryccl import _selftest
        dist.init_process_group("ferry")
        _selftest.SECONDS = 0
        assert _selftest.replay_job(torch.device("cpu"), lambda step: step) == 9
        try:
            _selftest.replay_job(torch.device("cpu"), lambda step: lambda: None)
        except ValueError as error:
            print(error)
        dist.destroy_process_group()
    """
    assert run_ranks(2, source).stdout.count("elements are wrong in replay 0") == 2


@pytest.mark.cpu
@pytest.mark.thorough
def test_with_page_faults_on_it_passes_on_the_bounce_route():
    env = software_driver(cards=1, SOFTZE_MEMORY=800, FERRY_CURE="off", **MOVING_PAGES)
    text = run(FERRY, "selftest", env=env).stdout
    assert "import          not tried, as recoverable" in text and text.endswith("\nPASSED\n")
    assert "memmap          FAILED" in text and "page faults are on, with which" in text
    assert "decoding        ok" in text and "eager calls take the copy path" in text


@pytest.mark.cpu
@pytest.mark.parametrize(("route", "words"), [("auto", "not tried"), ("import", "DEVICE_LOST")])
def test_with_page_faults_on_import_is_tried_only_if_forced(route, words):
    env = software_driver(cards=1, FERRY_CURE="off", FERRY_ROUTE=route, **MOVING_PAGES)
    env["SOFTZE_FAULT"] += ",dropped-bytes:host"  # bounce only, so the replays pass
    assert words in selftest(status=1, env=env)["cards"][0]["routes"][0]["error"]


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("dropped-bytes", "its data is wrong"),
        ("wrong-bytes@600", "its data is wrong"),
        ("lost@100", "DEVICE_LOST"),
        ("hung@50", "DEVICE_LOST"),
        ("stall", "timed out after 1 s"),
    ],
)
def test_a_bad_card_fails(fault, words):
    env = software_driver(cards=1, SOFTZE_FAULT=fault, FERRY_TIMEOUT=1 if fault == "stall" else 60)
    report = selftest("--device", "ze", status=1, env=env)
    assert not report["ok"] and replays_of(report) == dict.fromkeys(REPLAYS, False)
    assert all(words in route["error"] for route in report["cards"][0]["routes"])


@pytest.mark.cpu
def test_copies_torn_between_blocks_fail_their_replay():
    env = software_driver(cards=1, SOFTZE_MEMORY=800, SOFTZE_FAULT="torn-segments")
    report = selftest(status=1, env=env)
    assert [name for name, ok in replays_of(report).items() if not ok] == ["virtual-memory"]


@pytest.mark.cpu
def test_a_card_that_the_driver_leaves_out_is_a_failure(tmp_path):
    env = software_driver(cards=3, FERRY_SNAPSHOT=machines.four_b60s(tmp_path))
    report = selftest(status=1, env=env)
    assert "lists 3 of this machine's 4" in report["error"]
    assert report["environment"]["EnableDeferBacking"] == "0"


@pytest.mark.cpu
def test_intels_driver_without_cards_does_not_fool_it():
    command, env = real_driver(BUILD / "ferry", "selftest", "--device", "ze")
    text = run(*command, env=env, status=1).stdout
    assert text.count(": Intel(R) ") == 2 and text.count("its data is wrong") == 4
    assert "PASSED" not in text and "kernels and graphs" not in text


@pytest.mark.cpu
@pytest.mark.parametrize(("device", "words"), [("ze", "Level Zero"), ("cuda", "CUDA")])
def test_no_card_is_a_failure(device, words):
    hidden = {"ZE_AFFINITY_MASK": "99", "CUDA_VISIBLE_DEVICES": ""}
    report = selftest("--device", device, status=1, env=hidden)
    assert not report["ok"] and words in report["error"] and report["cards"] == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--device", "tpu"], '"tpu"'),
        (["-n", "0"], "-n is"),
        (["-n", "1"], "2 ranks"),
        (["now"], '"now"'),
        (["-x"], "-x"),
    ],
)
def test_bad_usage(arguments, words):
    assert words in run(FERRY, "selftest", *arguments, status=2).stderr


@pytest.mark.cpu
@pytest.mark.parametrize("route", [*thorough("import"), "bounce"])
def test_bench_on_the_software_driver(route):
    env = software_driver(FERRY_ROUTE=route)
    arguments = ["all_reduce", "--device", "ze", "--sizes", "8,5M", "--samples", 2, "--json"]
    report = json.loads(run(FERRY, "bench", *arguments, env=env).stdout)
    assert report["device"] == "ze"
    assert [(row["bytes"], row["wrong"]) for row in report["results"]] == [(8, 0), (5 << 20, 0)]


@pytest.mark.cpu
@pytest.mark.parametrize(
    "how", [["--graph"], *thorough([], ["--graph", "--threads"])], ids=" ".join
)
def test_bench_takes_the_kernel_path_on_the_software_driver(how):
    env = software_driver(FERRY_PATH="auto" if how else "kernel")
    arguments = ["all_reduce", "--device", "ze", "--sizes", "8,5M", "--samples", 1, "--json"]
    done = run(FERRY, "bench", *arguments, *how, env=env)
    report = json.loads(done.stdout)
    assert report["graph"] == bool(how) and "failed their proof" not in done.stderr
    assert [(row["bytes"], row["wrong"]) for row in report["results"]] == [(8, 0), (5 << 20, 0)]


@pytest.mark.cpu
def test_bench_turns_page_faults_off(tmp_path):
    env = software_driver(cards=1, SOFTZE_PAGE_FAULTS=1, SOFTZE_FAULT="wrong-bytes")
    env["FERRY_SNAPSHOT"] = str(machines.on_root_ports(tmp_path, 1))
    said = run(FERRY, "bench", "barrier", "--device", "ze", env=env, status=1).stderr
    assert "NEO_EnableRecoverablePageFaults=0" in said and "cannot be used: import failed" in said
    assert not run(FERRY, "bench", "barrier", "--samples", 1, env=env).stderr


@pytest.mark.cpu
def test_a_bench_that_fails_gives_its_handles_back():
    env = software_driver(FERRY_PATH="copy")
    arguments = ["all_reduce", "--device", "ze", "--sizes", 8, "--graph"]
    said = run(FERRY, "bench", *arguments, env=env, status=1).stderr
    assert "graph capture is not supported" in said and "softze:" not in said


# Blocks up and down for each card. Ranks 0 and 2 share the first.
@pytest.mark.cpu
@pytest.mark.parametrize(
    ("op", "blocks", "cards"),
    [
        ("all_gather", 3, [(2, 4), (1, 2)]),
        *thorough(
            ("all_reduce", 1, [(2, 2), (1, 1)]),
            ("reduce", 1, [(2, 1), (1, 0)]),
            ("reduce_scatter", 3, [(6, 2), (3, 1)]),
            ("broadcast", 1, [(1, 1), (0, 1)]),
            ("all_to_all", 3, [(4, 4), (2, 2)]),
            ("gather", 3, [(1, 2), (1, 0)]),
            ("scatter", 3, [(2, 1), (0, 1)]),
            ("send_recv", 1, [(2, 2), (1, 1)]),
        ),
    ],
)
def test_bench_holds_a_call_to_its_busiest_link(op, blocks, cards):
    arguments = [op, "-n", 3, "--device", "ze", "--sizes", "96K", "--samples", 1, "--json"]
    report = json.loads(run(FERRY, "bench", *arguments, env=software_driver()).stdout)
    both, up, down = (report[f"link{way}_gbps"] / 2 for way in ("", "_up", "_down"))
    nanoseconds_a_byte = max(
        (u - d) / up + d / both if u > d else (d - u) / down + u / both for u, d in cards
    )
    (row,) = report["results"]
    least_us = row["bytes"] / blocks * nanoseconds_a_byte / 1e3
    assert row["link_share"] == pytest.approx(least_us / row["median_us"], rel=1e-3)
