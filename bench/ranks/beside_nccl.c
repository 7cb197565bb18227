/* Times Ferry and NCCL turn by turn, in a chain whose links are a small kernel and a bf16
 * collective. Ranks are threads, so their kernels overlap even if they have to share card 0. */
#include "ferry.h"

#include <dlfcn.h>
#include <getopt.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static const char usage[] =
    "usage: bench_beside_nccl [--nccl PATH] [--ranks 2] [--samples 7] [--modes eager,graph]\n"
    "           [--ops all_reduce,all_gather,reduce_scatter] [--sizes 8K,32K,2M]\n"
    "A size is that of the larger buffer. Without --nccl, Ferry is timed alone.";

enum library { FERRY, NCCL, LIBRARIES };
enum op { ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, OPS };
/* Eager calls come first, because a communicator's graphs slow down NCCL's later eager calls. */
enum mode { EAGER, GRAPH, MODES };
static const char *const library_names[] = {"Ferry", "NCCL"};
static const char *const op_names[] = {"all_reduce", "all_gather", "reduce_scatter"};
static const char *const mode_names[] = {"eager", "graph"};

enum {
    MAX_RANKS = 8,
    MAX_SIZES = 64,
    MAX_SAMPLES = 1001,
    MAX_LINKS = 100,
    CHAIN_BYTES = 64 << 20,
    LARGE_SAMPLES = 3, /* the most for sizes from CHAIN_BYTES on, whose times hardly vary */
    WARM_UP_BYTES = 8 << 10,
    WARM_UP_CALLS = 8,
    PAUSE_US = 3000,
    STALL_SECONDS = 30,
    START_SECONDS = 120,
};

static struct {
    const char *nccl_path;
    int ranks, samples, libraries, size_count;
    unsigned ops, modes; /* bit masks */
    size_t sizes[MAX_SIZES], largest;
} plan = {.ranks = 2, .samples = 7, .ops = ~0U, .modes = ~0U, .largest = WARM_UP_BYTES};

struct rank {
    int number;
    void *context, *stream, *fill, *input, *output, *nccl;
    uint32_t *result;
    ferry_comm *comm;
    ferry_options options;
    double elapsed;
};
static struct rank ranks[MAX_RANKS];

/* Lengths are in words of two elements. */
struct chain {
    enum library library;
    enum op op;
    size_t block, input, output;
    int links;
    void *replay; /* NULL for eager calls */
};

static _Noreturn void die(const char *what, const char *why) {
    fprintf(stderr, "bench_beside_nccl: %s: %s\n", what, why);
    _exit(1);
}

/* ---- The libraries ---- */

#define CUDA_FUNCTIONS(X)                                                                          \
    X(cuInit, unsigned)                                                                            \
    X(cuGetErrorString, int, const char **)                                                        \
    X(cuDeviceGetCount, int *)                                                                     \
    X(cuDeviceGet, int *, int)                                                                     \
    X(cuDevicePrimaryCtxRetain, void **, int)                                                      \
    X(cuCtxSetCurrent, void *)                                                                     \
    X(cuModuleLoadData, void **, const void *)                                                     \
    X(cuModuleGetFunction, void **, void *, const char *)                                          \
    X(cuMemAlloc_v2, void **, size_t)                                                              \
    X(cuMemsetD32Async, void *, unsigned, size_t, void *)                                          \
    X(cuMemcpyDtoHAsync_v2, void *, void *, size_t, void *)                                        \
    X(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,          \
      unsigned, void *, void **, void **)                                                          \
    X(cuStreamCreate, void **, unsigned)                                                           \
    X(cuStreamSynchronize, void *)                                                                 \
    X(cuStreamBeginCapture_v2, void *, int)                                                        \
    X(cuStreamEndCapture, void *, void **)                                                         \
    X(cuGraphInstantiateWithFlags, void **, void *, unsigned long long)                            \
    X(cuGraphUpload, void *, void *)                                                               \
    X(cuGraphLaunch, void *, void *)

struct nccl_id {
    char bytes[128];
};

