#include "doctor/known_failures.h"

#include "base/numbers.h"

#define SIGNS(...) .signs = ((const char *const[]){__VA_ARGS__, NULL})
#define CLUE(...) (&(const struct clue){SIGNS(__VA_ARGS__)})
#define DEVICE_CLUE(...) (&(const struct clue){SIGNS(__VA_ARGS__), .per_device = true})

#define GITHUB "https://github.com/"
#define INTEL_RUNTIME GITHUB "intel/compute-runtime/issues/"
#define XPU_OPS GITHUB "intel/torch-xpu-ops/issues/"
#define ONECCL GITHUB "uxlfoundation/oneCCL/"
#define NCCL GITHUB "NVIDIA/nccl/"
#define PYTORCH GITHUB "pytorch/pytorch/"
#define LINUX GITHUB "torvalds/linux/blob/master/"

/* ---- Clues that several rows use ---- */

/* The names begin with UR_ from SYCL, PI_ from older SYCL, and ZE_ from Level Zero. */
static const struct clue out_of_resources = {SIGNS("_ERROR_OUT_OF_RESOURCES")};
static const struct clue out_of_device_memory = {
    SIGNS("RESULT_ERROR_OUT_OF_DEVICE_MEMORY", "zeCommand%s0x70000003",
          "PI_ERROR_MEM_OBJECT_ALLOCATION_FAILURE", "VM worker error: -12")};
static const struct clue out_of_host_memory = {SIGNS("_ERROR_OUT_OF_HOST_MEMORY")};
static const struct clue no_xpu = {SIGNS("XPU device count is zero")};
static const struct clue device_lost = {SIGNS("RESULT_ERROR_DEVICE_LOST")};
static const struct clue allocator_full = {SIGNS(
    "XPU out of memory", "CUDA out of memory", "torch.OutOfMemoryError", "cuda.OutOfMemoryError",
    "Allocation is out of device memory", "CUDA error: out of memory",
    "CUDA error 2: out of memory", "Cuda failure 'out of memory'", "Cuda failure 2 'out of memory'",
    "Failed to CUDA calloc", "Failed to CUDA malloc", "No available memory for the cache blocks",
    "is less than desired GPU memory utilization", "unable to allocate SYCL%d buffer",
    "Bytes of memory on device")};
static const struct clue sees_one_card = {SIGNS("Found 1 SYCL devices")};
/* A job that uses one card may still see several, and then has the mirror. */
static const struct clue one_card = {SIGNS("Found 1 SYCL devices", "world_size=1",
                                           "tensor_parallel_size=1, pipeline_parallel_size=1",
                                           "!world_size=1%d")};
/* PyTorch's out-of-memory message recommends the option, which does not show that it is on. */
static const struct clue expandable = {SIGNS("expandable_segments:True", "expandable_segments=True",
                                             "!expandable_segments:True to avoid")};
static const struct clue copy_on_stack = {SIGNS("appendUSMMemcpy", "_can_skip_causal_mask_xpu")};
/* A list of back ends names XCCL beside NCCL, and does not show which is used. */
static const struct clue xccl = {
    SIGNS("xccl", "XCCL", "|CCL_", "oneCCL:", "!nccl%sxccl", "!xccl%snccl", "!NCCL%sXCCL")};

static const struct clue shortage = {SIGNS("page allocation failure", "invoked oom-killer")};
static const struct clue trace_end = {SIGNS("</TASK>", "Mem-Info:", "[ cut here ]")};
/* The kernel puts "?" before a name that was only left over on the stack. */
static const struct clue xe_export = {SIGNS("xe_gem_prime_export", "!? xe_gem_prime_export"),
                                      .after = &shortage, .until = &trace_end};
static const struct clue xe_populate = {SIGNS("xe_ttm_tt_populate", "!? xe_ttm_tt_populate"),
                                        .after = &shortage, .until = &trace_end};
static const struct clue p2p_refused = {SIGNS("cannot be used for peer-to-peer DMA"),
                                        .per_device = true};
static const struct clue gpu_fault = {
    SIGNS("Engine reset: engine_class=ccs", "Engine reset: engine_class=bcs",
          "Fault response: Unsuccessful", "Engine memory CAT error"),
    .per_device = true};
static const struct clue gpu_hang = {
    SIGNS("Timedout job: seqno", "Kernel-submitted job timed out", "VM job timed out",
          "Schedule disable failed to respond", "Schedule enable failed to respond",
          "TLB invalidation fence timeout", "TLB invalidation response timed out",
          "timed out waiting for forcewake ack", "Force wake domain %d failed to ack",
          "GuC mmio request %s: no reply",
          "Check job timeout: seqno=%d, lrc_seqno=%d, guc_id=%d, not started",
          ": trying reset from", "GPU HANG: ecode", "Fence expiration time out",
          "for stopped heartbeat", "for preemption time out", "Engine reset: engine_class=rcs",
          "Timed out wait for G2H"),
    .per_device = true};
static const struct clue card_gone = {
    SIGNS("fallen off the bus", "GPU is lost", "Unable to determine the device handle for GPU",
          "PCIe Bus Error: severity=Uncorrect", "Unable to change power state from D3cold to D0"),
    .per_device = true};
static const struct clue network_broken = {
    SIGNS("Got completion with error 12", "Got completion from peer %s with error 12",
          "Got completion from peer %s with status=12", "IBV_WC_RETRY_EXC_ERR",
          "Got async event : port error", "Call to recv from %s failed : Connection timed out",
          "Call to recv from %s failed : No route to host",
          "Call to send to %s failed : Connection timed out")};

static const struct clue timeout = {SIGNS(
    "Watchdog caught collective operation timeout", "milliseconds before timing out",
    "Timeout at NCCL work", "watchdog got stuck for", "RPC call to %s timed out",
    "failure detected by watchdog at work sequence id", "Timed out waiting %dms for recv operation",
    "Timed out waiting %dms for send operation", "failed to pass monitoredBarrier in")};
static const struct clue first_call_timed_out = {SIGNS(
    "timeout: WorkNCCL(SeqNum=1,", "last completed NCCL work: -1", "last completed work: -1")};
static const struct clue peer_closed = {
    SIGNS("Connection closed by remote peer", "Connection closed by peer", "ncclRemoteError",
          "Socket recv failed while polling", "Worker proc %s died unexpectedly",
          "read/write error: Broken pipe", "remote process exited or there was a network error",
          "Call to recv from %s failed : Connection reset",
          "Read error %s Connection reset by peer", "another rank has failed, left or not come")};
static const struct clue exception = {SIGNS("Error: ", "Exception: ", "what():", "!Error: %d.%d",
                                            "!ACPI Error:", "!Test Error:", "!ACPI BIOS Error",
                                            "!PCIe Bus Error: severity=Correct")};

static const struct clue on_ferry = {SIGNS("ferry: active, in place of")};
static const struct clue cure_on = {SIGNS("ferry: set %s EnableDeferBacking=0")};
static const struct clue no_cure = {
    SIGNS("ferry: warning: this process sees %d Intel cards", "defeats the cure")};
static const struct clue ferry_cut_off = {
    SIGNS("rank %d %s was cut off during",
          "the connection to rank %d %s broke:", "is cut off: its host,")};

/* ---- Texts that several rows use ---- */

#define THE_MIRROR                                                                                 \
    "When a process sees several Intel cards, the driver keeps a copy of their memory in host "    \
    "RAM."
#define CURE_THE_MIRROR                                                                            \
    "Put `ferry run` in front of the command; it sets NEOReadDebugKeys=1 EnableDeferBacking=0. "   \
    "If the failure remains, use `ferry run --isolate`. `ferry doctor` measures the mirror."
#define MIRROR_OR_FULL                                                                             \
    "Watch MemAvailable in /proc/meminfo while the model loads. If it falls as VRAM fills, and "   \
    "the card has room at the failure, it is the mirror. A process that sees one card has none."
#define FULL_OR_MIRROR                                                                             \
    "Compare torch.xpu.max_memory_reserved(), or xpu-smi's figure, with the card's size. A full "  \
    "card fails in the same way with only that card visible, and host RAM stays free."
#define USE_LESS_MEMORY                                                                            \
    "Use less device memory: a smaller batch, context or model, fewer layers on the card, or a "   \
    "model sharded over more cards. See whether another process holds memory on the card."
#define IF_THE_HANG_REMAINS                                                                        \
    "Run the job under `ferry run`. The hang may be the runtime's own: if it remains, remove "     \
    "expandable_segments from both PYTORCH_ALLOC_CONF and PYTORCH_CUDA_ALLOC_CONF."
#define AVOID_P2P                                                                                  \
    "Run the job under `ferry run`, as Ferry needs no peer-to-peer DMA. Let the script's own "     \
    "copies between cards go by way of .cpu()."
#define OPEN_THE_CONTAINER                                                                         \
    "Run the job under `ferry run`, which needs neither. For XCCL, start the container with "      \
    "--cap-add SYS_PTRACE and -v /dev/dri:/dev/dri."
#define NO_XPU                                                                                     \
    "PyTorch sees no Intel card. The user may not open the render node, a container lacks "        \
    "/dev/dri, or the driver or its libraries are missing."
