#include "source.h"

#include "check.h"
#include "one_lane.h"

#define KERNEL_DEPTH (is_planted("short-ring") ? KERNEL_DEPTH - 1U : KERNEL_DEPTH)
#define kernel_mix(word) (is_planted("tags-match") ? 0 : kernel_mix(word))

#include "device/kernels/spin.h"

#define compare_keys(seen, wanted)                                                                 \
    compare_keys(is_planted("keys-match") ? (wanted) : (seen), wanted)

#include "device/kernels/kernels.h"

static const struct launch *running;
static uint32_t running_block;

void source_run(const struct launch *launch, int block, struct kernel_scratch *scratch) {
    running = launch;
    running_block = (uint32_t)block;
    if (launch->has_messages)
        run_messages(&launch->messages);
    else if (launch->is_meeting)
        run_meeting(&launch->collective, scratch);
    else
        run_collective(&launch->collective, scratch);
}

/* ---- Addresses ---- */

#define IS_IN(offset, type, field)                                                                 \
    ((offset)-offsetof(struct type, field) < sizeof(((struct type *)0)->field))

static bool is_on_device(uint64_t address) {
    return address - (uintptr_t)&device < sizeof device;
}

static bool is_in_pair(uint64_t address) {
    return !is_on_device(address) && address / REGION_BYTES >= FIRST_PAIR;
}

/* Returns the offset in a report, or one that no report has. */
static uint64_t report_offset(uint64_t address) {
    uint64_t offset = address % REGION_BYTES, reports = is_in_pair(address) ? 2 : 1;
    bool is_in_report = !is_on_device(address) && offset < reports * sizeof(struct kernel_report);
    return is_in_report ? offset % sizeof(struct kernel_report) : REGION_BYTES;
}

/* The blocks of a rank share some words of their device's memory in the same way as the arena. */
static uint64_t shared_address(uint64_t address) {
    if (is_on_device(address))
        return (uint64_t)(REGION_COUNT + running->collective.rank) * REGION_BYTES + address -
               (uintptr_t)&device;
    CHECK(address % sizeof address == 0 && address / REGION_BYTES < REGION_COUNT);
    bool is_odd_signal =
        !is_in_pair(address) && IS_IN(address % REGION_BYTES, kernel_mailbox, signals[1]);
    size_t parity_bytes = sizeof(((struct kernel_mailbox *)0)->signals[0]);
    return is_odd_signal && is_planted("one-parity") ? address - parity_bytes : address;
}

/* ---- The target ---- */

uint32_t block_index(void) {
    return running_block;
}

uint32_t block_count(void) {
    return (uint32_t)running->blocks;
}

uint64_t load_word(uint64_t address) {
    uint64_t offset = report_offset(address);
    if (IS_IN(offset, kernel_report, control))
        return on_control() && !is_planted("no-abort") ? KERNEL_ABORT : 0;
    if (IS_IN(offset, kernel_report, has_failed))
        return on_load(HAS_FAILED_ADDRESS) && !is_planted("failure-unseen");
    bool is_credit = is_in_pair(address) && IS_IN(address % REGION_BYTES, kernel_pair, received);
    uint64_t word = on_load(shared_address(address));
    return word + (is_credit && word && is_planted("early-credit"));
}

/* No kernel reads the rest of a report. */
void store_word(uint64_t address, uint64_t word) {
    uint64_t offset = report_offset(address);
    if (IS_IN(offset, kernel_report, stalls) && !is_planted("no-stall"))
        on_stall(word >> KERNEL_STALL_REASON_SHIFT & 0xf);
    if (offset == REGION_BYTES && !(is_on_device(address) && is_planted("abort-forgotten")))
        on_store(shared_address(address), word);
}

unit load_unit(uint64_t address) {
    uint64_t low = on_load(shared_address(address));
    return (unit){low, on_load(shared_address(address + sizeof low))};
}

void store_unit(uint64_t address, unit value) {
    on_store(shared_address(address), value[0]);
    on_store(shared_address(address + sizeof value[0]), value[1]);
}

bool any_lane(bool condition) {
    on_barrier();
    return condition;
}

void fence_host(void) {
    if (!is_planted("no-fence"))
        on_fence();
}

void fence_device(void) {}

/* The count only decides who writes `ended`, which no kernel reads. */
uint64_t increment(uint64_t address) {
    (void)address;
    return running_block + 1;
}

bool back_off(uint32_t polls) {
    (void)polls;
    on_failed_poll();
    return true;
}

void trap(void) {
    CHECK_THAT(false, "a block has trapped");
}