#define NCCL_FUNCTIONS(X)                                                                          \
    X(ncclGetUniqueId, struct nccl_id *)                                                           \
    X(ncclCommInitRank, void **, int, struct nccl_id, int)                                         \
    X(ncclAllReduce, const void *, void *, size_t, int, int, void *, void *)                       \
    X(ncclAllGather, const void *, void *, size_t, int, void *, void *)                            \
    X(ncclReduceScatter, const void *, void *, size_t, int, int, void *, void *)

enum { NON_BLOCKING_STREAM = 1, CAPTURE_RELAXED = 2, NCCL_SUM = 0, NCCL_BFLOAT16 = 9 };

#define DECLARE(name, ...) static int (*(name))(__VA_ARGS__);
CUDA_FUNCTIONS(DECLARE)
NCCL_FUNCTIONS(DECLARE)
static const char *(*ncclGetErrorString)(int);

static void check_cuda(int result, const char *call) {
    const char *why = NULL;
    if (result == 0)
        return;
    cuGetErrorString(result, &why);
    die(call, why ? why : "unknown error");
}

static void check_nccl(int result, const char *call) {
    if (result != 0)
        die(call, ncclGetErrorString(result));
}

static void check_ferry(ferry_result result, const char *call) {
    if (result != FERRY_OK)
        die(call, ferry_last_error());
}

#define CUDA_CALL(name, ...) check_cuda(name(__VA_ARGS__), #name)
#define NCCL_CALL(name, ...) check_nccl(name(__VA_ARGS__), #name)
#define FERRY_CALL(name, ...) check_ferry(name(__VA_ARGS__), #name)

static void *loaded(void *address) {
    if (!address)
        die("cannot load a library", dlerror());
    return address;
}

#define FIND(name, ...) (name) = loaded(dlsym(library, #name));

static void load_cuda(void) {
    /* Otherwise streams share hardware queues, and a first launch waits for spinning kernels. */
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    setenv("CUDA_MODULE_LOADING", "EAGER", 0);
    void *library = loaded(dlopen("libcuda.so.1", RTLD_NOW));
    CUDA_FUNCTIONS(FIND)
    CUDA_CALL(cuInit, 0);
}

static void load_nccl(void) {
    void *library = loaded(dlopen(plan.nccl_path, RTLD_NOW));
    NCCL_FUNCTIONS(FIND)
    FIND(ncclGetErrorString, int)
}

/* ---- The data ---- */

/* Both halves of a word hold (its index + seed) % PERIOD. Sums of MAX_RANKS such values are exact
 * in bf16, so the order of a reduction does not matter. */
enum { PERIOD = 31, FILL_THREADS = 256, FILL_BLOCKS = 256 };
static const char fill_ptx[] =
    ".version 6.3\n"
    ".target sm_70\n"
    ".address_size 64\n"
    ".visible .entry fill(.param .u64 p_data, .param .u32 p_words, .param .u32 p_seed) {\n"
    "    .reg .pred %ended;\n"
    "    .reg .b32 %words, %seed, %at, %block, %width, %step, %value, %low;\n"
    "    .reg .f32 %real;\n"
    "    .reg .b64 %data, %to;\n"
    "    ld.param.u64 %data, [p_data];\n"
    "    ld.param.u32 %words, [p_words];\n"
    "    ld.param.u32 %seed, [p_seed];\n"
    "    cvta.to.global.u64 %data, %data;\n"
    "    mov.u32 %at, %tid.x;\n"
    "    mov.u32 %block, %ctaid.x;\n"
    "    mov.u32 %width, %ntid.x;\n"
    "    mov.u32 %step, %nctaid.x;\n"
    "    mad.lo.u32 %at, %block, %width, %at;\n"
    "    mul.lo.u32 %step, %step, %width;\n"
    "next:\n"
    "    setp.ge.u32 %ended, %at, %words;\n"
    "    @%ended ret;\n"
    "    add.u32 %value, %at, %seed;\n"
    "    rem.u32 %value, %value, 31;\n"
    "    cvt.rn.f32.u32 %real, %value;\n"
    "    mov.b32 %value, %real;\n"
    "    shr.u32 %low, %value, 16;\n"
    "    or.b32 %value, %value, %low;\n"
    "    mad.wide.u32 %to, %at, 4, %data;\n"
    "    st.global.u32 [%to], %value;\n"
    "    add.u32 %at, %at, %step;\n"
    "    bra next;\n"
    "}\n";

