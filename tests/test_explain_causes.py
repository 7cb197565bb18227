"""The causes that `ferry doctor --explain` names, and their ranking. The logs are made up, around
the real error text."""

import sys

import pytest
from explain import explain
from programs import BUILD, FERRY, run


def ccl(text):
    return f"2026:01:02-03:04:05:(  77) |CCL_ERROR| some_file.cpp:12 function: {text}\n"


def nccl(text, place="misc/socket.cc:49"):
    return f"box:12:34 [0] {place} NCCL WARN {text}\n"


def xe(text):
    return f"[  99.000001] xe 0000:18:00.0: [drm] {text}\n"


def watchdog(call):
    return (
        f"[rank1]:[E102 ProcessGroupNCCL.cpp:1] [Rank 1] Watchdog caught collective operation "
        f"timeout: WorkNCCL(SeqNum={call}, OpType=BROADCAST) ran for 600004 milliseconds before "
        "timing out.\n"
    )


def runtime_error(name):
    return f"RuntimeError: level_zero backend failed with error: 1 (UR_RESULT_ERROR_{name})\n"


NO_RESOURCES, LOST = runtime_error("OUT_OF_RESOURCES"), runtime_error("DEVICE_LOST")
NO_ATL = "RuntimeError: oneCCL: init_transport: EXCEPTION: failed to initialize ATL\n"
SYSTEM_ERROR = "ncclSystemError: System call (e.g. socket, malloc) failed.\n"
CLOSED = nccl("socketProgress: Connection closed by remote peer box<4000>")
NO_XPU = "UserWarning: XPU device count is zero!\n"
RESET = xe("GT0: Engine reset: engine_class=ccs, logical_mask: 0x1")

