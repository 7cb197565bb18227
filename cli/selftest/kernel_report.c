#include "selftest/kernel_steps.h"

#include "terminal.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

static const char *const dump_names[] = {[DUMP_UNKNOWN] = "unknown",
                                         [DUMP_NONE] = "none",
                                         [DUMP_EARLIER] = "earlier",
                                         [DUMP_NEW] = "new"};

static bool has_failed(const struct report *report, enum kernel_step step) {
    return report->steps[step].ran && !report->steps[step].passed;
}

bool kernels_are_unsound(const struct report *report) {
    return has_failed(report, STEP_DECODING) || has_failed(report, STEP_EAGER_KERNEL) ||
           has_failed(report, STEP_CAPTURED) || has_failed(report, STEP_LATE_PEER);
}

bool graphs_work(const struct report *report) {
    return report->steps[STEP_DECODING].passed && !kernels_are_unsound(report);
}

/* Gives NAN if it was not measured. */
static double median_us(const struct report *report, enum kernel_step step, int size) {
    return report->steps[step].passed ? report->findings.median_us[step - STEP_HOST_ORDER][size]
                                      : NAN;
}

static double gbps(int size, double microseconds) {
    return (double)timed_bytes[size] / microseconds / 1e3;
}

static int proved_ranks(const struct report *report, enum kernel_step step) {
    return report->steps[step].passed ? MIN(report->ranks, MAX_PROVED_RANKS) : 0;
}

/* ---- Text ---- */

static void put_proofs(const struct report *report, enum kernel_step step) {
    for (int rank = 0; rank < proved_ranks(report, step); rank++) {
        const struct proof_figures *proof = &report->findings.proofs[step - STEP_DMA_BUF][rank];
        printf("\n    rank %d: %" PRIu64 " rounds right; none of %" PRIu64 " changes of a word torn"
               "\n      a waiting kernel answers the CPU's store in %.1f us"
               "\n      10 KiB take %.1f us, and their copies alone %.1f us"
               "\n      stores %.2f GB/s, loads %.2f GB/s, a large sum %.2f GB/s",
               rank, proof->rounds, proof->words_seen, proof->abort_us, proof->small_us,
               proof->copies_us, proof->store_rate, proof->load_rate, proof->large_rate);
    }
}

static void put_decoding(const struct decoding *decoding) {
    printf("  %d replays with %d sums, all right\n    eager calls take the %s path",
           decoding->replays, decoding->calls,
           decoding->eager_calls_take_kernels ? "kernel" : "copy");
    if (decoding->way != MAILBOX_AUTO)
        printf("; the mailboxes are %s", setting_choice(SETTING_MAILBOX, decoding->way));
}

static void put_findings(const struct report *report, enum kernel_step step) {
    const struct findings *findings = &report->findings;
    if (step <= STEP_MEMMAP)
        put_proofs(report, step);
    if (step == STEP_DECODING)
        put_decoding(&findings->decoding);
    if (step == STEP_LATE_PEER)
        printf("  a kernel waited %.1f s, and its sum was right\n    meanwhile another process ran "
               "%d replays on its card; the longest took %.1f ms",
               findings->waited_seconds, findings->replays_beside, findings->longest_beside_ms);
    if (step == STEP_HARD_EXIT)
        printf("  a rank ended while its kernel waited\n    after that another process ran %d "
               "replays on its card, all right",
               findings->replays_after_exit);
    if (step == STEP_TORCH) {
        fputs("  ", stdout);
        print_safely(report->torch_job);
    }
}

static void put_timings(const struct report *report) {
    printf("\n    %10s", "all_reduce");
    for (enum kernel_step step = STEP_HOST_ORDER; step <= STEP_CAPTURED; step++)
        printf(" %23s", step_names[step]);
    for (int size = 0; size < TIMED_SIZES; size++) {
        printf("\n    %6zu KiB", timed_bytes[size] / KIB);
        for (enum kernel_step step = STEP_HOST_ORDER; step <= STEP_CAPTURED; step++) {
            double time = median_us(report, step, size);
            if (isnan(time))
                printf(" %23s", "-");
            else
                printf(" %9.1f us %5.2f GB/s", time, gbps(size, time));
        }
    }
}