static unsigned seed_of(int rank, int link) {
    return (unsigned)(7 * rank + link);
}

static uint32_t expected_word(const struct rank *self, const struct chain *chain, size_t at) {
    int first = 0, end = plan.ranks;
    if (chain->op == ALL_GATHER) {
        first = (int)(at / chain->block);
        end = first + 1;
        at %= chain->block;
    } else if (chain->op == REDUCE_SCATTER) {
        at += (size_t)self->number * chain->block;
    }
    float sum = 0;
    for (int rank = first; rank < end; rank++)
        sum += (float)((at + seed_of(rank, chain->links - 1)) % PERIOD);
    uint32_t bits;
    memcpy(&bits, &sum, sizeof bits);
    return bits | bits >> 16;
}

/* A block is right if its first period is, and the rest repeats it. */
static bool is_right(const struct rank *self, const struct chain *chain, size_t start) {
    const uint32_t *block = self->result + start;
    for (size_t at = 0; at < PERIOD && at < chain->block; at++)
        if (block[at] != expected_word(self, chain, start + at))
            return false;
    return chain->block <= PERIOD ||
           memcmp(block, block + PERIOD, (chain->block - PERIOD) * sizeof *block) == 0;
}

static void check_result(const struct rank *self, const struct chain *chain) {
    CUDA_CALL(cuMemcpyDtoHAsync_v2, self->result, self->output, chain->output * sizeof(uint32_t),
              self->stream);
    CUDA_CALL(cuStreamSynchronize, self->stream);
    for (size_t start = 0; start < chain->output; start += chain->block) {
        if (is_right(self, chain, start))
            continue;
        size_t at = start;
        while (self->result[at] == expected_word(self, chain, at))
            at++;
        char why[200];
        snprintf(why, sizeof why, "%s %s is wrong on rank %d: word %zu of %zu is %08x, not %08x",
                 mode_names[chain->replay ? GRAPH : EAGER], op_names[chain->op], self->number, at,
                 chain->output, self->result[at], expected_word(self, chain, at));
        die(library_names[chain->library], why);
    }
}

/* ---- Chains ---- */

static struct chain chain_of(enum library library, enum op op, size_t bytes, int links) {
    size_t blocks = op == ALL_REDUCE ? 1 : (size_t)plan.ranks;
    size_t block = bytes / sizeof(uint32_t) / blocks;
    return (struct chain){.library = library,
                          .op = op,
                          .block = block,
                          .input = op == REDUCE_SCATTER ? block * blocks : block,
                          .output = op == ALL_GATHER ? block * blocks : block,
                          .links = links};
}

static void call_ferry(const struct rank *self, enum op op, size_t count) {
    if (op == ALL_REDUCE)
        FERRY_CALL(ferry_all_reduce, self->input, self->output, count, FERRY_BFLOAT16, FERRY_SUM,
                   self->comm, &self->options);
    else if (op == ALL_GATHER)
        FERRY_CALL(ferry_all_gather, self->input, self->output, count, FERRY_BFLOAT16, self->comm,
                   &self->options);
    else
        FERRY_CALL(ferry_reduce_scatter, self->input, self->output, count, FERRY_BFLOAT16,
                   FERRY_SUM, self->comm, &self->options);
}

static void call_nccl(const struct rank *self, enum op op, size_t count) {
    if (op == ALL_REDUCE)
        NCCL_CALL(ncclAllReduce, self->input, self->output, count, NCCL_BFLOAT16, NCCL_SUM,
                  self->nccl, self->stream);
    else if (op == ALL_GATHER)
        NCCL_CALL(ncclAllGather, self->input, self->output, count, NCCL_BFLOAT16, self->nccl,
                  self->stream);
    else
        NCCL_CALL(ncclReduceScatter, self->input, self->output, count, NCCL_BFLOAT16, NCCL_SUM,
                  self->nccl, self->stream);
}