#define JOIN_RENDER                                                                                \
    "Add the user to the group that owns /dev/dri/renderD*, usually render, and log in again. "    \
    "Start a container with --device /dev/dri and --group-add with that group's number."
#define AVOID_THE_ALL_REDUCE                                                                       \
    "Run the job under `ferry run`. For XCCL, set CCL_ALLREDUCE=ring or use oneCCL 2021.17.2."
#define NCCL_WITHOUT_P2P                                                                           \
    "Run the job under `ferry run`, which needs no peer-to-peer access. For NCCL, set "            \
    "NCCL_P2P_DISABLE=1, and in vLLM also pass --disable-custom-all-reduce."
#define P2P_HANGS                                                                                  \
    "A group's first collective never finished. NCCL hangs so where the driver reports "           \
    "peer-to-peer (P2P) access that does not work, as with ACS or an IOMMU in the way."
#define P2P_OR_SLOW                                                                                \
    "With broken P2P, every rank reports the timeout, every card is 100% busy, and a lone "        \
    "all_reduce hangs too, unless NCCL_P2P_DISABLE=1 is set."
#define RANK_IS_LATE                                                                               \
    "A collective ran into its timeout. Most often one rank is slow or busy elsewhere, as in "     \
    "preparing data or saving a checkpoint, or it never makes the call."
#define SLOW_OR_BROKEN                                                                             \
    "The late rank is the one that reports no timeout, or whose last enqueued work is lower. "     \
    "`py-spy dump --pid PID` shows it outside the collective."
#define WAIT_FOR_THE_RANK                                                                          \
    "Do long work before the job starts, or raise `timeout` in init_process_group. Make sure "     \
    "that all ranks make the same calls. Under `ferry run`, the error names the late rank."
#define READ_THE_FIRST_ERROR                                                                       \
    "Read the first error of the rank that ended first. If it has none, give this command the "    \
    "output of dmesg on that rank's host."
#define PEER_CLOSED                                                                                \
    "Another rank ended or crashed, which closed its connection. Less often, the network broke."
#define LOOK_FURTHER                                                                               \
    "Start from this line. Give this command the output of every rank and of dmesg too, and run "  \
    "`ferry doctor` to check the machine."

