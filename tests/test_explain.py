"""`ferry doctor --explain`. The logs are made up, around the real error text."""

import bz2
import gzip
import io
import json
import lzma
import random
import re
import resource
import subprocess
import textwrap
import zipfile

import pytest
from explain import explain, summary
from programs import BUILD, FERRY, ROOT, run, run_ranks


def runtime_error(number, name):
    return f"RuntimeError: level_zero backend failed with error: {number} (UR_RESULT_ERROR_{name})"


def kernel_trace(opening, *frames):
    lines = [opening, "Call Trace:", " <TASK>", *(f" {f}+0x4c/0x1a0" for f in frames), " </TASK>"]
    return "".join(f"[  812.{n:06}] {line}\n" for n, line in enumerate(lines))


NO_RESOURCES = runtime_error(40, "OUT_OF_RESOURCES")
NO_VRAM = runtime_error(39, "OUT_OF_DEVICE_MEMORY")
LOST = runtime_error(20, "DEVICE_LOST")
EXPANDABLE = "+ export PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:512,expandable_segments:True"
FULL_CARD = (
    "torch.OutOfMemoryError: XPU out of memory. Tried to allocate 2.00 GiB. If reserved but "
    "unallocated memory is large try setting PYTORCH_ALLOC_CONF=expandable_segments:True to avoid "
    "fragmentation."
)
SHORTAGE = "python3: page allocation failure: order:0, mode:0x104cc2(GFP_HIGHUSER)"
KILLER = "python3 invoked oom-killer: gfp_mask=0x140dca, order=0"
EXPORT = ["ttm_pool_alloc", "xe_ttm_tt_populate", "ttm_bo_populate", "xe_gem_prime_export"]
REFUSAL = (
    "xe 0000:18:00.0: cannot be used for peer-to-peer DMA as the client and provider "
    "(0000:3d:00.0) do not share an upstream bridge or whitelisted host bridge"
)
COPY = "    ur_command_list_manager::appendUSMMemcpy (libur_adapter_level_zero_v2.so.0)"
BATCH = '  File "halo.py", line 31, in exchange\n    works = dist.batch_isend_irecv(steps)'
FAR_RANK = "rank 3 (pid 123 on node2 at 10.0.0.2)"
MIRROR_OR_FULL = "error host-ram-mirror; error card-full"
FIREWALL = "look for a firewall, or set FERRY_INTERFACE"


