#include "doctor/known_failures.h"

#include "base/numbers.h"

#define THE_MIRROR                                                                                 \
    "When a process sees several Intel cards, the driver keeps a copy of their memory in host "    \
    "RAM."
#define CURE_THE_MIRROR                                                                            \
    "Put `ferry run` in front of the command; it sets NEOReadDebugKeys=1 EnableDeferBacking=0. "   \
    "If the failure remains, use `ferry run --isolate`. `ferry doctor` measures the mirror."
#define IF_THE_HANG_REMAINS                                                                        \
    "Run the job under `ferry run`. The hang may be the runtime's own: if it remains, remove "     \
    "expandable_segments from both PYTORCH_ALLOC_CONF and PYTORCH_CUDA_ALLOC_CONF."
#define AVOID_P2P                                                                                  \
    "Run the job under `ferry run`, as Ferry needs no peer-to-peer DMA. Let the script's own "     \
    "copies between cards go by way of .cpu()."
#define OPEN_THE_CONTAINER                                                                         \
    "Run the job under `ferry run`, which needs neither. For XCCL, start the container with "      \
    "--cap-add SYS_PTRACE and -v /dev/dri:/dev/dri."

const struct known_failure known_failures[] = {
    {"small-bar", SEVERITY_ERROR, CERTAIN, CLUE_SMALL_BAR,
     .message = "The card's BAR is smaller than its memory. With the xe driver, Level Zero does "
                "not list such a card.",
     .fix = "Turn on Above 4G Decoding and Resizable BAR in the firmware, and check the result "
            "with `ferry doctor`."},

    {"host-ram-mirror", SEVERITY_ERROR, CERTAIN, CLUE_XE_EXPORT, CLUE_KERNEL_SHORTAGE,
     .message = "Host RAM ran out while xe exported a card's memory. " THE_MIRROR,
     .fix = CURE_THE_MIRROR},
    {"host-ram-mirror", SEVERITY_ERROR, POSSIBLE, CLUE_OUT_OF_RESOURCES, CLUE_CURE_ON, CLUE_NO_CURE,
     .message = "The runtime ran out of resources although `ferry run` had set the keys against "
                "the mirror in host RAM. Either the driver ignores them, or the card is full.",
     .fix = "Use `ferry run --isolate`. If the failure remains, use less device memory. "
            "`ferry doctor` measures the mirror with and without the keys."},
    {"host-ram-mirror", SEVERITY_ERROR, LIKELY, CLUE_OUT_OF_RESOURCES,
     .message = "The runtime ran out of resources, which often means host RAM and not VRAM. "
                "When a process sees several Intel cards, the driver keeps a copy of their memory "
                "in host RAM. With only one card visible, suspect a full card instead.",
     .fix = CURE_THE_MIRROR},
    {"host-ram-mirror", SEVERITY_ERROR, POSSIBLE, CLUE_OUT_OF_HOST_MEMORY,
     .message = "The runtime ran out of host RAM. " THE_MIRROR, .fix = CURE_THE_MIRROR},
    {"host-ram-mirror", SEVERITY_WARNING, POSSIBLE, CLUE_XE_POPULATE, CLUE_KERNEL_SHORTAGE,
     .message = "Host RAM ran out while xe took pages for a buffer, though the trace shows no "
                "export. " THE_MIRROR,
     .fix = CURE_THE_MIRROR},
    {"host-ram-mirror", SEVERITY_WARNING, POSSIBLE, CLUE_NO_CURE,
     .message = "The job ran with nothing against the mirror. " THE_MIRROR, .fix = CURE_THE_MIRROR},
    {"peer-copy-race", SEVERITY_WARNING, LIKELY, CLUE_PEER_KEY, .message = PEER_KEY_RACES,
     .fix = UNSET_THE_PEER_KEY},

    {"expandable-segments", SEVERITY_ERROR, LIKELY, CLUE_DEVICE_LOST, CLUE_EXPANDABLE_SEGMENTS,
     .message = "A card was lost with expandable segments on. XCCL's collectives are known to "
                "fail so on such memory.",
     .fix = "Run the job under `ferry run`, which never shares a tensor's memory. If the failure "
            "remains, remove expandable_segments from both PYTORCH_ALLOC_CONF and "
            "PYTORCH_CUDA_ALLOC_CONF."},
    {"expandable-segments", SEVERITY_ERROR, LIKELY, CLUE_COPY_ON_STACK, CLUE_EXPANDABLE_SEGMENTS,
     .message = "A stack shows a copy from the card, as in .item(), with expandable segments on. "
                "FSDP2 is known to hang there.",
     .fix = IF_THE_HANG_REMAINS},
    {"expandable-segments", SEVERITY_WARNING, POSSIBLE, CLUE_COPY_ON_STACK,
     .message = "A stack shows a copy from the card, as in .item(). If the job hangs there, "
                "suspect expandable segments, or a stuck collective ahead of the copy.",
     .fix = IF_THE_HANG_REMAINS},

    {"p2p-refused", SEVERITY_ERROR, LIKELY, CLUE_P2P_REFUSED, CLUE_OUT_OF_DEVICE_MEMORY,
     .message = "The kernel refused peer-to-peer DMA between two cards, which the runtime reports "
                "as a lack of device memory.",
     .fix = AVOID_P2P " Never force the kernel to allow it: copies may then be wrong."},
    {"p2p-refused", SEVERITY_WARNING, CERTAIN, CLUE_P2P_REFUSED,
     .message = "The kernel refused peer-to-peer DMA between two devices. That matters only to "
                "XCCL and to direct copies between cards.",
     .fix = AVOID_P2P " Never force the kernel to allow it: copies may then be wrong."},
    {"p2p-refused", SEVERITY_INFO, POSSIBLE, CLUE_OUT_OF_DEVICE_MEMORY,
     .unless = CLUE_ALLOCATOR_FULL,
     .message = "The card may simply be full. But the runtime gives the same error for a copy "
                "between cards when the kernel refuses peer-to-peer DMA.",
     .fix = "If the card had room, give this command the output of dmesg too. " AVOID_P2P},

    {"gpu-fault", SEVERITY_ERROR, CERTAIN, CLUE_GPU_FAULT,
     .message = "The card faulted or was reset, and the process that used it cannot go on.",
     .fix = "Restart the job under `ferry run`, which avoids two causes: XCCL's cached IPC "
            "handles (as does CCL_ZE_CACHE_OPEN_IPC_HANDLES=0) and recoverable page faults. For "
            "the others, update linux-firmware and keep checkpoints."},
    {"gpu-coredump", SEVERITY_WARNING, CERTAIN, CLUE_COREDUMP,
     .message = "xe wrote a dump of the card's state after a fault or a hang.",
     .fix = "Copy /sys/class/drm/card*/device/devcoredump/data, as root, before the kernel "
            "deletes it, and attach it to a report for Intel."},
    {"device-lost", SEVERITY_ERROR, CERTAIN, CLUE_DEVICE_LOST, .unless = CLUE_EXPANDABLE_SEGMENTS,
     .message = "A card was lost. Known causes are XCCL with expandable segments, XCCL's cached "
                "IPC handles, faulty peer-to-peer DMA, and resets of the card.",
     .fix = "Run the job under `ferry run`, whose collectives avoid the first three. If the "
            "failure remains, remove expandable_segments from PYTORCH_ALLOC_CONF and "
            "PYTORCH_CUDA_ALLOC_CONF, and give this command the output of dmesg."},
    {"multi-card-context", SEVERITY_WARNING, POSSIBLE, CLUE_UNKNOWN_ERROR,
     .message = "If this came at start-up: Intel's drivers from 25.44 until 26.27 may fail to "
                "make a context when a process sees several cards.",
     .fix = "Install driver 26.27 or later, or use `ferry run --isolate`."},

    {"halo-exchange", SEVERITY_WARNING, POSSIBLE, CLUE_BATCH, CLUE_XCCL, CLUE_TAKEN_OVER,
     .message = "The job uses batch_isend_irecv with XCCL, which is known to deliver zeros or "
                "garbage with no error, and to hang when receives come first.",
     .fix = "Run the job under `ferry run`. With XCCL, use separate isend and irecv calls."},
    {"xccl-container", SEVERITY_ERROR, CERTAIN, CLUE_NO_DEVICE_FOLDER,
     .message = "XCCL needs pidfd_getfd or /dev/dri/by-path, and the container has neither.",
     .fix = OPEN_THE_CONTAINER},
    {"xccl-container", SEVERITY_WARNING, LIKELY, CLUE_NO_PIDFD,
     .message = "XCCL cannot use pidfd_getfd here. It falls back on /dev/dri/by-path, and hangs "
                "there if each rank sees one card.",
     .fix = OPEN_THE_CONTAINER},

    {"no-back-end", SEVERITY_ERROR, CERTAIN, CLUE_NO_BACK_END,
     .message = "PyTorch does not have the back end that the script asked for.",
     .fix = "Install Ferry in the job's Python, leave TORCH_DEVICE_BACKEND_AUTOLOAD unset, and "
            "put `ferry run` in front of the command."},
    {"ferry-cannot-build", SEVERITY_ERROR, CERTAIN, CLUE_CANNOT_BUILD,
     .message = "Ferry could not compile its PyTorch shim.",
     .fix = "Name a C++20 compiler in CXX and a writable folder in FERRY_CACHE_DIR, then run "
            "`python -m ferryccl build`."},
    {"ferry-not-isolated", SEVERITY_WARNING, CERTAIN, CLUE_NOT_ISOLATED,
     .message = "`ferry run --isolate` did not reach a rank, which therefore saw every card.",
     .fix = "Use `ferry run` without --isolate, or start the ranks with torchrun or `ferry run "
            "--isolate -n`."},
    {"ferry-page-faults", SEVERITY_INFO, CERTAIN, CLUE_PAGE_FAULTS,
     .message = "The card had recoverable page faults on, so Ferry left out its fastest route, on "
                "which they can reset the copy engine.",
     .fix = "Put `ferry run` in front of the command, or set NEOReadDebugKeys=1 "
            "NEO_EnableRecoverablePageFaults=0."},
    {"ferry-no-libfabric", SEVERITY_ERROR, CERTAIN, CLUE_NO_LIBFABRIC,
     .message = "A job on several hosts needs libfabric 1.9 or later, with a provider for the "
                "network between them. A host has none.",
     .fix = "Install it on every host, with `apt install libfabric1`, `dnf install libfabric` or "
            "`pip install impi-rt`. If FI_PROVIDER is set, try without it."},
    {"ferry-no-openssl", SEVERITY_ERROR, CERTAIN, CLUE_NO_OPENSSL,
     .message = "A job on several hosts needs OpenSSL 3, and this host has none.",
     .fix = "Install it on every host, with `apt install libssl3` or `dnf install openssl-libs`."},
    {"ferry-unreachable", SEVERITY_ERROR, CERTAIN, CLUE_UNREACHABLE,
     .message = "A rank could not connect to one on another host, at the address in the line.",
     .fix =
         "Open a range of TCP ports between the hosts and give it in FERRY_PORTS, or name a "
         "network "
         "that they share in FERRY_INTERFACE. If the other rank has ended, read its output first."},
    {"ferry-port-in-use", SEVERITY_ERROR, CERTAIN, CLUE_PORT_IN_USE,
     .message = "Two jobs started at once with one MASTER_PORT.",
     .fix = "Give each its own port or its own FERRY_JOB_TOKEN, or use `ferry run -n`."},
    {"ferry-hook", SEVERITY_ERROR, CERTAIN, CLUE_HOOK,
     .message = "A communication hook started a collective from a callback.",
     .fix = "Set FERRY_BLOCKING=1."},
    {"ferry-graph-capture", SEVERITY_ERROR, CERTAIN, CLUE_CAPTURE,
     .message = "Ferry could not capture a call in a graph. The line says why.",
     .fix = "Keep collectives outside the graph, or turn graphs off."},
    {"ferry-mismatch", SEVERITY_ERROR, CERTAIN, CLUE_MISMATCH,
     .message = "The ranks made different calls. The line says which.",
     .fix = "Look for a branch, a shape or a number of batches that depends on the rank."},
    {"ferry-device-failed", SEVERITY_ERROR, CERTAIN, CLUE_DEVICE_FAILED,
     .message = "The card failed, or did not finish, a call of Ferry's. Earlier work on the card "
                "may be the cause.",
     .fix = "Give this command the output of dmesg. FERRY_ROUTE=caller makes Ferry use PyTorch's "
            "own copies."},
    {"ferry-corrupted", SEVERITY_ERROR, CERTAIN, CLUE_CORRUPTED,
     .message = "Data changed on its way. The line names the rank and the hop.",
     .fix = "For a copy, run `ferry selftest`, and try FERRY_ROUTE=bounce or another slot. For the "
            "arena, test the host's RAM. Between hosts, also check the network cards and cables."},
    {"ferry-cut-off", SEVERITY_ERROR, CERTAIN, CLUE_CUT_OFF,
     .message = "The connection to another host broke, or that host stopped answering.",
     .fix = "See whether the host that the line names is up, and read its ranks' output and its "
            "dmesg. Then check the network cards, cables and switches between the hosts."},
    {"ferry-peer-lost", SEVERITY_ERROR, CERTAIN, CLUE_PEER_LOST,
     .message = "A rank ended or left while another waited for it.",
     .fix = "Read the output of the rank that the line names first. If it has none, it may have "
            "been killed for lack of memory: give this command the output of dmesg."},
    {"ferry-deadlock", SEVERITY_ERROR, CERTAIN, CLUE_DEADLOCK,
     .message = "The ranks wait for each other, each in a call that the other has not made.",
     .fix = "Make the calls of different groups in the same order on every rank. Where two ranks "
            "both send first, use isend or batch_isend_irecv."},
    {"ferry-timeout", SEVERITY_ERROR, CERTAIN, CLUE_TIMEOUT,
     .message = "A wait ran out: a rank is slow or stuck, or never makes the call.",
     .fix = "See where the awaited rank is, with `ferry status` and `py-spy dump --native`. If it "
            "is only slow, "
            "raise the process group's timeout, or FERRY_TIMEOUT for a C program."},
};
const size_t known_failure_count = COUNT_OF(known_failures);