const struct known_failure known_failures[] = {
    /* ---- Cards that are gone, or never came up ---- */
    {"pcie-link", SEVERITY_ERROR, LIKELY, &card_gone,
     .message = "A device dropped off the PCIe bus, or its link broke. Ranks that wait for such a "
                "card time out, so no rank is merely slow.",
     .check = "`ferry doctor` shows whether the address is that of a card, or of a port above one.",
     .fix = "Reboot. Then reseat the card, its riser and its power cables, and check its cooling "
            "and the power supply.",
     .source = GITHUB "NVIDIA/open-gpu-kernel-modules/issues/507"},
    {"pcie-link", SEVERITY_WARNING, POSSIBLE, DEVICE_CLUE("PCIe Bus Error: severity=Correct"),
     .message = "A PCIe link had errors that it corrected. A few do no harm, but many slow the "
                "link, and may come before its failure.",
     .fix = "If they recur above a card, reseat the card and its riser. `ferry doctor` shows the "
            "links.",
     .source = GITHUB "wilicc/gpu-burn/issues/1"},
    {"small-bar", SEVERITY_ERROR, CERTAIN,
     DEVICE_CLUE("Small BAR detected", "Resizable BAR not detected", "[drm] Small BAR device"),
     .message = "The card's BAR is smaller than its memory. With the xe driver, Level Zero does "
                "not list such a card.",
     .fix = "Turn on Above 4G Decoding and Resizable BAR in the firmware, and check the result "
            "with `ferry doctor`.",
     .source = INTEL_RUNTIME "997"},
    {"gpu-firmware", SEVERITY_ERROR, CERTAIN,
     DEVICE_CLUE("guc_%gbin: fetch failed", "guc_%gbin: unexpected version", "Unsupported GuC v",
                 "GuC init failed", "GuC initialization failed", "Failed to initialize uC",
                 "load failed: status = 0x", "firmware signature verification failed"),
     .message = "The driver could not load the card's GuC firmware, and the card cannot compute "
                "without it. The file is missing, too old or refused.",
     .fix = "Update linux-firmware on the host, rebuild the initramfs, and reboot. A new card may "
            "need a newer kernel too.",
     .source = GITHUB "intel/ipex-llm/issues/12122"},
    {"gpu-firmware", SEVERITY_ERROR, CERTAIN,
     DEVICE_CLUE("Runtime Survivability mode enabled", "In Survivability Mode",
                 "Firmware flash required!", "Firmware flash required, Please refer",
                 "PCODE initialization timedout"),
     .message = "The firmware on the card itself did not start.",
     .fix = "Turn the machine off and on. If the message remains, flash the card's firmware with "
            "fwupd or igsc.",
     .source = LINUX "drivers/gpu/drm/xe/xe_survivability_mode.c"},
    {"old-guc-firmware", SEVERITY_WARNING, CERTAIN,
     DEVICE_CLUE("GuC firmware (%g) is recommended", "guc_%gbin (%g) is recommended"),
     .message = "The GuC firmware is older than the driver asks for. Older versions are reported "
                "to fault more often.",
     .fix = "Update linux-firmware on the host, rebuild the initramfs, and reboot.",
     .source = LINUX "drivers/gpu/drm/xe/xe_uc_fw.c"},
    {"no-kernel-driver", SEVERITY_ERROR, LIKELY,
     DEVICE_CLUE("probe with driver xe failed", "xe: probe of %s failed",
                 "is not officially supported %s by xe driver"),
     .message = "The xe driver did not take the card.",
     .fix = "The driver's lines just before this one say why. Battlemage needs a recent kernel and "
            "linux-firmware, and Resizable BAR.",
     .source = GITHUB "thesofproject/linux/pull/5196"},

    /* ---- Permissions and containers ---- */
    {"render-node-denied", SEVERITY_ERROR, CERTAIN,
     CLUE("/dev/dri/%sermission denied", "/dev/dri/%s Operation not permitted",
          "Permission denied: '/dev/dri", "open failed: fd: -1, errno: Permission denied",
          "RESULT_ERROR_INSUFFICIENT_PERMISSIONS"),
     .message = "The user has no permission to open the card's render node.", .fix = JOIN_RENDER,
     .source = GITHUB "intel/llm-scaler/issues/370"},
    {"no-dev-dri", SEVERITY_ERROR, CERTAIN,
     CLUE("adding custom device %s/dev/dri", "/dev/dri': No such file", "/dev/dri: No such file",
          "/dev/dri: no such file", "/dev/dri/renderD%d: No such file"),
     .message = "There is no /dev/dri: the host has no driver for the card, or the container was "
                "not given its render node.",
     .fix = "Run `ferry doctor` on the host. Start the container with --device /dev/dri.",
     .source = GITHUB "eleiton/ollama-intel-arc/issues/16"},
    {"xpu-libraries", SEVERITY_ERROR, LIKELY,
     CLUE("not found (required by %slibze_", "libze_loader.so.1: cannot open shared object",
          "libze_intel_gpu.so.1: cannot open shared object",
          "libsycl.so%g: cannot open shared object", "libsycl.so%g: undefined symbol",
          "libur_loader.so%g: version `"),
     .message = "Level Zero or the SYCL runtime does not load, so PyTorch can use no Intel card. A "
                "library is missing, or one of another version comes first.",
     .fix = "Install Intel's GPU driver where the job runs. Check LD_LIBRARY_PATH for an old "
            "libstdc++ from conda, or for a second oneAPI.",
     .source = PYTORCH "issues/147226"},
    {"no-xpu-device", SEVERITY_ERROR, LIKELY,
     CLUE("No XPU devices are available", "No device of requested type",
          "can not find preferred GPU platform", "RESULT_ERROR_UNINITIALIZED",
          "Level Zero Initialization Error", "zeInit error", "zeInit failed",
          "PI_ERROR_DEVICE_NOT_FOUND", "No XPU devices found"),
     .message = "The process sees no Intel card. In order of likelihood: the user may not open "
                "the render node, a container lacks /dev/dri, the driver is missing or too old, "
                "the BAR is small, or ZE_AFFINITY_MASK hides the cards.",
     .check = "`ferry doctor`, run as the same user in the same container, tells which. If the "
              "card shows under sudo, it is the permission.",
     .fix = JOIN_RENDER, .source = INTEL_RUNTIME "701"},
    {"no-xpu-device", SEVERITY_ERROR, POSSIBLE, &no_xpu, &exception, .message = NO_XPU,
     .check = "`ferry doctor`, run as the same user in the same container, tells which. If the job "
              "needs no Intel card, the other line is its failure.",
     .fix = JOIN_RENDER, .source = GITHUB "vllm-project/vllm/issues/48625"},
    {"no-xpu-device", SEVERITY_WARNING, LIKELY, &no_xpu, .message = NO_XPU,
     .check = "`ferry doctor`, run as the same user in the same container, tells which.",
     .fix = JOIN_RENDER, .source = PYTORCH "issues/148477"},
    {"no-cuda-device", SEVERITY_ERROR, LIKELY,
     CLUE("No CUDA GPUs are available", "no CUDA-capable device is detected",
          "Found no NVIDIA driver", "Failed to find CUDA library libcuda",
          "libcuda.so.1: cannot open shared object", "CUDA driver version is insufficient",
          "Driver/library version mismatch", "nvmlInit%s failed:", "Failed to initialize NVML",
          "could not select device driver", "no CUDA driver: libcuda", "no CUDA driver that starts",
          "the CUDA driver lacks"),
     .message = "The process cannot use an NVIDIA card: the driver is missing or does not fit, or "
                "the container was given no card.",
     .check = "If nvidia-smi works on the host and not where the job runs, it is the container.",
     .fix = "Start the container with --gpus all, and check CUDA_VISIBLE_DEVICES. Reboot after an "
            "update of the driver.",
     .source = NCCL "blob/master/src/misc/nvmlwrap.cc"},
    {"no-such-card", SEVERITY_ERROR, LIKELY,
     CLUE("invalid device ordinal", "The device index is out of range",
          "device is out of range, device is"),
     .message = "A rank asked for a card that it does not see: there are more ranks than cards, or "
                "a mask or the container hides some.",
     .fix = "Choose the card by LOCAL_RANK, and check CUDA_VISIBLE_DEVICES and ZE_AFFINITY_MASK.",
     .source = GITHUB "NVIDIA/TensorRT-LLM/issues/1667"},
    {"small-dev-shm", SEVERITY_ERROR, LIKELY,
     CLUE("failed to extend /dev/shm", "while creating shared memory segment",
          "posix_fallocate failed : No space left", "insufficient shared memory (shm)",
          "out of shared memory", "unable to write to file </torch_",
          "unable to allocate shared memory(shm)"),
     .message = "/dev/shm is too small or full. Docker gives a container only 64 MiB of this "
                "shared memory.",
     .check = "Run `df -h /dev/shm` where the job runs.",
     .fix = "Start the container with --shm-size=8g or --ipc=host. Collectives under `ferry run` "
            "need no /dev/shm, though a DataLoader's workers still do.",
     .source = NCCL "issues/525"},
    {"locked-memory", SEVERITY_ERROR, LIKELY,
     CLUE("Call to ibv_reg_mr%s failed", "Call to ibv_create_cq failed",
          "failed to register mr, ret", "Call to ibv_create_qp failed",
          "which `ulimit -l` may limit"),
     .message = "The network card could not register memory, which the limit on locked memory "
                "usually prevents.",
     .fix = "Set `ulimit -l unlimited`, or start the container with --ulimit memlock=-1.",
     .source = NCCL "blob/master/src/misc/ibvwrap.cc"},
    {"open-files", SEVERITY_ERROR, CERTAIN, CLUE("Too many open files", "too many open files"),
     .message = "The process reached its limit of open files. Sockets and IPC handles count too.",
     .fix = "Raise `ulimit -n`, or start the container with --ulimit nofile=65536.",
     .source = "src/net/connect.c"},

    /* ---- A full card, or the mirror in host RAM ---- */
    {"host-ram-mirror", SEVERITY_ERROR, CERTAIN, &xe_export,
     .message = "Host RAM ran out while xe exported a card's memory. " THE_MIRROR,
     .fix = CURE_THE_MIRROR, .source = INTEL_RUNTIME "953"},
    {"allocation-too-large", SEVERITY_ERROR, CERTAIN,
     CLUE("allocate memory block with size larger than 4GB", "RESULT_ERROR_UNSUPPORTED_SIZE"),
     .message = "One tensor is larger than the driver allows in one allocation, which is 4 GiB on "
                "some Arc cards, however much memory is free.",
     .fix = "Use a smaller batch or context, or split the tensor.",
     .source = GITHUB "intel/intel-extension-for-pytorch/issues/325"},
    {"card-full", SEVERITY_ERROR, LIKELY, &allocator_full,
     .message = "The card is full: it ran out of memory for an allocation.",
     .check = "The line usually says how much was free. If that is far more than was asked for, "
              "and several Intel cards are visible, let `ferry doctor` measure the mirror in host "
              "RAM.",
     .fix = USE_LESS_MEMORY, .source = XPU_OPS "1170"},
    {"card-full", SEVERITY_ERROR, LIKELY, &out_of_resources, &one_card,
     .unless = {&xe_export, &no_cure, &gpu_fault},
     .message = "The runtime ran out of resources in a job on one card, so the model is probably "
                "too large and the card full.",
     .check = FULL_OR_MIRROR, .fix = USE_LESS_MEMORY,
     .source = GITHUB "intel/ipex-llm/issues/12872"},
    {"card-full", SEVERITY_ERROR, LIKELY, &out_of_resources, &cure_on,
     .unless = {&xe_export, &no_cure, &gpu_fault},
     .message = "The runtime ran out of resources although `ferry run` had set the keys against "
                "the mirror in host RAM, so the card is probably full.",
     .check = FULL_OR_MIRROR, .fix = USE_LESS_MEMORY, .source = XPU_OPS "1170"},
    {"host-ram-mirror", SEVERITY_ERROR, POSSIBLE, &out_of_resources, &cure_on, .unless = {&no_cure},
     .message = "The driver may ignore the keys that `ferry run` set. " THE_MIRROR,
     .check = "`ferry doctor` measures the mirror with and without the keys.",
     .fix = "Use `ferry run --isolate`.", .source = INTEL_RUNTIME "986"},
    {"host-ram-mirror", SEVERITY_ERROR, LIKELY, &out_of_resources,
     .unless = {&one_card, &allocator_full, &gpu_fault, &gpu_hang},
     .message =
         "The runtime ran out of resources, which often means host RAM and not VRAM. " THE_MIRROR,
     .check = MIRROR_OR_FULL, .fix = CURE_THE_MIRROR, .source = INTEL_RUNTIME "952"},
    {"host-ram-mirror", SEVERITY_ERROR, POSSIBLE, &out_of_resources, &one_card,
     .unless = {&sees_one_card, &allocator_full, &gpu_fault, &gpu_hang},
     .message = "The job uses one card, but may see more. " THE_MIRROR, .check = MIRROR_OR_FULL,
     .fix = CURE_THE_MIRROR, .source = GITHUB "ggml-org/llama.cpp/issues/22116"},
    {"host-ram-mirror", SEVERITY_ERROR, POSSIBLE, &out_of_host_memory, .unless = {&sees_one_card},
     .message = "The runtime ran out of host RAM. " THE_MIRROR, .check = MIRROR_OR_FULL,
     .fix = CURE_THE_MIRROR, .source = INTEL_RUNTIME "953"},
    {"host-ram-mirror", SEVERITY_WARNING, POSSIBLE, &xe_populate,
     .message = "Host RAM ran out while xe took pages for a buffer, though the trace shows no "
                "export. " THE_MIRROR,
     .fix = CURE_THE_MIRROR, .source = INTEL_RUNTIME "953"},
    {"host-ram-mirror", SEVERITY_WARNING, POSSIBLE, &no_cure,
     .message = "The job ran with nothing against the mirror. " THE_MIRROR, .fix = CURE_THE_MIRROR,
     .source = "cli/run/keys.c"},
    {"host-ram-full", SEVERITY_ERROR, CERTAIN,
     CLUE("invoked oom-killer", "ut of memory: Killed process", "OOMKilled", "oom-kill event",
          "oom_kill event", "DefaultCPUAllocator: can't allocate memory",
          "node running low on memory", "!OOMKilled\": false", "!OOMKilled=false"),
     .unless = {&xe_export},
     .message = "The host, or the container, ran out of memory: host RAM is full.",
     .check = "If the processes' RSS adds up to far less than the RAM, and they see several Intel "
              "cards, it is the driver's mirror of their memory.",
     .fix = "Raise the container's limit, or load less in each rank. `ferry run` stops the mirror "
            "with EnableDeferBacking=0.",
     .source = LINUX "mm/oom_kill.c"},
    {"peer-copy-race", SEVERITY_WARNING, LIKELY,
     CLUE("ferry: set %s ForceZeDeviceCanAccessPerReturnValue=0",
          "your %sForceZeDeviceCanAccessPerReturnValue=0 makes"),
     .message = PEER_KEY_RACES, .fix = UNSET_THE_PEER_KEY, .source = "cli/run/keys.c"},

    /* ---- XCCL and oneCCL ---- */
    {"expandable-segments", SEVERITY_ERROR, LIKELY, &device_lost, &expandable,
     .message = "A card was lost with expandable segments on. XCCL's collectives are known to "
                "fail so on such memory.",
     .fix = "Run the job under `ferry run`, which never shares a tensor's memory. If the failure "
            "remains, remove expandable_segments from both PYTORCH_ALLOC_CONF and "
            "PYTORCH_CUDA_ALLOC_CONF.",
     .source = XPU_OPS "4427"},
    {"expandable-segments", SEVERITY_ERROR, LIKELY, &copy_on_stack, &expandable,
     .message = "A stack shows a copy from the card, as in .item(), with expandable segments on. "
                "FSDP2 is known to hang there.",
     .fix = IF_THE_HANG_REMAINS, .source = XPU_OPS "4427"},
    {"expandable-segments", SEVERITY_WARNING, POSSIBLE, &copy_on_stack,
     .message = "A stack shows a copy from the card, as in .item(). If the job hangs there, "
                "suspect expandable segments, or a stuck collective ahead of the copy.",
     .fix = IF_THE_HANG_REMAINS, .source = XPU_OPS "4238"},
    {"xccl-all-reduce-hang", SEVERITY_ERROR, LIKELY, &device_lost,
     CLUE("oneccl 2022.", "oneCCL 2022.", "oneccl==2022.", "oneccl-2022.", "/ccl/2022.",
          "Gold-2022."),
     .unless = {&on_ferry, &expandable},
     .message = "A card was lost under oneCCL 2022, whose default all-reduce is known to hang B60 "
                "cards in versions 2022.0 to 2022.1.1.",
     .check = "This cause strikes at the first large all-reduce, in every run.",
     .fix = AVOID_THE_ALL_REDUCE, .source = ONECCL "issues/215"},
    {"p2p-refused", SEVERITY_ERROR, LIKELY, &p2p_refused, &out_of_device_memory,
     .message = "The kernel refused peer-to-peer DMA between two cards, which the runtime reports "
                "as a lack of device memory.",
     .fix = AVOID_P2P " Never force the kernel to allow it: copies may then be wrong.",
     .source = INTEL_RUNTIME "935"},
    {"p2p-refused", SEVERITY_WARNING, CERTAIN, &p2p_refused,
     .message = "The kernel refused peer-to-peer DMA between two devices. That matters only to "
                "XCCL and to direct copies between cards.",
     .fix = AVOID_P2P " Never force the kernel to allow it: copies may then be wrong.",
     .source = INTEL_RUNTIME "935"},
    {"xccl-container", SEVERITY_ERROR, CERTAIN,
     CLUE("opendir failed: could not open device directory", "pidfd_getfd failed",
          "pidfd_open failed", "device names are empty"),
     .message = "XCCL passes IPC handles with pidfd_getfd or through /dev/dri/by-path, and the "
                "container does not allow that.",
     .fix = OPEN_THE_CONTAINER, .source = ONECCL "issues/213"},
    {"xccl-ipc", SEVERITY_ERROR, LIKELY,
     CLUE("error at zeMemOpenIpcHandle", "error at zeMemGetIpcHandle",
          "error at zeMemCloseIpcHandle", "error at zeEventPoolOpenIpcHandle",
          "error at zeEventPoolGetIpcHandle", "error at zeMemGetAddressRange",
          "zeMemOpenIpcHandle failed", "unable to open ipc_handle", "device_fd is invalid value",
          "pidfd_fd is invalid value", "remote_pid is invalid value",
          "mem_handle_to_fd: invalid fd", "convertation failed: invalid mem_handle",
          "invalid device index conversion", "unable to get global id for",
          "ipc_exchange_mode is not supported", "ze_handle_exchange_entry.cpp:%d %s EXCEPTION",
          "ze_fd_manager.cpp:%d %s EXCEPTION", "ze_handle_manager.cpp:%d %s EXCEPTION"),
     .message = "oneCCL could not share a card's memory with another rank through an IPC handle. "
                "Known causes are a mask that hides the other card, a container, expandable "
                "segments, and a kernel or driver without peer-to-peer access.",
     .check = "`ferry doctor`, run where the job runs, lists those that apply.",
     .fix = "Run the job under `ferry run`, which uses no IPC handles. For XCCL, let every rank "
            "see all cards, and try CCL_ZE_IPC_EXCHANGE=pidfd or sockets.",
     .source = GITHUB "intel/llm-scaler/issues/486"},
    {"xccl-container", SEVERITY_WARNING, LIKELY, CLUE("pidfd is not supported"),
     .message = "XCCL cannot use pidfd_getfd here. It falls back on /dev/dri/by-path, and hangs "
                "there if each rank sees one card.",
     .fix = OPEN_THE_CONTAINER, .source = ONECCL "issues/217"},
    {"xccl-no-provider", SEVERITY_ERROR, LIKELY,
     CLUE("fi_getinfo error", "can't find suitable provider", "can't create providers for name",
          "OFI fi_getinfo() failed", "OFI addrinfo() failed", "can't init provider",
          "can not find network providers", "atl_ofi_open_nw_provs failed",
          "shm provider is requested"),
     .message = "oneCCL's libfabric found no provider that it can use.",
     .check = "`fi_info -l`, run where the job runs, lists the providers.",
     .fix = "Run the job under `ferry run`, which needs no provider on one host. For XCCL, source "
            "oneAPI's setvars.sh or set FI_PROVIDER_PATH, and unset FI_PROVIDER or set it to tcp.",
     .source = GITHUB "intel/ipex-llm/issues/11877"},
    {"xccl-libraries", SEVERITY_ERROR, LIKELY,
     CLUE("could not initialize any transport library", "dlsym is failed on",
          "libccl.so%g: cannot open", "libccl.so%g: undefined symbol", "Cannot load xpu CCL",
          "No module named 'oneccl_bindings", "libfabric.so%g: version `FABRIC",
          "libmpi.so.12: cannot open shared object", "undefined symbol: _ZN3ccl",
          "incorrect comm kernels path", "failed to load file containing oneCCL SPIR-V kernels"),
     .message = "oneCCL, or a library or file that it needs, is missing or of another version.",
     .fix = "Use the oneCCL that came with torch, and do not mix pip's oneAPI packages with those "
            "of setvars.sh. If torch itself imports, `ferry run` does without oneCCL.",
     .source = ONECCL "blob/master/src/common/api_wrapper/api_wrapper.cpp"},
    {"xccl-worker-affinity", SEVERITY_ERROR, LIKELY,
     CLUE("failed to start worker #", "error while creating worker thread",
          "pthread_setaffinity_np failed, err"),
     .message = "oneCCL could not start its worker thread, usually as it pins the thread to a core "
                "that the container or the scheduler does not allow.",
     .fix = "Run the job under `ferry run`. For XCCL, set CCL_WORKER_AFFINITY to cores that "
            "`taskset -cp $$` lists.",
     .source = GITHUB "intel/torch-ccl/issues/54"},
    {"xccl-start-up", SEVERITY_ERROR, LIKELY,
     CLUE("KVS get error", "kvs_get error", "pmrt_kvs_get: ret", "pmrt_kvs_put: ret",
          "can not get host IP", "to get host IP", "connection time (%d) >= limit",
          "init main server address error", "failed to initialize ATL", "init transport failed",
          "Fatal error in PMPI_Init", "Fatal error in internal_Init", "Fatal error in MPI_Init",
          "internal kvs should be used with", "pmi init failed"),
     .message = "oneCCL's start-up failed: it could not set up its transport (ATL), or the ranks "
                "did not meet in its key-value store (KVS).",
     .check = "A finding above this one, or an earlier error in one rank, is the deeper cause.",
     .fix = "Run the job under `ferry run`. For XCCL, set CCL_ATL_TRANSPORT=ofi unless mpirun "
            "starts the ranks, and name an interface that all hosts share in CCL_KVS_IFACE.",
     .source = ONECCL "blob/master/src/atl/ofi/atl_ofi_comm.cpp"},
    {"xccl-hang", SEVERITY_WARNING, POSSIBLE,
     CLUE("ccl_executor::wait", "ze_base_entry::is_event_completed"),
     .message = "A stack shows a rank waiting inside oneCCL. If the job hangs there, another rank "
                "is late, or a stale IPC handle has made a card fault.",
     .check = "After a fault, dmesg shows an engine reset. A late rank's stack is outside oneCCL.",
     .fix = "Run the job under `ferry run`. For XCCL, set CCL_ZE_CACHE_OPEN_IPC_HANDLES=0.",
     .source = ONECCL "issues/212"},
    {"halo-exchange", SEVERITY_WARNING, POSSIBLE, CLUE("batch_isend_irecv"), &xccl,
     .unless = {&on_ferry},
     .message = "The job uses batch_isend_irecv with XCCL, which is known to deliver zeros or "
                "garbage with no error, and to hang when receives come first.",
     .fix = "Run the job under `ferry run`. With XCCL, use separate isend and irecv calls.",
     .source = XPU_OPS "3022"},

    /* ---- Faults and resets ---- */
    {"gpu-fault", SEVERITY_ERROR, CERTAIN, &gpu_fault,
     .message = "The card faulted or was reset, and the process that used it cannot go on.",
     .fix = "Restart the job under `ferry run`, which avoids two causes: XCCL's cached IPC "
            "handles (as does CCL_ZE_CACHE_OPEN_IPC_HANDLES=0) and recoverable page faults. For "
            "the others, update linux-firmware and keep checkpoints.",
     .source = INTEL_RUNTIME "948"},
    {"gpu-fault", SEVERITY_ERROR, LIKELY,
     CLUE("Segmentation fault from GPU at", "FATAL: Unexpected page fault from GPU"),
     .message = "A kernel on the card touched memory that is not mapped, which is a page fault.",
     .check = "If the job fails on one card too, the fault is the kernel's own.",
     .fix = "Run the job under `ferry run`, or set CCL_ZE_CACHE_OPEN_IPC_HANDLES=0, as XCCL's "
            "cached IPC handles are one cause.",
     .source = ONECCL "issues/212"},
    {"gpu-hang", SEVERITY_ERROR, CERTAIN, &gpu_hang, .unless = {&gpu_fault},
     .message = "A job on the card hung and timed out, or the GuC firmware stopped answering, so "
                "the driver reset the GPU.",
     .check =
         "\"not started\" in the driver's lines points at the firmware's scheduler. A job that "
         "did start ran too long, or waited for another card.",
     .fix = "Update the kernel and linux-firmware, and restart the job. If it hangs in a "
            "collective, run it under `ferry run`.",
     .source = INTEL_RUNTIME "999"},
    {"gpu-wedged", SEVERITY_ERROR, CERTAIN,
     DEVICE_CLUE("Xe has declared device %s as wedged", "declaring it wedged",
                 "device wedged, needs", ": reset failed (-", "Failed to reset chip"),
     .message = "A reset of the card failed, and the driver has given the card up as wedged.",
     .fix = "Rebind the driver or reboot, and update linux-firmware.",
     .source = INTEL_RUNTIME "962"},
    {"gpu-coredump", SEVERITY_WARNING, CERTAIN, DEVICE_CLUE("Xe device coredump has been created"),
     .message = "xe wrote a dump of the card's state after a fault or a hang.",
     .fix = "Copy /sys/class/drm/card*/device/devcoredump/data, as root, before the kernel "
            "deletes it, and attach it to a report for Intel.",
     .source = XPU_OPS "5164"},
    {"device-lost", SEVERITY_ERROR, CERTAIN, &device_lost, .unless = {&expandable},
     .message = "A card was lost. Known causes are XCCL with expandable segments, XCCL's cached "
                "IPC handles, faulty peer-to-peer DMA, and resets of the card.",
     .check = "dmesg shows whether the card faulted or hung. If a job on one card fails too, no "
              "collective is the cause.",
     .fix = "Run the job under `ferry run`, whose collectives avoid the first three. If the "
            "failure remains, remove expandable_segments from PYTORCH_ALLOC_CONF and "
            "PYTORCH_CUDA_ALLOC_CONF, and give this command the output of dmesg.",
     .source = INTEL_RUNTIME "944"},
    {"xccl-all-reduce-hang", SEVERITY_ERROR, POSSIBLE, &device_lost, &xccl,
     .unless = {&on_ferry, &expandable},
     .message = "The default all-reduce of oneCCL 2022.0 to 2022.1.1 is known to hang B60 cards.",
     .check = "`ferry doctor` shows oneCCL's version.", .fix = AVOID_THE_ALL_REDUCE,
     .source = ONECCL "issues/215"},
    {"card-full", SEVERITY_ERROR, POSSIBLE, &out_of_resources, .unless = {&xe_export},
     .message = "The runtime gives this error too when the model is too large and the card full, "
                "and after a reset of the card.",
     .check = FULL_OR_MIRROR, .fix = USE_LESS_MEMORY, .source = INTEL_RUNTIME "939"},
    {"card-full", SEVERITY_ERROR, LIKELY, &out_of_device_memory, .unless = {&p2p_refused},
     .message = "The runtime ran out of device memory, so the card is probably full.",
     .check = FULL_OR_MIRROR, .fix = USE_LESS_MEMORY,
     .source = GITHUB "ggml-org/llama.cpp/blob/master/docs/backend/SYCL.md"},
    {"card-full", SEVERITY_ERROR, POSSIBLE, &out_of_host_memory, .unless = {&xe_export},
     .message =
         "The runtime speaks of host memory too when the model is too large and the card full.",
     .check = FULL_OR_MIRROR, .fix = USE_LESS_MEMORY,
     .source = GITHUB "ggml-org/llama.cpp/issues/25812"},
    {"p2p-refused", SEVERITY_ERROR, POSSIBLE, &out_of_device_memory,
     .unless = {&allocator_full, &one_card},
     .message = "The runtime gives the same error for a copy between cards when the kernel "
                "refuses peer-to-peer DMA.",
     .check = "The card then has room, and dmesg has a line about peer-to-peer DMA.",
     .fix = AVOID_P2P, .source = INTEL_RUNTIME "935"},
    {"allocation-too-large", SEVERITY_ERROR, POSSIBLE, &out_of_device_memory,
     .unless = {&allocator_full, &p2p_refused},
     .message =
         "The driver may refuse one very large allocation although the card has room for it.",
     .check = "The same amount then fits in several smaller pieces.",
     .fix = "Split the tensor or buffer, and update the driver.", .source = INTEL_RUNTIME "984"},
    {"multi-card-context", SEVERITY_ERROR, POSSIBLE,
     CLUE("UR_RESULT_ERROR_UNKNOWN", "_ZN4sycl3_V17contextC2"),
     .message = "If this came at start-up: Intel's drivers from 25.44 until 26.27 may fail to "
                "make a context when a process sees several cards.",
     .check = "That failure goes away under ZE_AFFINITY_MASK=0.",
     .fix = "Install driver 26.27 or later, or use `ferry run --isolate`.",
     .source = INTEL_RUNTIME "921"},

    /* ---- NCCL ---- */
    {"nccl-no-p2p", SEVERITY_ERROR, CERTAIN,
     CLUE("peer access is not support", "Cuda failure 217", "cudaErrorPeerAccessUnsupported",
          "CUDA_ERROR_PEER_ACCESS_UNSUPPORTED", "Can't enable access between nodes",
          "failed to peer with device", "peer mapping resources exhausted",
          "series doesn't support faster communication"),
     .message = "The cards have no peer-to-peer (P2P) access to each other, as is usual for "
                "GeForce cards, but a library tried to use it.",
     .fix = NCCL_WITHOUT_P2P, .source = GITHUB "OpenRLHF/OpenRLHF/issues/1064"},
    {"nccl-no-p2p", SEVERITY_ERROR, LIKELY,
     CLUE("failed to open CUDA IPC handle", "cudaIpcGetMemHandle failed",
          "failed to get CUDA IPC handle", "p2p.cc:%d NCCL WARN Cuda failure",
          "p2p.cc:%d (%s) NCCL WARN Cuda failure", "custom_all_reduce.cuh:%d '"),
     .unless = {&allocator_full},
     .message = "A rank could not map another card's memory for peer-to-peer (P2P) access through "
                "an IPC handle. Virtual machines and separate containers often prevent that.",
     .fix = NCCL_WITHOUT_P2P, .source = NCCL "blob/master/src/transport/p2p.cc"},
    {"nccl-host-memory", SEVERITY_ERROR, LIKELY,
     CLUE("shm.cc:%d NCCL WARN Cuda failure", "shmutils.cc:%d NCCL WARN Cuda failure",
          "shm.cc:%d (%s) NCCL WARN Cuda failure", "shmutils.cc:%d (%s) NCCL WARN Cuda failure",
          "while attaching to shared memory segment", "Failed to CUDA host alloc"),
     .unless = {&allocator_full},
     .message = "NCCL could not set up the shared memory that it uses where cards have no "
                "peer-to-peer (P2P) access.",
     .fix = "Run the job under `ferry run`. For NCCL, upgrade it or try NCCL_CUMEM_HOST_ENABLE=0, "
            "and give all ranks the same /dev/shm.",
     .source = NCCL "blob/master/src/transport/shm.cc"},
    {"nccl-topology", SEVERITY_ERROR, LIKELY,
     CLUE("WARN Could not find real path of /sys", "WARN Could not find NET with id"),
     .message = "NCCL could not read the PCI topology, as /sys is incomplete under WSL and in some "
                "containers and virtual machines.",
     .fix = "Upgrade NCCL, give the container the host's /sys, or run the job under `ferry run`.",
     .source = NCCL "issues/442"},
    {"nccl-same-card", SEVERITY_ERROR, CERTAIN,
     CLUE("Duplicate GPU detected", "Multiple Ranks are using the same GPU",
          "multiple ranks using the same NVML device"),
     .message = "Two ranks use the same card, which NCCL refuses.",
     .fix = "Call torch.cuda.set_device(LOCAL_RANK) before the first collective, and start no "
            "more ranks than there are cards. Under `ferry run`, ranks may share a card.",
     .source = NCCL "blob/master/src/init.cc"},
    {"iommu-fault", SEVERITY_WARNING, POSSIBLE,
     DEVICE_CLUE("Event logged [IO_PAGE_FAULT", "DMAR: [DMA Write", "DMAR: [DMA Read"),
     .message = "The IOMMU blocked a device's DMA. If the device is a card, peer-to-peer (P2P) "
                "copies hang or give wrong data.",
     .check = "`ferry doctor` lists the cards' addresses.",
     .fix = "Run the job under `ferry run`, which needs no peer-to-peer access. Otherwise boot "
            "with iommu=pt, and turn ACS off.",
     .source = INTEL_RUNTIME "942"},
    {"cuda-fault", SEVERITY_ERROR, LIKELY,
     CLUE("an illegal memory access was encountered", "unspecified launch failure", "NVRM: Xid (",
          "uncorrectable ECC error", "device-side assert triggered"),
     .message = "A kernel or the NVIDIA card itself faulted. A collective often only reports a "
                "fault of earlier work.",
     .check = "Run with CUDA_LAUNCH_BLOCKING=1 to see which call it is. If it is NCCL's, and "
              "NCCL_P2P_DISABLE=1 cures it, peer-to-peer access is broken.",
     .fix = "Mend the call that faults. If it is NCCL's, upgrade NCCL or use `ferry run`.",
     .source = NCCL "issues/2418"},

    /* ---- The network ---- */
    {"network-link", SEVERITY_ERROR, LIKELY, &network_broken,
     .message = "The network link to another host is broken: packets went unanswered. A slow rank "
                "does not cause this, as its host would still answer.",
     .check = "A failure at the first collective points at the set-up, such as NCCL_IB_GID_INDEX. "
              "A later one points at a cable, a switch, or a host that went down.",
     .fix = "See whether the other host is up, and test the link with ping or ib_write_bw.",
     .source = PYTORCH "issues/81628"},
    {"network-link", SEVERITY_ERROR, POSSIBLE,
     CLUE("Link is Down", ": Link down", "NETDEV WATCHDOG"), &timeout,
     .message = "A collective timed out, and a network link went down.",
     .check = "Compare the times of the two lines, as links also go down while a host boots.",
     .fix = "Check that interface's cable and switch.", .source = LINUX "drivers/net/phy/phy.c"},
    {"nccl-unreachable", SEVERITY_ERROR, LIKELY,
     CLUE("Connect to %s failed :", "Connect: connect to", "Connect: Connect to",
          "exceeded error retry count", "Connect: exceeded retries", "Connect: exceeded timeouts",
          "Call to connect timeout", "Call to connect failed", "no socket interface found",
          "No usable listening interface", "Socket creation failed : Address family",
          "Gloo connectFullMesh failed"),
     .message = "A rank could not connect to another over the network: the library chose the "
                "wrong interface, a firewall is in the way, or the other rank has ended.",
     .check = "See whether the other hosts can reach the address in the line.",
     .fix = "Name an interface that all hosts share in NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME, "
            "and open the firewall between the hosts.",
     .source = GITHUB "NVIDIA/nccl-tests/issues/162"},
    {"port-in-use", SEVERITY_ERROR, CERTAIN,
     CLUE("failed to listen on any local network address", "RuntimeError: Address already in use"),
     .message = "PyTorch's store could not listen, as its port is already in use.",
     .fix = "End the earlier job, or choose another port with --master-port or MASTER_PORT.",
     .source = PYTORCH "blob/main/torch/csrc/distributed/c10d/socket.cpp"},

    /* ---- Ferry's own messages ---- */
    {"no-back-end", SEVERITY_ERROR, CERTAIN,
     CLUE("package doesn't have XCCL built in", "package doesn't have NCCL built in",
          "backend type FERRY", "backend type ferry",
          "No backend type associated with device type xpu", "cannot register with PyTorch"),
     .message = "PyTorch does not have the back end that the script asked for.",
     .fix = "Install Ferry in the job's Python, leave TORCH_DEVICE_BACKEND_AUTOLOAD unset, and "
            "put `ferry run` in front of the command.",
     .source = "python/ferryccl/__init__.py"},
    {"ferry-cannot-build", SEVERITY_ERROR, CERTAIN,
     CLUE("cannot run the C++ compiler", "compiling failed: %s-std=c++20", "has no C++ headers",
          "name a writable folder in FERRY_CACHE_DIR"),
     .message = "Ferry could not compile its PyTorch shim.",
     .fix = "Name a C++20 compiler in CXX and a writable folder in FERRY_CACHE_DIR, then run "
            "`python -m ferryccl build`.",
     .source = "python/ferryccl/_build.py"},
    {"ferry-versions", SEVERITY_ERROR, CERTAIN,
     CLUE("another version of Ferry", "do all ranks run the same version of Ferry",
          "does not fit Ferry's patch of %s (", "torch is %s, and Ferry needs",
          "the program needs a newer library"),
     .message = "The versions do not fit: those of Ferry on two ranks, or those of Ferry and of "
                "the program that uses it.",
     .fix = "Install the same build of Ferry for every rank, with a torch that it supports.",
     .source = "src/bootstrap/root.c"},
    {"ferry-mixed-with-nccl", SEVERITY_ERROR, CERTAIN,
     CLUE("uses NVIDIA's NCCL, but Ferry made", "uses Ferry, but NVIDIA's NCCL made"),
     .message = "Some ranks use Ferry's libnccl.so.2 and others NVIDIA's, and the two cannot talk "
                "to each other.",
     .fix = "Start every rank, on every host, under `ferry run`.",
     .source = "src/bootstrap/unique_id.c"},
    {"ferry-not-used", SEVERITY_WARNING, CERTAIN,
     CLUE("ferry: not used:", "direct calls to NCCL will not reach Ferry",
          "direct calls to NCCL in process %s do not reach Ferry", "cannot use Ferry, as it is not",
          "the libferry of another installation"),
     .message = "The job, or a part of it, did not run on this installation of Ferry.",
     .fix = "Do as the line says. As a rule, install Ferry in the job's Python on every host, and "
            "start every process under `ferry run`.",
     .source = "python/ferryccl/_usage.py"},
    {"ferry-setting", SEVERITY_ERROR, CERTAIN,
     CLUE("FERRY_%s is \"%s\"; it must be", "FERRY_%s is \\\"%s\\\"; it must be",
          "but no such interface is up", "; all ranks must agree",
          "must be set, to the same secret", "refused rank %d's token",
          "names instructions that this processor lacks",
          "is not set; start the program with `ferry run"),
     .message = "A setting is missing or wrong, or differs between the ranks. The line names it.",
     .fix = "Give it the same valid value on every host. `ferry env` lists the settings.",
     .source = "src/base/settings.c"},
    {"ferry-setting", SEVERITY_WARNING, CERTAIN, CLUE("is no setting, and has no effect"),
     .message = "A variable's name is misspelt, so Ferry ignores it.",
     .fix = "Use the name that the line suggests. `ferry env` lists the settings.",
     .source = "src/base/misspelt.c"},
    {"ferry-cannot-isolate", SEVERITY_ERROR, CERTAIN,
     CLUE("--isolate does not work with", "--isolate refuses local rank",
          "--isolate knows the cards of", "--isolate needs torchrun's real", "defeats --isolate"),
     .message = "`ferry run --isolate` cannot give each rank one card in this job.",
     .fix = "Use `ferry run` without --isolate, which also cures the mirror.",
     .source = "cli/run/rank.c"},
    {"ferry-not-isolated", SEVERITY_WARNING, CERTAIN,
     CLUE("process %d was not isolated", "local rank %d was not isolated"),
     .message = "`ferry run --isolate` did not reach a rank, which therefore saw every card.",
     .fix = "Use `ferry run` without --isolate, or start the ranks with torchrun or `ferry run "
            "--isolate -n`.",
     .source = "cli/run/rank.c"},
    {"ferry-one-core", SEVERITY_WARNING, CERTAIN, CLUE("may use only 1 of this machine's"),
     .message = "A rank is bound to one core, where Ferry's threads take turns with the program's.",
     .fix = "Check taskset, OMP_PROC_BIND and the launcher's binding.",
     .source = "src/base/cores.c"},
    {"ferry-page-faults", SEVERITY_INFO, CERTAIN,
     CLUE("recoverable page faults are on (the import route"),
     .message = "The card had recoverable page faults on, so Ferry left out its fastest route, on "
                "which they can reset the copy engine.",
     .fix = "Put `ferry run` in front of the command, or set NEOReadDebugKeys=1 "
            "NEO_EnableRecoverablePageFaults=0.",
     .source = "docs/arc.md"},
    {"ferry-slower-path", SEVERITY_WARNING, CERTAIN,
     CLUE("Ferry's kernels failed their", "stream order failed its check",
          "xpu tensors get no kernels and no graphs", "provider failed on rank %d"),
     .message = "A check at start-up failed, so Ferry took a slower way. Results stay right, but "
                "without kernels no collective can be captured in a graph.",
     .fix = "The line says what failed. `ferry selftest` tries each way on this machine.",
     .source = "src/comm/proof.c"},
    {"ferry-no-libfabric", SEVERITY_ERROR, CERTAIN,
     CLUE("several hosts needs libfabric", "libfabric has no %sprovider", "libfabric%s lacks fi_"),
     .message = "A job on several hosts needs libfabric 1.9 or later, with a provider for the "
                "network between them. A host has none.",
     .fix = "Install it on every host, with `apt install libfabric1`, `dnf install libfabric` or "
            "`pip install impi-rt`. If FI_PROVIDER is set, try without it.",
     .source = "src/net/libfabric.c"},
    {"ferry-no-openssl", SEVERITY_ERROR, CERTAIN,
     CLUE("several hosts needs OpenSSL", "OpenSSL cannot start a TLS 1.3 session"),
     .message = "A job on several hosts needs OpenSSL 3, and this host has none that works.",
     .fix = "Install it on every host, with `apt install libssl3` or `dnf install openssl-libs`.",
     .source = "src/net/openssl.c"},
    {"ferry-unreachable", SEVERITY_ERROR, CERTAIN,
     CLUE("look for a firewall, or set", "made the unique id does not answer",
          "with no network interface to reach it by", "but no network interface is up",
          "are in use; widen"),
     .message = "A rank could not connect to one on another host, at the address in the line.",
     .fix = "Open a range of TCP ports between the hosts and give it in FERRY_PORTS, or name a "
            "network that they share in FERRY_INTERFACE. If the other rank has ended, read its "
            "output first.",
     .source = "src/net/connect.c"},
    {"ferry-unique-id", SEVERITY_ERROR, CERTAIN,
     CLUE("or the id is spent", "id is not from ferry_unique_id_create"),
     .message = "A rank's unique id is damaged or has been used, or the process that made it has "
                "ended.",
     .fix = "Make a new id for each communicator, pass on all of its bytes, and keep its maker "
            "alive until all ranks have joined.",
     .source = "src/bootstrap/unique_id.c"},
    {"ferry-port-in-use", SEVERITY_ERROR, CERTAIN, CLUE("with the same MASTER_PORT"),
     .message = "Two jobs started at once with one MASTER_PORT.",
     .fix = "Give each its own port or its own FERRY_JOB_TOKEN, or use `ferry run -n`.",
     .source = "src/bootstrap/same_job.c"},
    {"ferry-hook", SEVERITY_ERROR, CERTAIN, CLUE("callback started a collective"),
     .message = "A callback started a collective where the ranks would not agree on its order.",
     .fix = "Start it from a Python callback on a collective's future, before any wait for a "
            "later collective, or set FERRY_BLOCKING=1.",
     .source = "c10d/launches.cpp"},
    {"ferry-graph-capture", SEVERITY_ERROR, CERTAIN,
     CLUE("graph capture is not supported, as", "Ferry cannot capture",
          "cannot be captured in a graph", "two graphs of one group ran at the same time",
          "has broken the capture that this call"),
     .message = "Ferry could not capture or replay a call in a graph. The line says why.",
     .fix = "Keep collectives outside the graph, or turn graphs off.",
     .source = "src/exec/capture.c"},
    {"ferry-nccl-unsupported", SEVERITY_ERROR, CERTAIN, CLUE("ferry: nccl%s: not supported:"),
     .message = "The program used a feature of NCCL that Ferry's libnccl.so.2 does not have.",
     .fix = "Turn off the feature that makes this call, such as symmetric memory, or leave direct "
            "calls to NVIDIA's library with `ferry run --no-libnccl`.",
     .source = "nccl/refused.c"},
    {"ferry-mismatch", SEVERITY_ERROR, CERTAIN,
     CLUE("; rank%s called it with", "called all_%s; rank", "called reduce%s; rank",
          "called broadcast #%s; rank", "called gather #%s; rank", "called scatter #%s; rank",
          "called barrier #%s; rank", "bytes to rank %d, which expects", ", whose recv takes",
          "a collective was refused on rank", "bytes, but others exchange",
          "all ranks must capture a call, or none", "gives the size as %d, but rank",
          "gives the group's members as", "in a sparse all_reduce, rank"),
     .message = "The ranks made different calls. The line says which.",
     .fix = "Look for a branch, a shape or a number of batches that depends on the rank.",
     .source = "src/plan/descriptor.c"},
    {"rank-mismatch", SEVERITY_ERROR, CERTAIN,
     CLUE("Detected mismatch between collectives on ranks", "essage truncated : receiv",
          "DDP expects same model across all ranks", "op.preamble.length <= op.nbytes"),
     .message = "The ranks made different calls, or have different models.",
     .fix = "Look for a branch, a shape or a number of batches that depends on the rank. Under "
            "`ferry run`, the error names each rank's call.",
     .source = PYTORCH "blob/main/torch/csrc/distributed/c10d/ProcessGroupWrapper.cpp"},
    {"ferry-device-failed", SEVERITY_ERROR, CERTAIN,
     CLUE("timed out after %g s waiting for the device", "the device failed in",
          "cannot be used: %s failed (",
          "ferry: nccl%s: CUDA error %d:", "the device did not finish the kernels"),
     .message = "The card failed, or did not finish, a call of Ferry's. Earlier work on the card "
                "may be the cause.",
     .fix = "Give this command the output of dmesg. FERRY_ROUTE=caller makes Ferry use PyTorch's "
            "own copies.",
     .source = "src/device/device.c"},
    {"ferry-corrupted", SEVERITY_ERROR, CERTAIN,
     CLUE("data was corrupted in %s rank", "sent over the network is unreadable",
          "something has overwritten %s arena"),
     .message = "Data changed on its way. The line names the rank and the hop.",
     .fix = "For a copy, run `ferry selftest`, and try FERRY_ROUTE=bounce or another slot. For the "
            "arena, test the host's RAM. Between hosts, also check the network cards and cables.",
     .source = "src/exec/verify.c"},
    {"ferry-cut-off", SEVERITY_ERROR, CERTAIN, &ferry_cut_off,
     .message = "The connection to another host broke, or that host stopped answering. Its ranks "
                "are not merely slow.",
     .fix = "See whether the host that the line names is up, and read its ranks' output and its "
            "dmesg. Then check the network cards, cables and switches between the hosts.",
     .source = "src/net/link_watch.c"},
    {"ferry-cut-off", SEVERITY_WARNING, CERTAIN, CLUE("has heard nothing from the host of"),
     .message = "Another host stopped answering for a while. The job goes on if it answers again "
                "before the timeout.",
     .fix = "Check the network cards, cables and switches between the hosts.",
     .source = "src/net/link_watch.c"},
    {"ferry-peer-lost", SEVERITY_ERROR, CERTAIN,
     CLUE("(pid %d%s) ended during", "(pid %d%s) left during", "rank %d ended during start-up",
          "rank %d ended or gave up during", "destroyed the communicator while it was in",
          "exited while it was in", "rank %d aborted the communicator",
          "rank %d gave up before this rank came", "rank %d gave up at the end of start-up",
          "left without receiving all that rank", "exited with status %d and calls in flight",
          "!rank %d ended or gave up during start-up, or rank"),
     .message = "A rank ended or left while another waited for it.",
     .fix = "Read the output of the rank that the line names first. If it has none, it may have "
            "been killed for lack of memory: give this command the output of dmesg.",
     .source = "src/wait/wait.c"},
    {"ferry-deadlock", SEVERITY_ERROR, CERTAIN, CLUE("deadlocked in %s waiting for"),
     .message = "The ranks wait for each other, each in a call that the other has not made.",
     .fix = "Make the calls of different groups in the same order on every rank. Where two ranks "
            "both send first, use isend or batch_isend_irecv.",
     .source = "docs/failures.md"},
    {"ferry-timeout", SEVERITY_ERROR, CERTAIN,
     CLUE("timed out after %g s in %s waiting for", "of waiting, as it left", "Ferry timeout error",
          "!Ferry timeout error%s deadlocked in"),
     .unless = {&ferry_cut_off},
     .message = "A wait ran out: a rank is slow or stuck, or never makes the call.",
     .check = "The line says what the awaited rank did last, and whether it is stopped. Had the "
              "link to its host broken, the line would say that it is cut off.",
     .fix = "See where the awaited rank is, with `ferry status` and `py-spy dump --native`. If it "
            "is only slow, raise the process group's timeout, or FERRY_TIMEOUT for a C program.",
     .source = "src/wait/wait.c"},
    {"ferry-timeout", SEVERITY_WARNING, CERTAIN, CLUE("is stopped, by a signal or a debugger"),
     .message =
         "A rank is stopped, as by Ctrl-Z, SIGSTOP or a debugger, and the others wait for it.",
     .fix = "Let it go on with `kill -CONT PID`, or detach the debugger. `ferry status` shows its "
            "PID.",
     .source = "src/diag/blame.c"},
    {"ferry-timeout", SEVERITY_INFO, CERTAIN, CLUE("has spent a minute in %s waiting for"),
     .unless = {&ferry_cut_off},
     .message = "A rank waited a minute for a slow one. That is normal while one rank prepares "
                "data or saves a checkpoint, and the job goes on unless the timeout runs out.",
     .fix = "If the job hangs there, `ferry status` shows where each rank is.",
     .source = "src/wait/wait.c"},

    /* ---- A slow rank, or a broken link ---- */
    {"nccl-p2p-hang", SEVERITY_ERROR, LIKELY, &first_call_timed_out, CLUE("via P2P/"),
     .unless = {&card_gone, &network_broken}, .message = P2P_HANGS, .check = P2P_OR_SLOW,
     .fix = NCCL_WITHOUT_P2P, .source = NCCL "issues/2079"},
    {"slow-rank", SEVERITY_ERROR, LIKELY, &timeout,
     .unless = {&first_call_timed_out, &card_gone, &network_broken, &gpu_fault},
     .message = RANK_IS_LATE, .check = SLOW_OR_BROKEN, .fix = WAIT_FOR_THE_RANK,
     .source = GITHUB "huggingface/accelerate/issues/314"},
    {"slow-rank", SEVERITY_ERROR, POSSIBLE, &timeout,
     .unless = {&card_gone, &network_broken, &gpu_fault}, .message = RANK_IS_LATE,
     .check = SLOW_OR_BROKEN, .fix = WAIT_FOR_THE_RANK,
     .source = GITHUB "huggingface/accelerate/issues/314"},
    {"nccl-p2p-hang", SEVERITY_ERROR, POSSIBLE, &first_call_timed_out,
     .unless = {&card_gone, &network_broken}, .message = P2P_HANGS, .check = P2P_OR_SLOW,
     .fix = NCCL_WITHOUT_P2P, .source = GITHUB "NVIDIA/nccl-tests/issues/117"},
    {"broken-link", SEVERITY_ERROR, POSSIBLE, &timeout,
     .unless = {&first_call_timed_out, &card_gone, &network_broken, &gpu_fault},
     .message = "A broken link between cards or hosts ends in the same timeout, as does "
                "peer-to-peer (P2P) access that is unreliable, which is common with GeForce cards.",
     .check = "Every rank then reports the timeout, in the same call with the same size, and "
              "dmesg often has an error of PCIe, of a card or of the network.",
     .fix = "Give this command the output of dmesg from every host, and run `ferry selftest`. "
            "Try `ferry run`, or NCCL_P2P_DISABLE=1, to do without P2P.",
     .source = GITHUB "axolotl-ai-cloud/axolotl/issues/967"},
    {"rank-missing", SEVERITY_ERROR, LIKELY,
     CLUE("seconds waiting for clients.", "client socket has timed out after",
          "Timed out initializing process group", "RendezvousTimeoutError",
          "RendezvousConnectionError", "waitForInput: socket %s timed out after",
          "client socket has failed to connect to any", "wait timeout after %dms",
          "Error: Socket Timeout", "got error: Socket Timeout"),
     .message = "A wait in PyTorch's store ran into its timeout: a rank is slow to start, has "
                "ended, or cannot reach MASTER_ADDR over the network.",
     .check = "If `nc -z MASTER_ADDR MASTER_PORT` succeeds from every host, the link is sound, "
              "and a rank is late or missing.",
     .fix = "Start as many ranks as WORLD_SIZE says, with the same address and port, and open the "
            "firewall between the hosts. For a slow rank, raise `timeout` in init_process_group.",
     .source = PYTORCH "blob/main/torch/csrc/distributed/c10d/TCPStore.cpp"},

    {"rank-missing", SEVERITY_WARNING, POSSIBLE, CLUE("Waiting in store based barrier"),
     .message = "Ranks waited at start-up for one that is slow or missing. worker_count says how "
                "many have come.",
     .fix = "If the job hangs there, find the rank that does not print this line, and see where it "
            "is with `py-spy dump --pid PID`.",
     .source = GITHUB "s-JoL/Open-Llama/issues/47"},

    /* ---- Errors that do not name their cause ---- */
    {"host-ram-full", SEVERITY_ERROR, POSSIBLE,
     CLUE("Signal 9 (SIGKILL) received", "(exitcode: -9)", "exits with return code = -9",
          "ended by signal 9 (", "terminated with signal SIGKILL", "KILLED BY SIGNAL: 9",
          "exited on signal 9", "died with <Signals.SIGKILL"),
     .unless = {&xe_export},
     .message = "A rank was killed with SIGKILL, and the log does not say by whom. Linux does that "
                "when host RAM runs out, but so may a user, a scheduler or a launcher.",
     .check = "dmesg has a line from the oom-killer only if memory ran out. Without root, see "
              "whether `grep oom_kill /proc/vmstat` counts any such kill.",
     .fix = "If memory ran out, raise the container's limit, or load less in each rank. With "
            "several Intel cards the driver's mirror may fill it, which `ferry run` stops with "
            "EnableDeferBacking=0.",
     .source = INTEL_RUNTIME "986"},
    {"peer-closed", SEVERITY_ERROR, LIKELY, &peer_closed, &exception, .is_last_resort = true,
     .message = PEER_CLOSED, .fix = READ_THE_FIRST_ERROR, .source = NCCL "issues/1235"},
    {"peer-closed", SEVERITY_ERROR, LIKELY, &peer_closed, .is_last_resort = true,
     .message = PEER_CLOSED, .fix = READ_THE_FIRST_ERROR, .source = NCCL "issues/795"},
    {"ferry-nccl-error", SEVERITY_ERROR, CERTAIN, CLUE("ferry: nccl%s: "), .is_last_resort = true,
     .message = "A call to Ferry's libnccl.so.2 failed. The line names the call and the cause.",
     .fix = "Correct the argument that the line names. If it speaks of NVIDIA's NCCL, start every "
            "process under `ferry run`.",
     .source = "nccl/errors.c"},
    {"ferry-nccl-error", SEVERITY_ERROR, CERTAIN, CLUE("(from Ferry, in place of NCCL"),
     .is_last_resort = true,
     .message =
         "A call to Ferry's libnccl.so.2 failed, and this log lacks the line with the cause.",
     .fix = "Give this command the job's stderr, where that line starts with \"ferry: nccl\".",
     .source = "nccl/errors.c"},
    {"ferry-error", SEVERITY_ERROR, CERTAIN,
     CLUE("Error: Ferry", "Error(\"Ferry", "Error('Ferry", "ferry: a process group had failed"),
     .is_last_resort = true,
     .message = "Ferry refused a call, or could not make it. The line says why.",
     .fix = "Change the call as the line says. docs/pytorch.md lists what Ferry supports.",
     .source = "c10d/staging.cpp"},
    {"nccl-error", SEVERITY_ERROR, POSSIBLE,
     CLUE("ncclSystemError", "ncclUnhandledCudaError", "ncclInternalError",
          "unhandled system error", "unhandled cuda error", "NCCL error in:", "Test NCCL failure",
          "NCCL WARN Cuda failure"),
     .is_last_resort = true,
     .message = "NCCL failed, and the log does not say why. Without NVLink, the usual causes are "
                "a small /dev/shm, missing peer-to-peer (P2P) access, a full card, the wrong "
                "network interface, and a driver that does not fit.",
     .check = "Run again with NCCL_DEBUG=WARN, and give this command that log.",
     .fix = "Run the job under `ferry run`, which needs neither /dev/shm nor P2P. For NCCL, try "
            "--shm-size=8g for the container, and NCCL_P2P_DISABLE=1.",
     .source = GITHUB "NVIDIA/nccl-tests/issues/15"},
    {"xccl-error", SEVERITY_ERROR, POSSIBLE,
     CLUE("|CCL_ERROR|", "Error: oneCCL:", "what(): oneCCL:"), .is_last_resort = true,
     .message = "oneCCL failed, for a cause that Ferry does not know.",
     .check = "Run again with CCL_LOG_LEVEL=info, and run `ferry doctor`.",
     .fix = "Run the job under `ferry run`, which takes oneCCL's place.",
     .source = ONECCL "blob/master/src/common/log/log.hpp"},
    {"gpu-driver-error", SEVERITY_ERROR, POSSIBLE,
     CLUE("*ERROR* GT", "*ERROR* Tile", "*ERROR* gt:", "Abort was called at %d line in file"),
     .is_last_resort = true,
     .message = "Intel's GPU driver reported an error whose cause Ferry does not know.",
     .fix = "Update the kernel, linux-firmware and Intel's runtime, and run `ferry doctor`.",
     .source = GITHUB "geerlingguy/raspberry-pi-pcie-devices/issues/510"},
    {"unknown-error", SEVERITY_ERROR, POSSIBLE, &exception, .is_last_resort = true,
     .message = "The log has errors, and Ferry does not know their cause.", .fix = LOOK_FURTHER,
     .source = "docs/troubleshooting.md"},
    {"unknown-error", SEVERITY_ERROR, POSSIBLE,
     CLUE("Traceback (most recent call last)", "ERROR", "FATAL", "CRITICAL", "error: ", "[error]",
          "level=error", "level\":\"error", "Fatal error", "Fatal Python error",
          "fatal: ", "panic: ", "Kernel panic", "Segmentation fault", "segfault at", "core dumped",
          "Bus error", "terminate called", "Assertion `", "Oops: ", "] BUG: ", "Caught signal",
          "FAILED", "ferry: rank %d exited with status", "ferry: rank %d was ended by signal",
          "!ERROR_HANDLING", "!=ERROR", "!ERROR=", "!ERRORS", "!error: %d.%d", "!error: None",
          "!load adapter %s with error:", "!ERROR_CHECK", "!last error: 0"),
     .is_last_resort = true, .message = "The log has errors, and Ferry does not know their cause.",
     .fix = LOOK_FURTHER, .source = "docs/troubleshooting.md"},
    {"unknown-error", SEVERITY_INFO, POSSIBLE,
     CLUE("failed", "Failed", "timed out", "Timed out", "Killed", "Aborted", "ermission denied",
          "onnection refused", "No space left", "NCCL WARN", "death signal",
          "!failed to load adapter", "!, 0 failed", "!failed=0", "!failed: 0", "!NCCL INFO %sailed",
          "!ferry: %sfailed"),
     .is_last_resort = true,
     .message = "This line speaks of something that went wrong, and Ferry cannot tell whether it "
                "matters.",
     .fix = "If the job failed or hung, start from this line.",
     .source = "docs/troubleshooting.md"},
};
const size_t known_failure_count = COUNT_OF(known_failures);
