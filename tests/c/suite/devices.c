#include "devices.h"

#include "device/card_kind.h"
#include "graphs.h"
#include "sim/device.h"
#include "twins.h"

#include <dlfcn.h>

_Thread_local ferry_device *device, *owner;
_Thread_local void *stream;

static _Thread_local const char *suite_kind;

static bool is_on_ze(int of_rank) {
    return strncmp(suite_kind, "ze", 2) == 0 ||
           (strcmp(suite_kind, "mixed") == 0 && of_rank % 2 == 0);
}

bool is_on_ze_kernels(void) {
    return suite_kind && strcmp(suite_kind, "ze-kernels") == 0;
}

bool is_on_cuda(void) {
    return suite_kind && strcmp(suite_kind, "cuda") == 0;
}

bool threads_share_card(const char *kind) {
    return ranks_are_threads && size > 1 && (strcmp(kind, "cuda") == 0 || getenv("SUITE_ONE_CARD"));
}

bool ranks_share_queues(void) {
    return threads_share_card(suite_kind);
}

bool has_one_ring(void) {
    return strcmp(suite_kind, "sim-ring") == 0;
}

bool frees_must_wait(void) {
    return ranks_are_threads && is_on_cuda();
}

static void *software_driver(const char *function) {
    void *driver = dlopen(getenv("ZE_ENABLE_ALT_DRIVERS"), RTLD_NOW | RTLD_NOLOAD);
    CHECK(driver && dlsym(driver, function));
    return dlsym(driver, function);
}

void ze_inject(const char *faults) {
    ((void (*)(const char *))software_driver("softze_inject"))(faults);
}

void ze_allow(const char *what) {
    ((void (*)(const char *))software_driver("softze_allow"))(what);
}

/* Opens the card twice. `owner` provides the buffers and the stream, as a program would. */
static void open_card(const struct card_kind *kind) {
    static struct cards cards;
    OK(kind->list(&cards));
    int index = card_of_rank(&cards, rank);
    OK(kind->open_driver_device(index, &owner));
    OK(ferry_device_open(kind->name, index, &device));
    const char *route;
    OK(ferry_setting("FERRY_ROUTE", &route));
    CHECK(strcmp(ferry_device_route(device), strcmp(route, "auto") ? route : "import") == 0);
}

void devices_open(const char *kind) {
    suite_kind = kind;
    if (strcmp(kind, "cpu") == 0)
        return;
    if (is_on_ze(rank) || is_on_cuda()) {
        open_card(is_on_ze(rank) ? &ze_kind : &cuda_kind);
    } else {
        owner = sim_device_create(has_one_ring(), (uint64_t)rank);
        if (threads_share_card(kind))
            owner->card_id = 1;
        if (strcmp(kind, "sim-caller") == 0)
            OK(ferry_device_open_for(owner, NULL, NULL, &device));
        else
            device = device_retain(owner);
    }
    stream = stream_create();
}

/* The owner's own queues are on a copy engine, which runs no kernels. */
void *stream_create(void) {
    void *created;
    OK(is_on_ze_kernels() ? KERNEL_CALL(device, queue_create, &created)
                          : DEVICE_CALL(owner, queue_create, &created));
    return created;
}

/* Only the software device's handles are counted here. The software Level Zero driver checks its
 * own at exit. */
void devices_close(void) {
    bool stays_open = device && device_is_stuck(device);
    graphs_release();
    twins_release();
    if (owner)
        owner->ops.queue_destroy(owner->context, stream);
    ferry_device_release(device);
    ferry_device_release(owner);
    CHECK_THAT(stays_open || ranks_are_threads || sim_device_handles() == 0, "%d leaked",
               sim_device_handles());
}

void devices_reopen(const char *kind) {
    devices_close();
    devices_open(kind);
}

void devices_stay_open(void) {
    if (is_on_ze(rank))
        ze_allow("leaks");
}

void device_break(void) {
    if (is_on_ze(rank))
        ze_inject("lost");
    else
        sim_device_break();
}

const char *device_fault_words(int of_rank) {
    return is_on_ze(of_rank) ? "ZE_RESULT_ERROR_DEVICE_LOST" : "off the bus";
}

void ze_hold(bool held) {
    ((void (*)(bool))software_driver("softze_hold"))(held);
}

int ze_queued_copies(void) {
    return ((int (*)(void))software_driver("softze_queued_copies"))();
}

void stream_hold(struct buffer gate) {
    if (is_on_ze(rank))
        ze_hold(true);
    else
        OK(DEVICE_CALL(owner, wait_word, stream, gate.host, POISON + 1));
}

void stream_let_go(struct buffer gate) {
    if (is_on_ze(rank))
        ze_hold(false);
    else
        atomic_store((_Atomic uint32_t *)gate.host, POISON + 1);
}
