/* Sums a vector across ranks:  ferry run -n 4 build/example_all_reduce */
#include <ferry.h>

#include <stdio.h>
#include <stdlib.h>

static void check(ferry_result result) {
    if (result != FERRY_OK) {
        fprintf(stderr, "%s\n", ferry_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(void) {
    ferry_comm *comm;
    check(ferry_comm_create_from_env(&comm, NULL));
    int rank = ferry_comm_rank(comm);

    float values[3] = {1, (float)rank, (float)(rank * rank)};
    check(ferry_all_reduce(values, values, 3, FERRY_FLOAT32, FERRY_SUM, comm, NULL));

    /* The same call with a request returns at once. */
    int highest;
    ferry_request *request;
    check(ferry_all_reduce(&rank, &highest, 1, FERRY_INT32, FERRY_MAX, comm,
                           FERRY_OPTIONS(.request = &request)));
    check(ferry_wait(request, FERRY_FOREVER));
    ferry_request_free(request);

    printf("rank %d: sums %g %g %g, highest rank %d\n", rank, values[0], values[1], values[2],
           highest);
    check(ferry_comm_destroy(comm));
    return EXIT_SUCCESS;
}