static void queue_links(const struct rank *self, const struct chain *chain) {
    void *data = self->input;
    unsigned words = (unsigned)chain->input, blocks = (words + FILL_THREADS - 1) / FILL_THREADS;
    for (int link = 0; link < chain->links; link++) {
        unsigned seed = seed_of(self->number, link);
        CUDA_CALL(cuLaunchKernel, self->fill, blocks < FILL_BLOCKS ? blocks : FILL_BLOCKS, 1, 1,
                  FILL_THREADS, 1, 1, 0, self->stream, (void *[]){&data, &words, &seed}, NULL);
        (chain->library == FERRY ? call_ferry : call_nccl)(self, chain->op, 2 * chain->block);
    }
}

/* Graphs are never destroyed. NCCL would free their memory in a later call, and so wait for
 * another rank's kernel, which waits for that call. */
static void capture(const struct rank *self, struct chain *chain) {
    void *graph;
    CUDA_CALL(cuStreamBeginCapture_v2, self->stream, CAPTURE_RELAXED);
    queue_links(self, chain);
    CUDA_CALL(cuStreamEndCapture, self->stream, &graph);
    CUDA_CALL(cuGraphInstantiateWithFlags, &chain->replay, graph, 0);
    CUDA_CALL(cuGraphUpload, chain->replay, self->stream);
}

/* ---- Timing ---- */

/* A barrier that spins, as one that sleeps would let the ranks start far apart. */
static void meet(void) {
    static atomic_int arrivals;
    int all = (atomic_fetch_add(&arrivals, 1) / plan.ranks + 1) * plan.ranks;
    while (atomic_load(&arrivals) < all)
        sched_yield();
}

