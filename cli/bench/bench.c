#include "bench/bench.h"

#include "base/numbers.h"
#include "base/text.h"
#include "base/types.h"
#include "cli.h"
#include "json.h"
#include "run/keys.h"
#include "terminal.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char help[] =
    "Usage: ferry bench OP [-n N] [--device cpu|cuda|ze] [--sizes LIST] [--dtype T]\n"
    "                      [--samples N] [--threads] [--graph] [--json]\n"
    "\n"
    "Times OP and checks every result. OP is all_reduce, reduce, broadcast, all_gather,\n"
    "reduce_scatter, all_to_all, gather, scatter, send_recv or barrier.\n"
    "\n"
    "  -n N          ranks (default 2), spread over the visible cards\n"
    "  --device D    where the buffers are (default cpu)\n"
    "  --sizes LIST  bytes of the larger buffer, with K, M or G (default 8,4K,1M,16M,256M)\n"
    "  --dtype T     bool, int8 to uint64, float8_e4m3fn, float8_e5m2, float16, bfloat16,\n"
    "                float32 (default) or float64\n"
    "  --samples N   timings to take the median of (default 21, or 9 above 16M)\n"
    "  --threads     make the ranks threads of one process\n"
    "  --graph       time replays of a graph of the calls, on cuda or ze\n"
    "  --json        print JSON\n"
    "\n"
    "Examples:\n"
    "  ferry bench all_gather --sizes 4K,1M --json\n"
    "  ferry bench all_reduce -n 4 --device cuda --sizes 1M,256M --dtype bfloat16\n"
    "  ferry bench all_reduce --device cuda --threads --graph --sizes 8K,128K\n";

static const struct option options[] = {{"device", required_argument, NULL, 'd'},
                                        {"sizes", required_argument, NULL, 's'},
                                        {"dtype", required_argument, NULL, 't'},
                                        {"samples", required_argument, NULL, 'c'},
                                        {"threads", no_argument, NULL, 'T'},
                                        {"graph", no_argument, NULL, 'g'},
                                        {"json", no_argument, NULL, 'j'},
                                        {"help", no_argument, NULL, 'h'},
                                        {0}};

#define MAX_BENCH_BYTES ((uint64_t)1 << 40)

struct request {
    struct bench bench;
    bool as_threads, as_json;
    int size_count;
    uint64_t sizes[MAX_SIZES];
};

struct rates {
    double algorithm, bus; /* in GB/s */
    double link_share;
};

static struct rates rates_of(const struct bench *bench, const struct bench_result *result,
                             const struct link_rates *link) {
    int passes = bench->op->bus_passes;
    double algorithm = (double)result->bytes / result->median_us / 1e3;
    double bus = passes ? algorithm * passes * (bench->size - 1) / bench->size : algorithm;
    double least_us = 1e6 * bench_least_seconds(bench, link, result->block_bytes);
    return (struct rates){algorithm, bus, least_us / result->median_us};
}

static void print_head(const struct request *request, const struct link_rates *link) {
    printf("%s of %s on %d %s rank%s%s%s; %s %.1f GB/s\n", request->bench.op->name,
           dtype_name(request->bench.dtype), request->bench.size,
           inspect_driver_name(request->bench.driver), request->bench.size > 1 ? "s" : "",
           request->as_threads ? ", as threads" : "", request->bench.in_graph ? ", in a graph" : "",
           request->bench.driver ? "the link's two-way rate is" : "together they memcpy at",
           link->two_way / 1e9);
    printf("%12s %12s %11s %11s %10s %6s\n", "bytes", "median us", "algbw GB/s", "busbw GB/s",
           request->bench.driver ? "of link" : "of memcpy", "wrong");
}

static void print_result(const struct bench *bench, const struct bench_result *result,
                         const struct link_rates *link) {
    struct rates rates = rates_of(bench, result, link);
    printf("%12zu %12.2f %11.2f %11.2f %9.0f%% %6" PRIu64 "\n", result->bytes, result->median_us,
           rates.algorithm, rates.bus, 100 * rates.link_share, result->wrong);
    fflush(stdout);
}

static void write_json(const struct request *request, const struct bench *bench,
                       const struct bench_result *results, const struct link_rates *link) {
    struct json json = {0};
    json_begin_object(&json, NULL);
    json_string(&json, "op", request->bench.op->name);
    json_integer(&json, "ranks", request->bench.size);
    json_string(&json, "device", inspect_driver_name(request->bench.driver));
    json_string(&json, "dtype", dtype_name(request->bench.dtype));
    json_bool(&json, "threads", request->as_threads);
    json_bool(&json, "graph", bench->in_graph);
    json_number(&json, "link_gbps", link->two_way / 1e9);
    if (request->bench.driver) {
        json_number(&json, "link_up_gbps", link->up / 1e9);
        json_number(&json, "link_down_gbps", link->down / 1e9);
    }
    json_begin_array(&json, "results");
    for (int i = 0; i < request->size_count; i++) {
        struct rates rates = rates_of(bench, &results[i], link);
        json_begin_object(&json, NULL);
        json_integer(&json, "bytes", (int64_t)results[i].bytes);
        json_number(&json, "median_us", results[i].median_us);
        json_number(&json, "algbw_gbps", rates.algorithm);
        json_number(&json, "busbw_gbps", rates.bus);
        json_number(&json, "link_share", rates.link_share);
        json_integer(&json, "wrong", (int64_t)results[i].wrong);
        json_end_object(&json);
    }
    json_end_array(&json);
    json_end_object(&json);
    fflush(stdout);
}