# Each log's errors and warnings, the likeliest cause first.
RANKINGS = [
    (ccl("fi_getinfo error: ret -61, providers 0") + NO_ATL, "xccl-no-provider xccl-start-up"),
    (ccl("KVS get error: timeout limit: 61 > 60, prefix: a, key: b"), "xccl-start-up"),
    (
        ccl("error while creating worker thread #0 pthread_create returns 22"),
        "xccl-worker-affinity",
    ),
    ("ImportError: libccl.so.1: cannot open shared object file", "xccl-libraries"),
    (ccl("ze error at zeMemOpenIpcHandle, code: ZE_RESULT_ERROR_INVALID_ARGUMENT"), "xccl-ipc"),
    (ccl("condition device_fd != -1 failed\ndevice_fd is invalid value"), "xccl-ipc"),
    (
        ccl("pidfd_getfd failed: convert_from_fd: 9, errno: Operation not permitted"),
        "xccl-container",
    ),
    (ccl("the ring has too few links"), "xccl-error"),
    ("  #3 ccl_executor::wait(ccl_request const*)", "xccl-hang"),
    ("oneccl 2022.1.0\n" + LOST, "xccl-all-reduce-hang device-lost"),
    ("backend=xccl\n" + LOST, "device-lost xccl-all-reduce-hang"),
    ("ferry: active, in place of xccl\n" + LOST, "device-lost"),
    (xe("GT0: Timedout job: seqno=5, guc_id=2") + LOST, "gpu-hang device-lost"),
    (RESET + xe("GT0: Timedout job: seqno=5"), "gpu-fault"),
    (xe("*ERROR* GT0: TLB invalidation fence timeout, seqno=4 recv=3"), "gpu-hang"),
    (xe("*ERROR* CRITICAL: Xe has declared device 0000:18:00.0 as wedged."), "gpu-wedged"),
    (
        xe("GuC firmware xe/bmg_guc_70.bin: fetch failed with error -2")
        + "xe 0000:18:00.0: probe with driver xe failed with error -2",
        "gpu-firmware no-kernel-driver",
    ),
    (xe("GuC firmware (70.54.0) is recommended, but only (70.44.1) was found"), "old-guc-firmware"),
    (xe("*ERROR* GT1: a queue is in a strange state"), "gpu-driver-error"),
    (NO_RESOURCES, "host-ram-mirror card-full"),
    ("Found 1 SYCL devices:\n" + NO_RESOURCES, "card-full"),
    ("world_size=1 rank=0\n" + NO_RESOURCES, "card-full host-ram-mirror"),
    ("world_size=16 rank=0\n" + NO_RESOURCES, "host-ram-mirror card-full"),
    (RESET + NO_RESOURCES, "gpu-fault card-full"),
    (nccl("Cuda failure 2 'out of memory'", "transport/p2p.cc:9") + CLOSED, "card-full"),
    (
        "RuntimeError: can NOT allocate memory block with size larger than 4GB!",
        "allocation-too-large",
    ),
    ("Memory cgroup out of memory: Killed process 12 (python)", "host-ram-full"),
    ("traceback : Signal 9 (SIGKILL) received by PID 12", "host-ram-full"),
    ("cannot open /dev/dri/renderD128: Permission denied", "render-node-denied"),
    ("ls: cannot access '/dev/dri': No such file or directory", "no-dev-dri"),
    (NO_XPU + "RuntimeError: No XPU devices are available.", "no-xpu-device"),
    (NO_XPU + "RuntimeError: Failed to infer device type", "no-xpu-device"),
    ("OSError: libze_loader.so.1: cannot open shared object file", "xpu-libraries"),
    ("RuntimeError: No CUDA GPUs are available", "no-cuda-device"),
    ("RuntimeError: CUDA error: invalid device ordinal", "no-such-card"),
    (nccl("Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory"), "locked-memory"),
    ("OSError: [Errno 24] Too many open files", "open-files"),
    (nccl("Error: failed to extend /dev/shm/nccl-x to 9 bytes") + SYSTEM_ERROR, "small-dev-shm"),
    (nccl("Cuda failure 217 'peer access is not supported between these two'"), "nccl-no-p2p"),
    (nccl("failed to open CUDA IPC handle : 1 invalid argument"), "nccl-no-p2p"),
    (nccl("Cuda failure 1 'invalid argument'", "transport/shm.cc:5"), "nccl-host-memory"),
    (nccl("Cuda failure 1 'invalid argument'", "shmutils.cc:5 (ncclShmOpen)"), "nccl-host-memory"),
    (nccl("Multiple Ranks are using the same GPU/Partition."), "nccl-same-card"),
    (nccl("Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1"), "nccl-same-card"),
    (
        nccl("Could not find real path of /sys/class/pci_bus/0000:21") + SYSTEM_ERROR,
        "nccl-topology",
    ),
    (nccl("Net : Connect to 10.0.0.2<4000> failed : No route to host"), "nccl-unreachable"),
    ("nvidia 0000:41:00.0: AMD-Vi: Event logged [IO_PAGE_FAULT domain=0x1]", "iommu-fault"),
    ("RuntimeError: CUDA error: an illegal memory access was encountered", "cuda-fault"),
    (SYSTEM_ERROR, "nccl-error"),
    (watchdog(12), "slow-rank broken-link"),
    (watchdog(1), "slow-rank nccl-p2p-hang"),
    ("NCCL INFO Channel 00 : 0[0] -> 1[1] via P2P/IPC\n" + watchdog(1), "nccl-p2p-hang slow-rank"),
    (watchdog(12) + "NVRM: GPU 0000:41:00.0: GPU has fallen off the bus.", "pcie-link"),
    (nccl("NET/IB : Got completion from peer b<1> with error 12") + watchdog(9), "network-link"),
    (watchdog(9) + "ice eth0: NIC Link is Down", "network-link slow-rank broken-link"),
    ("RuntimeError: Timed out waiting 1800000ms for recv operation", "slow-rank broken-link"),
    ("DistStoreError: wait timeout after 600000ms, keys: /0", "rank-missing"),
    ("The server socket has failed to listen on any local network address.", "port-in-use"),
    ("RuntimeError: Detected mismatch between collectives on ranks.", "rank-mismatch"),
    (CLOSED, "peer-closed"),
    ("Worker proc VllmWorker-1 died unexpectedly\n" + ccl("put: failed"), "peer-closed"),
    ("torch.OutOfMemoryError: Allocation on device", "card-full"),
    (
        "ferry: ncclCommInitRank: this rank uses Ferry, but NVIDIA's NCCL made",
        "ferry-mixed-with-nccl",
    ),
    ("ferry: ncclCommInitRank: CUDA error 2: out of memory", "card-full ferry-device-failed"),
    ("ferry: ncclCommInitRank: the process has ended, or the id is spent: ", "ferry-unique-id"),
    ("ferry: ncclGroupEnd: rank 1 (pid 12) ended during all_gather #3", "ferry-peer-lost"),
    ("NCCL error: invalid usage (from Ferry, in place of NCCL; its line", "ferry-nccl-error"),
    ("rank 0 exited while it was in barrier #1 waiting for rank 1", "ferry-peer-lost"),
    ("rank 1 runs another version of Ferry than rank 0", "ferry-versions"),
    ("ferry: not used: the process groups were made on gloo", "ferry-not-used"),
    ("ferry: --isolate does not work with a script that changes it", "ferry-cannot-isolate"),
    ("ferry: warning: process 12 may use only 1 of this machine's 8 cores", "ferry-one-core"),
    ("ferry: Ferry's kernels failed their proof (no reason); using copies", "ferry-slower-path"),
    ("ferry: warning: for 10 s rank 0 has heard nothing from the host of rank 2", "ferry-cut-off"),
    ("RuntimeError: Ferry: a callback started a collective (all_reduce)", "ferry-hook"),
    ("RuntimeError: Ferry cannot capture a sparse all_reduce", "ferry-graph-capture"),
    ("RuntimeError: Ferry does not support nested or quantized tensors", "ferry-error"),
    ("Traceback (most recent call last):\nKeyError: 'labels'", "unknown-error"),
    ("12:00:01 ERROR the loader lost its index\n" * 50, "unknown-error"),
    ("Segmentation fault (core dumped)", "unknown-error"),
    ("|CCL_WARN| pidfd is not supported\nValueError: bad shape", "unknown-error xccl-container"),
]