static double now_us(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

/* Gives the slowest rank's time for a link. Kernels spin only between the two meetings. */
static double run(struct rank *self, const struct chain *chain) {
    CUDA_CALL(cuMemsetD32Async, self->output, ~0U, chain->output, self->stream);
    CUDA_CALL(cuStreamSynchronize, self->stream);
    meet();
    double began = now_us();
    if (chain->replay)
        CUDA_CALL(cuGraphLaunch, chain->replay, self->stream);
    else
        queue_links(self, chain);
    CUDA_CALL(cuStreamSynchronize, self->stream);
    self->elapsed = now_us() - began;
    meet();
    double slowest = 0;
    for (int rank = 0; rank < plan.ranks; rank++)
        slowest = ranks[rank].elapsed > slowest ? ranks[rank].elapsed : slowest;
    return slowest / chain->links;
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *times, int count) {
    qsort(times, (size_t)count, sizeof *times, compare);
    return times[count / 2];
}

static struct chain warm_chain(struct rank *self, enum library library, enum op op, enum mode mode,
                               size_t bytes) {
    /* A library may connect or allocate in its first call of a kind. */
    struct chain chain = chain_of(library, op, bytes, 1);
    run(self, &chain);
    size_t links = CHAIN_BYTES / bytes;
    chain.links = links > MAX_LINKS ? MAX_LINKS : links < 2 ? 2 : (int)links;
    if (mode == GRAPH)
        capture(self, &chain);
    run(self, &chain);
    return chain;
}

static void measure(struct rank *self, enum op op, enum mode mode, size_t bytes) {
    int libraries = plan.libraries;
    int samples =
        bytes >= CHAIN_BYTES && plan.samples > LARGE_SAMPLES ? LARGE_SAMPLES : plan.samples;
    struct chain chains[LIBRARIES];
    double times[LIBRARIES][MAX_SAMPLES];
    for (int library = 0; library < libraries; library++)
        chains[library] = warm_chain(self, library, op, mode, bytes);
    for (int sample = 0; sample < samples; sample++)
        for (int library = 0; library < libraries; library++) {
            alarm(STALL_SECONDS);
            usleep(PAUSE_US); /* lets the other library's threads stop spinning */
            times[library][sample] = run(self, &chains[library]);
            if (sample == samples - 1)
                check_result(self, &chains[library]);
        }
    meet();
    if (self->number != 0)
        return;
    double ferry = median(times[FERRY], samples);
    printf("%-14s %-5s %10zu %10.2f", op_names[op], mode_names[mode], bytes, ferry);
    if (libraries > NCCL) {
        double nccl = median(times[NCCL], samples);
        printf(" %10.2f %10.2f", nccl, nccl / ferry);
    }
    putchar('\n');
    fflush(stdout);
}

/* ---- The ranks ---- */

static ferry_unique_id ferry_id;
static struct nccl_id nccl_id;

static void on_error(void *context, ferry_result result, const char *message) {
    (void)context, (void)result;
    die("Ferry", message);
}

static void on_stall(int signal) {
    static const char message[] = "bench_beside_nccl: the ranks have stalled\n";
    (void)signal;
    (void)!write(STDERR_FILENO, message, sizeof message - 1);
    _exit(1);
}

static void *run_rank(void *argument) {
    struct rank *self = argument;
    CUDA_CALL(cuCtxSetCurrent, self->context);
    ferry_config config = {
        .size = sizeof config, .timeout_ms = STALL_SECONDS * 1000 / 2, .on_error = on_error};
    FERRY_CALL(ferry_comm_create_from_id, &self->comm, plan.ranks, &ferry_id, self->number,
               &config);
    /* Ferry moves to its kernels after a few calls that all ranks have finished. */
    struct chain first = chain_of(FERRY, ALL_REDUCE, WARM_UP_BYTES, 1);
    for (int call = 0; call < WARM_UP_CALLS; call++)
        run(self, &first);
    if (plan.nccl_path)
        NCCL_CALL(ncclCommInitRank, &self->nccl, plan.ranks, nccl_id, self->number);
    for (int mode = 0; mode < MODES; mode++)
        for (int op = 0; op < OPS; op++)
            for (int at = 0; at < plan.size_count; at++)
                if (plan.modes >> mode & 1 && plan.ops >> op & 1)
                    measure(self, op, mode, plan.sizes[at]);
    FERRY_CALL(ferry_comm_destroy, self->comm);
    return NULL;
}

static void set_up(struct rank *self, int card) {
    int device;
    void *module;
    CUDA_CALL(cuDeviceGet, &device, card);
    CUDA_CALL(cuDevicePrimaryCtxRetain, &self->context, device);
    CUDA_CALL(cuCtxSetCurrent, self->context);
    CUDA_CALL(cuStreamCreate, &self->stream, NON_BLOCKING_STREAM);
    CUDA_CALL(cuModuleLoadData, &module, fill_ptx);
    CUDA_CALL(cuModuleGetFunction, &self->fill, module, "fill");
    CUDA_CALL(cuMemAlloc_v2, &self->input, plan.largest);
    CUDA_CALL(cuMemAlloc_v2, &self->output, plan.largest);
    self->result = malloc(plan.largest);
    if (!self->result)
        die("malloc", "out of memory");
    self->options = (ferry_options){.size = sizeof self->options, .stream = self->stream};
}

/* ---- Arguments ---- */

static size_t parse_number(const char *text, size_t least, size_t most) {
    char *unit;
    size_t number = strtoull(text, &unit, 10);
    int shift = *unit == 'K' ? 10 : *unit == 'M' ? 20 : *unit == 'G' ? 30 : 0;
    if (unit[shift != 0] || number > most >> shift || number << shift < least) {
        char why[80];
        snprintf(why, sizeof why, "not a number from %zu to %zu", least, most);
        die(text, why);
    }
    return number << shift;
}

static unsigned parse_names(char *list, const char *const *names, int count) {
    unsigned chosen = 0;
    for (char *name; (name = strsep(&list, ","));) {
        int at = 0;
        while (at < count && strcmp(name, names[at]) != 0)
            at++;
        if (at == count)
            die(name, "no such op or mode");
        chosen |= 1U << at;
    }
    return chosen;
}

static void parse_sizes(char *list) {
    for (char *text; (text = strsep(&list, ","));) {
        if (plan.size_count == MAX_SIZES)
            die("--sizes", "too many");
        size_t bytes = parse_number(text, MAX_RANKS * sizeof(uint32_t), (size_t)4 << 30);
        plan.sizes[plan.size_count++] = bytes;
        plan.largest = bytes > plan.largest ? bytes : plan.largest;
    }
}

static _Noreturn void exit_with_usage(bool was_asked) {
    fprintf(was_asked ? stdout : stderr, "%s\n", usage);
    exit(was_asked ? 0 : 2);
}

static void parse_arguments(int argc, char **argv) {
    static const struct option options[] = {
        {"nccl", required_argument, NULL, 'l'},    {"ranks", required_argument, NULL, 'n'},
        {"samples", required_argument, NULL, 'r'}, {"ops", required_argument, NULL, 'o'},
        {"modes", required_argument, NULL, 'm'},   {"sizes", required_argument, NULL, 's'},
        {"help", no_argument, NULL, 'h'},          {0}};
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;)
        if (option == 'l')
            plan.nccl_path = optarg;
        else if (option == 'n')
            plan.ranks = (int)parse_number(optarg, 1, MAX_RANKS);
        else if (option == 'r')
            plan.samples = (int)parse_number(optarg, 1, MAX_SAMPLES);
        else if (option == 'o')
            plan.ops = parse_names(optarg, op_names, OPS);
        else if (option == 'm')
            plan.modes = parse_names(optarg, mode_names, MODES);
        else if (option == 's')
            parse_sizes(optarg);
        else
            exit_with_usage(option == 'h');
    if (optind < argc)
        exit_with_usage(false);
    if (plan.size_count == 0)
        parse_sizes((char[]){"8K,32K,128K,512K,2M,16M,64M,256M"});
    plan.libraries = plan.nccl_path ? LIBRARIES : 1;
}

