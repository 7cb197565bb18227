/* Compares two builds of libferry. Each rank loads both and times them turn by turn, so that the
 * machine's changing speed affects both alike.
 *
 *   bench_two_builds OLD.so NEW.so cpu|cuda RANKS [SAMPLES]
 */
#include "ferry.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { BUILDS = 2, MAX_SAMPLES = 1001, MAX_KEYS = 16, TEXT_BYTES = 1024, PAUSE_US = 3000 };
static const size_t sizes[] = {8,       256,     4 << 10,  64 << 10, 256 << 10,
                               1 << 20, 4 << 20, 16 << 20, 256 << 20};
#define SIZE_COUNT (sizeof sizes / sizeof *sizes)

#define FUNCTIONS(X)                                                                               \
    X(last_error)                                                                                  \
    X(comm_create)                                                                                 \
    X(comm_destroy)                                                                                \
    X(device_open)                                                                                 \
    X(device_release)                                                                              \
    X(barrier)                                                                                     \
    X(all_reduce)                                                                                  \
    X(send)                                                                                        \
    X(recv)

struct build {
#define DECLARE(name) __typeof__(ferry_##name) *(name);
    FUNCTIONS(DECLARE)
    ferry_comm *comm;
    ferry_options options;
};

struct store {
    pthread_mutex_t lock;
    char keys[MAX_KEYS][TEXT_BYTES], values[MAX_KEYS][TEXT_BYTES];
};

static int rank, size;
static void *cuda;
static float *host, *input, *output;

static void require(bool condition, const char *why_not) {
    if (condition)
        return;
    fprintf(stderr, "bench_two_builds: %s\n", why_not);
    _exit(1);
}

#define FERRY(build, name, ...)                                                                    \
    do {                                                                                           \
        if ((build)->name(__VA_ARGS__) != FERRY_OK)                                                \
            require(false, (build)->last_error());                                                 \
    } while (0)
#define CUDA(name, type, ...) require(((int(*) type)dlsym(cuda, name))(__VA_ARGS__) == 0, name)

/* ---- Start-up ---- */

static char *value_of(struct store *store, const char *key) {
    int at = 0;
    while (*store->keys[at] && strcmp(store->keys[at], key) != 0)
        require(++at < MAX_KEYS, "the store is full");
    snprintf(store->keys[at], TEXT_BYTES, "%s", key);
    return store->values[at];
}

static const char *store_set(void *context, const char *key, const char *value) {
    struct store *store = context;
    pthread_mutex_lock(&store->lock);
    snprintf(value_of(store, key), TEXT_BYTES, "%s", value);
    pthread_mutex_unlock(&store->lock);
    return NULL;
}

static const char *store_get(void *context, const char *key, char *value, size_t capacity) {
    struct store *store = context;
    pthread_mutex_lock(&store->lock);
    snprintf(value, capacity, "%s", value_of(store, key));
    pthread_mutex_unlock(&store->lock);
    return NULL;
}

static void open_build(struct build *build, const char *path, struct store *store) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    require(library, dlerror());
#define FIND(name) build->name = dlsym(library, "ferry_" #name);
    FUNCTIONS(FIND)
    /* The first release takes only options of its own size. */
    build->options = (ferry_options){.size = offsetof(ferry_options, flags)};
    if (cuda) {
        FERRY(build, device_open, "cuda", 0, &build->options.device);
        CUDA("cuStreamCreate", (void **, unsigned), &build->options.stream, 1);
    }
    FERRY(build, comm_create, &build->comm, size, &(ferry_store){store, store_set, store_get}, rank,
          NULL);
}

static float value_at(int of_rank, size_t at) {
    return (float)((at + 7 * (size_t)of_rank) % 251);
}

static void allocate(size_t bytes) {
    host = malloc(bytes);
    require(host, "out of memory");
    for (size_t at = 0; at < bytes / sizeof *host; at++)
        host[at] = value_at(rank, at);
    if (!cuda) {
        input = host;
        output = host = malloc(bytes);
        require(host, "out of memory");
        return;
    }
    void *context;
    CUDA("cuInit", (unsigned), 0);
    CUDA("cuDevicePrimaryCtxRetain", (void **, int), &context, 0);
    CUDA("cuCtxSetCurrent", (void *), context);
    CUDA("cuMemAlloc_v2", (float **, size_t), &input, bytes);
    CUDA("cuMemAlloc_v2", (float **, size_t), &output, bytes);
    CUDA("cuMemcpyHtoD_v2", (void *, void *, size_t), input, host, bytes);
}

/* ---- What is timed ---- */

static void all_reduce(struct build *build, size_t count) {
    FERRY(build, all_reduce, input, output, count, FERRY_FLOAT32, FERRY_SUM, build->comm,
          cuda ? &build->options : NULL);
}

static float sum_at(size_t at) {
    float sum = 0;
    for (int peer = 0; peer < size; peer++)
        sum += value_at(peer, at);
    return sum;
}

static void ping_pong(struct build *build, size_t count) {
    for (int turn = 0; turn < 2; turn++)
        if (rank % 2 == turn)
            FERRY(build, send, input, count, FERRY_FLOAT32, rank ^ 1, build->comm,
                  cuda ? &build->options : NULL);
        else
            FERRY(build, recv, output, count, FERRY_FLOAT32, rank ^ 1, build->comm,
                  cuda ? &build->options : NULL);
}

