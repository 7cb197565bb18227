/* Times a float32 all-reduce on the CPU, and checks it. The same loop serves Ferry and, built with
 * -DWITH_MPI, any MPI. Takes sizes in bytes, and prints microseconds for each on one line. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { WARM_UPS = 2, SAMPLES = 5, PERIOD = 1021, PAGE = 4096 };
#define BYTES_A_SAMPLE ((size_t)32 << 20)
#define MAX_CALLS 2000

static int rank, size;

static void require(int holds, const char *otherwise) {
    if (holds)
        return;
    fprintf(stderr, "rank %d: %s\n", rank, otherwise);
    exit(EXIT_FAILURE);
}

#ifdef WITH_MPI
#include <mpi.h>

static void start(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
}

static void sum(const float *send, float *recv, size_t count) {
    MPI_Allreduce(send, recv, (int)count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static double highest(double value) {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return value;
}

static void finish(void) {
    MPI_Finalize();
}
#else
#include <ferry.h>

static ferry_comm *comm;

static void check(ferry_result result) {
    if (result != FERRY_OK)
        require(0, ferry_last_error());
}

static void start(void) {
    check(ferry_comm_create_from_env(&comm, NULL));
    rank = ferry_comm_rank(comm);
    size = ferry_comm_size(comm);
}

static void sum(const float *send, float *recv, size_t count) {
    check(ferry_all_reduce(send, recv, count, FERRY_FLOAT32, FERRY_SUM, comm, NULL));
}

static double highest(double value) {
    check(ferry_all_reduce(&value, &value, 1, FERRY_FLOAT64, FERRY_MAX, comm, NULL));
    return value;
}

static void finish(void) {
    check(ferry_comm_destroy(comm));
}
#endif

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

/* Microseconds a call, on the slowest rank. */
static double take_sample(const float *send, float *recv, size_t count) {
    size_t calls = BYTES_A_SAMPLE / (count * sizeof *send);
    calls = calls < 1 ? 1 : calls > MAX_CALLS ? MAX_CALLS : calls;
    memset(recv, 0xff, count * sizeof *recv);
    /* A rank that slept in the first is awake for the second. */
    highest(highest(0));
    double began = microseconds();
    for (size_t call = 0; call < calls; call++)
        sum(send, recv, count);
    double each = highest((microseconds() - began) / (double)calls);
    size_t ranks = (size_t)size, offsets = ranks * (ranks + 1) / 2, wrong = 0;
    for (size_t i = 0; i < count; i++)
        wrong += recv[i] != (float)(i % PERIOD * ranks + offsets);
    require(!wrong, "the sum is wrong");
    return each;
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double measure(size_t bytes) {
    size_t count = bytes / sizeof(float), room = (bytes / PAGE + 1) * PAGE;
    require(count > 0 && count < 1U << 31, "a size must be from 4 bytes to 8 GiB");
    float *send = aligned_alloc(PAGE, room), *recv = aligned_alloc(PAGE, room);
    require(send && recv, "out of memory");
    for (size_t i = 0; i < count; i++)
        send[i] = (float)(i % PERIOD + (size_t)rank + 1);
    double samples[WARM_UPS + SAMPLES];
    for (int i = 0; i < WARM_UPS + SAMPLES; i++)
        samples[i] = take_sample(send, recv, count);
    free(send);
    free(recv);
    qsort(samples + WARM_UPS, SAMPLES, sizeof *samples, compare);
    return samples[WARM_UPS + SAMPLES / 2];
}

int main(int count, char **arguments) {
    start();
    for (int i = 1; i < count; i++) {
        double median = measure(strtoull(arguments[i], NULL, 10));
        if (rank == 0)
            printf("%.5g%c", median, i + 1 < count ? ' ' : '\n');
    }
    finish();
    return EXIT_SUCCESS;
}