CASES = {
    "large model": (NO_RESOURCES, MIRROR_OR_FULL),
    "host memory": (runtime_error(38, "OUT_OF_HOST_MEMORY"), MIRROR_OR_FULL),
    "export": (kernel_trace(SHORTAGE, *EXPORT), "error host-ram-mirror"),
    "killer": (kernel_trace(KILLER, *EXPORT), "error host-ram-mirror"),
    "no export": (kernel_trace(SHORTAGE, "xe_ttm_tt_populate"), "warning host-ram-mirror"),
    "expandable": (f"{EXPANDABLE}\n{LOST}", "error expandable-segments"),
    "lost": (LOST, "error device-lost"),
    "lost after advice": (f"{FULL_CARD}\n{LOST}", "error card-full; error device-lost"),
    "lost without": (f"PYTORCH_ALLOC_CONF=expandable_segments:False\n{LOST}", "error device-lost"),
    "hang": (f"{EXPANDABLE}\n{COPY}", "error expandable-segments"),
    "hang alone": (COPY, "warning expandable-segments"),
    "halo": (f"backend=xccl\n{BATCH}", "warning halo-exchange"),
    "refusal": (REFUSAL, "warning p2p-refused 0000:18:00.0"),
    "refused copy": (f"{NO_VRAM}\n{REFUSAL}", "error p2p-refused 0000:18:00.0"),
    "full or refused": (NO_VRAM, "error card-full; error p2p-refused; error allocation-too-large"),
    "resets": (
        "xe 0000:18:00.0: [drm] Tile0: GT0: Engine reset: engine_class=ccs, guc_id=4\n"
        "xe 0000:18:00.0: [drm] Tile0: GT0: Engine reset: engine_class=bcs, guc_id=5\n"
        "xe 10000:E1:00.0: [drm] Tile0: GT0: Fault response: Unsuccessful -ENOENT\n"
        "xe 0000:18:00.0: [drm] Xe device coredump has been created\n",
        "error gpu-fault 0000:18:00.0; error gpu-fault 10000:e1:00.0; "
        "warning gpu-coredump 0000:18:00.0",
    ),
    "bar": (
        "WARNING: Small BAR detected for device 0000:03:00.0\n"
        "2026:03:01:12:10.5 WARNING: Resizable BAR not detected for device 0000:07:00.0",
        "error small-bar 0000:03:00.0; error small-bar 0000:07:00.0",
    ),
    "pidfd": ("|CCL_WARN| pidfd is not supported, fallbacks to drmfd", "warning xccl-container"),
    "context": (runtime_error(2147483646, "UNKNOWN"), "error multi-card-context"),
    "cut": (f"{FAR_RANK} was cut off during all_reduce #7", "error ferry-cut-off"),
    "outage": (
        "rank 0 timed out after 5 s in barrier #2 waiting for rank 1, which last finished barrier"
        " #1 and is cut off: its host, second at 10.0.0.2, has not answered for 5 s",
        "error ferry-cut-off",
    ),
    "no openssl": ("a job on several hosts needs OpenSSL 3 (", "error ferry-no-openssl"),
    "cut at start-up": ("rank 2 was cut off during start-up", "error ferry-cut-off"),
    "broken": (f"the connection to {FAR_RANK} broke: Connection reset", "error ferry-cut-off"),
    "no way to rank 0": (
        "rank 0 ended or gave up during start-up, or rank 100 cannot reach it at "
        "fd00:1111:2222:3333:4444:5555:6666:7777, port 40000 (Resource temporarily unavailable); "
        f"{FIREWALL}\n",
        "error ferry-unreachable",
    ),
    "no way to a peer": (
        f"no connection came about between 10.0.0.1 and rank 3 at 10.0.0.2; {FIREWALL}",
        "error ferry-unreachable",
    ),
    "rank 0 gone": ("rank 0 ended or gave up during start-up", "error ferry-peer-lost"),
    "no libfabric": ("a job on several hosts needs libfabric (", "error ferry-no-libfabric"),
    "old libfabric": ("libfabric.so.1 lacks fi_dupinfo; install", "error ferry-no-libfabric"),
    "no provider": ("libfabric has no verbs provider with connected", "error ferry-no-libfabric"),
    "garbled": ("what rank 3 sent over the network is unreadable", "error ferry-corrupted"),
    "deadlock": (
        "Ferry timeout error: rank 0 is deadlocked in barrier #1 waiting for rank 1, which has",
        "error ferry-deadlock",
    ),
    "destroyed": (
        "rank 0 destroyed the communicator while it was in send to rank 1 waiting for rank 1,",
        "error ferry-peer-lost",
    ),
    "leaving": ("rank 0 gave up after 9.0 s of waiting, as it left, for", "error ferry-timeout"),
    "keys of 0.1.0": (
        "ferry: set NEOReadDebugKeys=1 EnableDeferBacking=0 ForceZeDeviceCanAccessPerReturnValue=0,"
        " as the driver may mirror the memory of this machine's 4 Intel cards in host RAM",
        "warning peer-copy-race",
    ),
    "other cut": ("the download was cut off during the night; look for a firewall", ""),
    "full card": (f"{FULL_CARD}\n{NO_VRAM}", "error card-full"),
    "full host": (kernel_trace(KILLER, "do_anonymous_page"), "error host-ram-full"),
    "other driver": (kernel_trace(SHORTAGE, "iwl_pcie_rx_alloc_page", "? xe_gem_prime_export"), ""),
    "other trace": (kernel_trace(SHORTAGE, "new_slab") + kernel_trace("WARNING:", *EXPORT), ""),
    "far apart": (SHORTAGE + "\nusb 1-2: reset" * 200 + "\nxe_gem_prime_export", ""),
    "option alone": (EXPANDABLE, ""),
    "halo on nccl": (f"backend=nccl\n{BATCH}", ""),
    "halo on ferry": (f"ferry: active, in place of xccl\n{BATCH}", ""),
    "vulkan": ("vkQueueSubmit: VK_ERROR_DEVICE_LOST", "error unknown-error"),
    "store": (
        "Timed out after 901 seconds waiting for clients. 1/2 clients joined.",
        "error rank-missing",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_findings(case, tmp_path):
    log, expected = CASES[case]
    assert summary(explain(tmp_path, log)) == expected


LINES = [
    "loading 模型上 100%|█████| é 😀 done",
    EXPANDABLE,
    *kernel_trace(SHORTAGE, *EXPORT).splitlines(),
    LOST,
    REFUSAL,
]
PLAIN = "\n".join(LINES) + "\n"


def each_line(change):
    return "".join(change(number, line) + "\n" for number, line in enumerate(LINES))


SAVED = {
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "no last newline": PLAIN.rstrip(),
    "progress bars": each_line(lambda _, line: f" 1%|▏|\r 2%|▎|\r\x1b[K{line}"),
    "colours": re.sub(r"[ _]", "\x1b[1;38;5;9m\\g<0>\x1b(B\x1b[m", PLAIN),
    "titles": each_line(lambda _, line: f"\x1b]0;job\x07\x1b]8;;file:a\x1b\\{line}"),
    "bom": PLAIN.encode("utf-8-sig"),
    "utf-16 appended": b"." * 300 + PLAIN.replace(LINES[0], "").encode("utf-16"),
    "hole": bytes(100_000) + PLAIN.encode(),
    "stray bytes": b"\xff\xfe" + PLAIN.encode().replace(b"_", b"\xe2\0_\x80\x1b\xff\x01"),
}


@pytest.mark.parametrize("form", SAVED)
def test_however_it_was_saved(form, tmp_path):
    expected = explain(tmp_path, PLAIN)
    quoted = [[(line["number"], line["text"]) for line in f["lines"]] for f in expected]
    assert quoted == [[(n, LINES[n - 1]) for n in found] for found in [(3, 9), (2, 11), (12,)]]
    assert explain(tmp_path, SAVED[form]) == expected


@pytest.mark.parametrize("line_end", ["\r\n", "\n"], ids=["crlf", "lf"])
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_as_powershell_and_notepad_save_it(encoding, line_end, tmp_path):
    log = PLAIN.replace("上", "")
    saved = ("\ufeff" + log.replace("\n", line_end)).encode(encoding)
    assert explain(tmp_path, saved) == explain(tmp_path, log) != []


@pytest.mark.parametrize(
    "log",
    [
        each_line(lambda n, line: f"2026-03-01T12:00:{n:02}.5Z [rank{n % 4}]: {line}"),
        each_line(lambda n, line: f"[rank0]: {line}\n[rank1]: step {n}"),
        PLAIN.replace("\n", " " * 300),
        each_line(lambda _, line: json.dumps({"log": line, "stream": "stderr"})),
    ],
    ids=["prefixes", "interleaved", "one line", "json"],
)
def test_whatever_surrounds_it(log, tmp_path):
    assert summary(explain(tmp_path, log)) == summary(explain(tmp_path, PLAIN))


WRAPS = {
    "terminal": lambda line, width: [line[at : at + width] for at in range(0, len(line), width)],
    "words": lambda line, width: textwrap.wrap(line, width, subsequent_indent="    "),
    "box": lambda line, width: [f"│ {part:{width}} │" for part in textwrap.wrap(line, width)],
}


@pytest.mark.parametrize("wrap", WRAPS)
@pytest.mark.parametrize("width", [40, 61, 80])
def test_wrapped_lines(wrap, width, tmp_path):
    for log, expected in CASES.values():
        wrapped = "\n".join(part for line in log.splitlines() for part in WRAPS[wrap](line, width))
        assert summary(explain(tmp_path, wrapped)) == expected, wrapped


def test_a_wrapped_line_is_quoted_whole(tmp_path):
    [finding] = explain(tmp_path, f"step 1\n{LOST[:-9]}\r\n{LOST[-9:]}\nstep 2\n")
    assert finding["lines"] == [{"number": 2, "text": LOST}]


def zipped(data):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as folder:
        folder.writestr("job.log", data)
    return archive.getvalue()


NO_LOGS = {
    "empty": (b"", "is empty"),
    "blank": (b"\xef\xbb\xbf \r\n\t\n\x1b[0m\0", "is empty"),
    "gzip": (gzip.compress(LOST.encode()), "compressed with gzip; use `zcat"),
    "bzip2": (bz2.compress(LOST.encode()), "compressed with bzip2"),
    "xz": (lzma.compress(LOST.encode()), "compressed with xz"),
    "zip": (zipped(LOST), "compressed with zip"),
    "zstd": (b"\x28\xb5\x2f\xfd\x20\x02\x11\0\0ok", "compressed with zstd"),
    "picture": (b"\x89PNG\r\n\x1a\n" + random.Random(1).randbytes(4096), "is binary"),
}


@pytest.mark.parametrize("options", [[], ["--json"]])
@pytest.mark.parametrize("kind", NO_LOGS)
def test_a_file_that_is_no_log_gets_no_all_clear(kind, options, tmp_path):
    content, complaint = NO_LOGS[kind]
    (tmp_path / "job.log").write_bytes(content)
    done = run(FERRY, "doctor", "--explain", tmp_path / "job.log", *options, status=2)
    assert complaint in done.stderr and not done.stdout


def test_a_fragment_across_two_reads(tmp_path):
    for before in range(2**16 - len(LOST), 2**16, 9):
        [finding] = explain(tmp_path, "." * before + LOST)
        assert finding["lines"][0]["text"].endswith(LOST)


def test_a_quoted_line_stays_text(tmp_path):
    words = '"}], \\ %s%n $(id) é😀'
    [finding] = explain(tmp_path, f"{words}\x1b]0;title\x07\x1b[2J\x9b\u202e\b {LOST}")
    assert finding["lines"] == [{"number": 1, "text": f"{words} {LOST}"}]
    assert finding["evidence"] == f"line 1: {words} {LOST}"
    text = run(FERRY, "doctor", "--explain", tmp_path / "job.log", status=1).stdout
    assert text.startswith(f"error: device-lost (certain)\n  line 1: {words} {LOST}\n")


def test_a_line_on_stdin_that_is_larger_than_memory():
    command = [FERRY, "doctor", "--explain", "-", "--json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        resource.prlimit(reader.pid, resource.RLIMIT_AS, (32 * 2**20,) * 2)
        for _ in range(128):
            reader.stdin.write(b"step 1 loss 2.5 " * 2**16)
        output = reader.communicate(NO_RESOURCES.encode())[0]
    assert summary(json.loads(output)["findings"]) == MIRROR_OR_FULL


@pytest.mark.parametrize("name", ["absent", "."])
def test_an_unreadable_file(name, tmp_path):
    done = run(FERRY, "doctor", "--explain", tmp_path / name, "--json", status=2)
    assert "cannot read" in done.stderr and not done.stdout


def test_ferrys_own_errors_as_they_are_printed(tmp_path):
    script = """
        from datetime import timedelta
        dist.init_process_group("ferry")
        def show(action, seconds=60):
            group = dist.new_group(timeout=timedelta(seconds=seconds))
            try:
                action(group)
            except RuntimeError as error:
                print(repr(error), flush=True)
        if dist.get_rank() == 0:
            show(lambda group: dist.all_reduce(torch.ones(2), group=group))
            show(lambda group: dist.barrier(group))
            show(lambda group: dist.recv(torch.ones(2), 1, group))
            show(lambda group: dist.barrier(group), seconds=2)
            dist.barrier()
            show(lambda group: dist.barrier(group))
        else:
            sys.stdout = open(os.devnull, "w")
            show(lambda group: dist.all_reduce(torch.ones(3), group=group))
            show(lambda group: dist.all_reduce(torch.ones(3), group=group))
            show(lambda group: dist.send(torch.ones(3), 0, group))
            show(lambda group: None, seconds=2)
            dist.barrier()
            show(lambda group: None)
        os._exit(0)
    """
    lines = run_ranks(2, script).stdout.splitlines()
    expected = ["mismatch"] * 3 + ["timeout", "peer-lost"]
    assert [summary(explain(tmp_path, n)) for n in lines] == [f"error ferry-{e}" for e in expected]


def test_every_id_is_in_the_manual():
    table = (ROOT / "cli/doctor/known_failures.c").read_text()
    ids = set(re.findall(r'^    \{"([\w-]+)"', table, re.M))
    manual = (ROOT / "docs/troubleshooting.md").read_text()
    assert len(ids) > 10 and not {name for name in ids if f"`{name}`" not in manual}


def test_mutated_logs():
    run("env", "--chdir", ROOT, BUILD / "tests/c/fuzz_explain")