int main(int argc, char **argv) {
    parse_arguments(argc, argv);
    signal(SIGALRM, on_stall);
    alarm(START_SECONDS);
    load_cuda();
    int cards;
    CUDA_CALL(cuDeviceGetCount, &cards);
    bool is_shared = cards < plan.ranks;
    /* The ranks' streams are made before the libraries' own, to get a hardware queue each. */
    for (int rank = 0; rank < plan.ranks; rank++) {
        ranks[rank].number = rank;
        set_up(&ranks[rank], is_shared ? 0 : rank);
    }
    /* Devices open one by one, as the check of each runs kernels that spin, and frees memory. */
    for (int rank = 0; rank < plan.ranks; rank++)
        FERRY_CALL(ferry_device_open, "cuda", is_shared ? 0 : rank, &ranks[rank].options.device);
    setenv("FERRY_INTERFACE", "lo", 1); /* the id then stays off the network */
    FERRY_CALL(ferry_unique_id_create, &ferry_id, NULL);
    if (plan.nccl_path) {
        load_nccl();
        NCCL_CALL(ncclGetUniqueId, &nccl_id);
    }
    printf("# %d ranks on %s, microseconds a link\n", plan.ranks,
           is_shared ? "one card" : "a card each");
    printf("# op           mode       bytes      Ferry%s\n",
           plan.nccl_path ? "       NCCL NCCL/Ferry" : "");
    fflush(stdout);
    pthread_t threads[MAX_RANKS];
    int count = plan.ranks;
    for (int rank = 0; rank < count; rank++)
        if (pthread_create(&threads[rank], NULL, run_rank, &ranks[rank]) != 0)
            die("pthread_create", "cannot start a rank");
    for (int rank = 0; rank < count; rank++)
        pthread_join(threads[rank], NULL);
    _exit(0); /* NCCL's communicators cannot end while their graphs exist */
}
