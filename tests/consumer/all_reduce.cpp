// examples/all_reduce.c in C++, which has no FERRY_OPTIONS.
#include <ferry.h>

#include <cstdio>
#include <cstdlib>

static void check(ferry_result result) {
    if (result != FERRY_OK) {
        std::fprintf(stderr, "%s\n", ferry_last_error());
        std::exit(EXIT_FAILURE);
    }
}

int main() {
    ferry_comm *comm;
    check(ferry_comm_create_from_env(&comm, nullptr));
    int rank = ferry_comm_rank(comm), highest;
    int values[] = {1, rank, rank * rank};
    check(ferry_all_reduce(values, values, 3, FERRY_INT32, FERRY_SUM, comm, nullptr));

    ferry_options options{};
    options.size = sizeof options;
    check(ferry_all_reduce(&rank, &highest, 1, FERRY_INT32, FERRY_MAX, comm, &options));
    std::printf("rank %d: sums %d %d %d, highest rank %d\n", rank, values[0], values[1], values[2],
                highest);
    check(ferry_comm_destroy(comm));
}
