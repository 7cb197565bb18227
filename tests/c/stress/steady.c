/* steady WORDS
 *
 * A rank that sums over and over, for tests that do things to a running job. It prints "running"
 * after its first sum, and the number of sums once any rank's stdin has ended. */
#include "net/socket.h"
#include "suite/suite.h"

int main(int count, char **arguments) {
    CHECK(count == 2);
    size_t words = strtoull(arguments[1], NULL, 10);
    uint32_t *data = allocate(words * sizeof *data);
    OK(ferry_comm_create_from_env(&comm, NULL));
    rank = ferry_comm_rank(comm);
    size = ferry_comm_size(comm);
    int sums = 0;
    for (bool stops = false; !stops; sums++) {
        fill_pattern(data, words, rank, sums);
        OK(ferry_all_reduce(data, data, words, FERRY_UINT32, FERRY_SUM, comm, NULL));
        check_sum(data, words, sums);
        CHECK(sums || (puts("running") >= 0 && fflush(stdout) == 0));
        sleep_for(5 * MILLISECOND);
        stops = socket_is_readable(STDIN_FILENO);
        OK(ferry_all_reduce(&stops, &stops, 1, FERRY_BOOL, FERRY_MAX, comm, NULL));
    }
    OK(ferry_comm_destroy(comm));
    free(data);
    printf("%d\n", sums);
    return EXIT_SUCCESS;
}