static ferry_result run_sizes(const struct bench *bench, const void *context) {
    const struct request *request = context;
    bool prints = bench->rank == 0, prints_text = prints && !request->as_json;
    struct link_rates link;
    if (prints)
        show_progress("timing %s", bench->device ? "the link" : "memcpy");
    TRY(bench_link_rates(bench, &link));
    if (prints)
        clear_progress();
    if (prints_text)
        print_head(request, &link);
    struct bench_result results[MAX_SIZES];
    uint64_t wrong = 0;
    for (int i = 0; i < request->size_count; i++) {
        TRY(bench_measure(bench, request->sizes[i], &results[i]));
        wrong += results[i].wrong;
        if (prints)
            clear_progress();
        if (prints_text)
            print_result(bench, &results[i], &link);
    }
    if (prints && request->as_json)
        write_json(request, bench, results, &link);
    return prints && wrong ? fail(FERRY_CORRUPTED, "%" PRIu64 " elements were wrong", wrong)
                           : FERRY_OK;
}

static bool parse_sizes(const char *list, struct request *request) {
    request->size_count = 0;
    for (;; list++) {
        char word[32];
        size_t length = strcspn(list, ",");
        uint64_t *size = &request->sizes[request->size_count];
        snprintf(word, sizeof word, "%.*s", (int)length, list);
        if (request->size_count++ == MAX_SIZES || length >= sizeof word ||
            !parse_size(word, size) || *size > MAX_BENCH_BYTES)
            return false;
        list += length;
        if (!*list)
            return true;
    }
}

static bool parse_dtype(const char *name, ferry_dtype *dtype) {
    static const char *const short_names[DTYPE_COUNT] = {[FERRY_FLOAT16] = "fp16",
                                                         [FERRY_BFLOAT16] = "bf16",
                                                         [FERRY_FLOAT32] = "fp32",
                                                         [FERRY_FLOAT64] = "fp64"};
    for (*dtype = 0; *dtype <= FERRY_FLOAT64; ++*dtype)
        if (strcmp(name, dtype_name(*dtype)) == 0 ||
            (short_names[*dtype] && strcmp(name, short_names[*dtype]) == 0))
            return true;
    return false;
}

/* Applies one option. Gives 0, or the exit status after a usage error. */
static int take_option(struct request *request, int option, char **arguments) {
    uint64_t samples;
    switch (option) {
    case 'n':
        return parse_rank_count("bench", optarg, &request->bench.size) ? 0 : EXIT_USAGE;
    case 'd':
        if (inspect_find_driver(optarg, &request->bench.driver))
            return 0;
        return usage_error("bench", "--device is \"%s\"; it must be cpu, cuda or ze", optarg);
    case 's':
        if (parse_sizes(optarg, request))
            return 0;
        return usage_error("bench",
                           "--sizes is \"%.200s\"; it must list up to %d sizes of at most 1024G, "
                           "such as 8,4K,1M",
                           optarg, MAX_SIZES);
    case 't':
        if (parse_dtype(optarg, &request->bench.dtype))
            return 0;
        return usage_error("bench", "--dtype is \"%s\", which is no type", optarg);
    case 'c':
        if (!parse_number(optarg, &samples) || samples < 1 || samples > MAX_SAMPLES)
            return usage_error("bench", "--samples is \"%s\"; it must be from 1 to %d", optarg,
                               MAX_SAMPLES);
        request->bench.samples = (int)samples;
        return 0;
    case 'T':
        request->as_threads = true;
        return 0;
    case 'g':
        request->bench.in_graph = true;
        return 0;
    case 'j':
        request->as_json = true;
        return 0;
    default:
        return option_error("bench", options, option, arguments);
    }
}

/* Sets the keys that `ferry run` sets, so that the benchmark takes the same route as a job. */
static ferry_result set_driver_keys(void) {
    static struct machine machine;
    struct settings settings;
    TRY(settings_read(&settings));
    TRY(machine_read(&machine, &settings));
    keys_set(&machine, &settings);
    return FERRY_OK;
}

int bench_command(int count, char **arguments) {
    struct request request = {.bench = {.dtype = FERRY_FLOAT32, .size = 2}};
    parse_sizes("8,4K,1M,16M,256M", &request);
    for (int option; (option = getopt_long(count, arguments, ":n:h", options, NULL)) != -1;) {
        if (option == 'h')
            return fputs(help, stdout) < 0;
        if (take_option(&request, option, arguments) != 0)
            return EXIT_USAGE;
    }
    if (optind != count - 1)
        return usage_error("bench", "name one operation, such as all_reduce");
    request.bench.op = bench_find_op(arguments[optind]);
    if (!request.bench.op)
        return usage_error("bench", "unknown operation \"%s\"", arguments[optind]);
    if (request.bench.in_graph && !request.bench.driver)
        return usage_error("bench", "--graph needs --device cuda or ze");
    if (request.bench.in_graph && request.bench.op->has_no_data)
        return usage_error("bench", "a graph cannot capture a barrier");
    if (request.bench.op->has_no_data)
        request.size_count = 1;
    if (request.bench.driver == DRIVER_ZE && set_driver_keys() != FERRY_OK)
        return usage_error("bench", "%s", ferry_last_error());
    return (request.as_threads ? bench_on_threads : bench_on_processes)(&request.bench, run_sizes,
                                                                        &request);
}