def alarms(tmp_path, log):
    return " ".join(f["id"] for f in explain(tmp_path, log) if f["severity"] != "info")


@pytest.mark.parametrize(("log", "ranking"), RANKINGS, ids=[ranking for _, ranking in RANKINGS])
def test_ranking(log, ranking, tmp_path):
    assert alarms(tmp_path, log) == ranking
    wrapped = "\n".join(log[at : at + 37] for at in range(0, len(log), 37))
    assert alarms(tmp_path, wrapped) == ranking


@pytest.mark.parametrize("log", [NO_RESOURCES, "backend=xccl\n" + LOST, watchdog(1), watchdog(7)])
def test_rival_causes_say_how_to_tell_them_apart(log, tmp_path):
    first, second = explain(tmp_path, log)
    assert first["check"] and second["check"] and first["check"] != second["check"]
    text = run(FERRY, "doctor", "--explain", tmp_path / "job.log", status=1).stdout
    assert text.count("\n  check: ") == 2 and text.endswith(f"comes first: {first['id']}.\n")


def test_a_closed_connection_quotes_the_first_exception(tmp_path):
    [finding] = explain(tmp_path, f"[rank2]: KeyError: 'labels'\n{CLOSED}")
    assert finding["lines"][0] == {"number": 1, "text": "[rank2]: KeyError: 'labels'"}


HEALTHY = """\
+ export TORCH_NCCL_ASYNC_ERROR_HANDLING=1 FERRY_ON_ERROR=continue LOG_LEVEL=ERROR
[    3.1] xe 0000:18:00.0: [drm] Using GuC firmware from xe/bmg_guc_70.bin version 70.72.1
[    3.2] ACPI Error: AE_NOT_FOUND, During name lookup
[    3.3] e1000e eth0: NIC Link is Down
|CCL_WARN| did not find MPI-launcher specific variables, switch to ATL/OFI
|CCL_WARN| It may cause potential problem of 'Too many open file descriptors'
<LOADER>[INFO]: failed to load adapter 'libur_adapter_cuda.so.0' with error: no such file
box:12:34 [0] NCCL INFO Failed to open libibverbs.so[.1]
box:12:34 [0] NCCL INFO Channel 00 : 0[0] -> 1[1] via P2P/IPC
ferry: active, in place of libnccl.so.2
world_size=2 timeout=0:30:00
step 100, mean squared error: 0.25, Error: 0.5
12 passed, 0 failed, with no errors
"""


def test_a_healthy_log_raises_no_alarm(tmp_path):
    assert explain(tmp_path, HEALTHY) == []
    assert "shows no failure" in run(FERRY, "doctor", "--explain", tmp_path / "job.log").stdout


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("upload failed, trying again", "unknown-error"),
        ("ferry: rank 0 has spent a minute in barrier #2 waiting for rank 1", "ferry-timeout"),
    ],
)
def test_a_line_that_may_be_harmless_is_shown_without_alarm(line, name, tmp_path):
    [finding] = explain(tmp_path, f"step 1\n{line}\n")
    assert (finding["id"], finding["severity"]) == (name, "info")


def test_a_wait_for_a_stopped_rank_is_not_called_normal(tmp_path):
    line = (
        "ferry: rank 0 has spent a minute in all_reduce #80 waiting for rank 1, which last "
        "finished all_reduce #79 and is stopped, by a signal or a debugger"
    )
    [finding] = explain(tmp_path, line)
    assert finding["severity"] == "warning" and "kill -CONT" in finding["fix"]


def test_unknown_errors_are_not_called_healthy(tmp_path):
    (tmp_path / "job.log").write_text("step 1\nTraceback (most recent call last):\nOddError: no\n")
    text = run(FERRY, "doctor", "--explain", tmp_path / "job.log", status=1).stdout
    assert "line 3: OddError: no" in text and "no failure" not in text


@pytest.mark.parametrize(
    ("call", "name"),
    [
        ("ncclCommMemStats(None, 0, None)", "ferry-nccl-unsupported"),
        ("ncclGroupEnd()", "ferry-nccl-error"),
        ("ncclGetUniqueId(None)", "ferry-nccl-error"),
    ],
)
def test_the_errors_of_libnccl_as_they_are_printed(call, name, tmp_path):
    script = f"import ctypes, sys; assert ctypes.CDLL(sys.argv[1]).{call}"
    said = run(sys.executable, "-c", script, BUILD / "nccl/libnccl.so.2").stderr
    assert alarms(tmp_path, said) == name


@pytest.mark.parametrize("setting", [{"FERRY_ORDER": "sideways"}, {"FERRY_TIMEOUTT": "5"}])
def test_a_bad_setting_as_it_is_printed(setting, tmp_path):
    said = run(FERRY, "env", env=setting, status=None).stderr
    assert alarms(tmp_path, said) == "ferry-setting"
