/* A library for LD_PRELOAD, as the ranks of torchrun or mpirun are not Ferry's children. It runs
 * before main, whatever the language, so no script has read LOCAL_RANK and no driver its mask. */
#include "run/rank.h"

/* glibc gives a constructor the program's arguments. */
__attribute__((constructor)) static void before_main(int count, char **arguments) {
    (void)count;
    isolate_if_rank(arguments);
}