void print_kernel_step(const struct report *report, enum kernel_step step) {
    static const char *const dump_texts[] = {
        [DUMP_UNKNOWN] = "unknown, as sysfs does not show the cards",
        [DUMP_NONE] = "none",
        [DUMP_EARLIER] = "one from before these steps, which hides any new one of its card",
        [DUMP_NEW] = "one from these steps, so an engine was reset"};
    if (step == first_kernel_step(report))
        puts("\nkernels and graphs");
    printf("  %-16s", step_names[step]);
    put_verdict(&report->steps[step]);
    if (report->steps[step].passed)
        put_findings(report, step);
    if (step == STEP_CAPTURED)
        put_timings(report);
    if (step == STEP_COUNT - 1 && report->driver == DRIVER_ZE)
        printf("\n  %-16s%s", "crash dumps", dump_texts[report->dump]);
    putchar('\n');
    fflush(stdout);
}

void print_kernel_conclusion(const struct report *report) {
    if (!report->has_kernel_steps)
        return;
    if (kernels_are_unsound(report))
        puts("Graphs will not work: Ferry accepts its kernels here, but they failed later. Set "
             "FERRY_PATH=copy, and test again.");
    else if (!graphs_work(report))
        puts("Graphs will not work on this machine, and all calls take the copy path. In vLLM, use "
             "--enforce-eager.");
    if (has_failed(report, STEP_HARD_EXIT))
        puts("A process that ends while its kernel waits may disturb others on its card.");
    if (has_failed(report, STEP_TORCH))
        puts("Graphs failed under PyTorch, so do not rely on them there.");
}

/* ---- JSON ---- */

static void write_proofs(struct json *json, const struct report *report, enum kernel_step step) {
    json_begin_array(json, "ranks");
    for (int rank = 0; rank < proved_ranks(report, step); rank++) {
        const struct proof_figures *proof = &report->findings.proofs[step - STEP_DMA_BUF][rank];
        json_begin_object(json, NULL);
        json_integer(json, "rounds", (int64_t)proof->rounds);
        json_integer(json, "whole_words", (int64_t)proof->words_seen);
        json_number(json, "answer_us", proof->abort_us);
        json_number(json, "small_us", proof->small_us);
        json_number(json, "copies_us", proof->copies_us);
        json_number(json, "store_gbps", proof->store_rate);
        json_number(json, "load_gbps", proof->load_rate);
        json_number(json, "large_gbps", proof->large_rate);
        json_end_object(json);
    }
    json_end_array(json);
}

static void write_timings(struct json *json, const struct report *report, enum kernel_step step) {
    json_begin_array(json, "sizes");
    for (int size = 0; size < TIMED_SIZES; size++) {
        json_begin_object(json, NULL);
        json_integer(json, "bytes", (int64_t)timed_bytes[size]);
        json_number(json, "median_us", median_us(report, step, size));
        json_number(json, "algbw_gbps", gbps(size, median_us(report, step, size)));
        json_end_object(json);
    }
    json_end_array(json);
}

static void write_findings(struct json *json, const struct report *report, enum kernel_step step) {
    const struct findings *findings = &report->findings;
    const struct decoding *decoding = &findings->decoding;
    if (step <= STEP_MEMMAP) {
        write_proofs(json, report, step);
    } else if (step == STEP_DECODING) {
        json_integer(json, "replays", decoding->replays);
        json_integer(json, "calls", decoding->calls);
        json_string(json, "eager_path", decoding->eager_calls_take_kernels ? "kernel" : "copy");
        json_string(json, "mailbox",
                    decoding->way ? setting_choice(SETTING_MAILBOX, decoding->way) : NULL);
    } else if (step <= STEP_CAPTURED) {
        write_timings(json, report, step);
    } else if (step == STEP_LATE_PEER) {
        json_number(json, "waited_seconds", findings->waited_seconds);
        json_integer(json, "other_replays", findings->replays_beside);
        json_number(json, "longest_other_ms", findings->longest_beside_ms);
    } else if (step == STEP_HARD_EXIT) {
        json_integer(json, "other_replays", findings->replays_after_exit);
    } else {
        json_string(json, "job", report->torch_job);
    }
}

void write_kernel_steps(struct json *json, const struct report *report) {
    if (!report->has_kernel_steps) {
        json_null(json, "kernels");
        return;
    }
    json_begin_object(json, "kernels");
    json_bool(json, "graphs_work", graphs_work(report));
    json_string(json, "crash_dump", dump_names[report->dump]);
    json_begin_array(json, "steps");
    for (enum kernel_step step = first_kernel_step(report); step < STEP_COUNT; step++) {
        json_begin_object(json, NULL);
        json_string(json, "name", step_names[step]);
        json_bool(json, "tried", report->steps[step].ran);
        write_verdict(json, &report->steps[step]);
        if (report->steps[step].passed)
            write_findings(json, report, step);
        json_end_object(json);
    }
    json_end_array(json);
    json_end_object(json);
}