static float partners_at(size_t at) {
    return value_at(rank ^ 1, at);
}

static const struct call {
    const char *name;
    void (*run)(struct build *, size_t count);
    float (*expected)(size_t at);
} calls[] = {{"all_reduce", all_reduce, sum_at}, {"ping-pong", ping_pong, partners_at}};

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

static double sample(struct build *build, const struct call *call, size_t bytes, int repeats) {
    usleep(PAUSE_US); /* lets the other build's threads stop spinning */
    /* A rank that slept in the first barrier is awake for the second. */
    FERRY(build, barrier, build->comm, NULL);
    FERRY(build, barrier, build->comm, NULL);
    double began = now();
    for (int i = 0; i < repeats; i++)
        call->run(build, bytes / sizeof(float));
    if (cuda)
        CUDA("cuStreamSynchronize", (void *), build->options.stream);
    return (now() - began) / repeats;
}

static void check(struct build *build, const struct call *call, size_t bytes) {
    memset(host, 0xff, bytes);
    if (cuda) {
        CUDA("cuMemcpyHtoD_v2", (void *, void *, size_t), output, host, bytes);
        CUDA("cuStreamSynchronize", (void *), NULL);
    }
    sample(build, call, bytes, 1);
    if (cuda)
        CUDA("cuMemcpyDtoH_v2", (void *, void *, size_t), host, output, bytes);
    for (size_t at = 0; at < bytes / sizeof *host; at++)
        require(host[at] == call->expected(at), "a result is wrong");
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void measure(struct build *builds, const struct call *call, size_t bytes, int samples) {
    static double times[BUILDS + 1][MAX_SAMPLES]; /* the last row has the ratios */
    int repeats = 1 + (int)((cuda ? 4 << 20 : 8 << 20) / (bytes + (cuda ? 256 << 10 : 16 << 10)));
    samples = bytes > 16 << 20 ? 1 + samples / 4 : samples;
    for (int which = 0; which < BUILDS; which++)
        check(&builds[which], call, bytes);
    for (int at = 0; at < samples; at++) {
        /* Old, new, new, old: each build goes first once, and a steady drift cancels out. */
        for (int which = 0; which < BUILDS; which++)
            times[which][at] = sample(&builds[which], call, bytes, repeats) / 2;
        for (int which = BUILDS - 1; which >= 0; which--)
            times[which][at] += sample(&builds[which], call, bytes, repeats) / 2;
        times[BUILDS][at] = times[1][at] / times[0][at];
    }
    for (int row = 0; row <= BUILDS; row++)
        qsort(times[row], (size_t)samples, sizeof(double), compare);
    if (rank == 0)
        printf("%-10s %10zu %10.2f %10.2f %7.3f  %.3f to %.3f\n", call->name, bytes,
               times[0][samples / 2], times[1][samples / 2], times[BUILDS][samples / 2],
               times[BUILDS][samples / 4], times[BUILDS][samples * 3 / 4]);
    fflush(stdout);
}

static void run_rank(char **paths, bool uses_cuda, struct store *stores, int samples) {
    if (uses_cuda) {
        cuda = dlopen("libcuda.so.1", RTLD_NOW);
        require(cuda, dlerror());
    }
    allocate(sizes[SIZE_COUNT - 1]);
    struct build builds[BUILDS];
    for (int which = 0; which < BUILDS; which++)
        open_build(&builds[which], paths[which], &stores[which]);
    if (rank == 0)
        puts("call            bytes    old, us    new, us new/old  its quartiles");
    for (size_t call = 0; call < sizeof calls / sizeof *calls; call++)
        for (size_t at = 0; at < SIZE_COUNT; at++)
            measure(builds, &calls[call], sizes[at], samples);
    for (int which = 0; which < BUILDS; which++) {
        FERRY(&builds[which], comm_destroy, builds[which].comm);
        builds[which].device_release(builds[which].options.device);
    }
}

int main(int argc, char **argv) {
    require(argc == 5 || argc == 6, "give OLD.so NEW.so cpu|cuda RANKS [SAMPLES]");
    size = (int)strtol(argv[4], NULL, 10);
    int samples = argc == 6 ? (int)strtol(argv[5], NULL, 10) : 11;
    require(size > 0 && size % 2 == 0, "RANKS must be even");
    require(samples > 0 && samples <= MAX_SAMPLES, "SAMPLES must be from 1 to 1001");
    struct store *stores = mmap(NULL, BUILDS * sizeof *stores, PROT_READ | PROT_WRITE,
                                MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(stores != MAP_FAILED, "out of memory");
    pthread_mutexattr_t shared;
    pthread_mutexattr_init(&shared);
    pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    for (int which = 0; which < BUILDS; which++)
        pthread_mutex_init(&stores[which].lock, &shared);
    for (rank = 0; rank < size; rank++)
        if (fork() == 0) {
            run_rank(argv + 1, strcmp(argv[3], "cuda") == 0, stores, samples);
            return 0;
        }
    int failed = 0;
    for (int status; wait(&status) > 0;)
        failed |= status != 0;
    return failed;
}
