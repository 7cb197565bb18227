#include "command.h"

#include "base/thread.h"
#include "check.h"
#include "faults.h"

struct event *event_create(void) {
    struct event *event = allocate(sizeof *event);
    atomic_init(&event->references, 1);
    return event;
}

struct event *event_retain(struct event *event) {
    if (event)
        atomic_fetch_add(&event->references, 1);
    return event;
}

void event_drop(struct event *event) {
    if (event && atomic_fetch_sub(&event->references, 1) == 1)
        free(event);
}

static bool must_wait(const struct command *command) {
    if (command->kind == WAIT_EVENT)
        return !atomic_load(&command->event->done);
    return command->kind == WAIT_WORD && (int32_t)(atomic_load(command->word) - command->value) < 0;
}

__attribute__((no_sanitize("thread"))) static void copy_unwatched(volatile char *to,
                                                                  const char *from, size_t bytes) {
    while (bytes--)
        *to++ = *from++;
}

static void work(const struct command *command, uint64_t *random) {
    /* Slow uploads expose a stream that goes on while they still read its buffer. */
    if (command->is_upload && atomic_load(&sim.copies_may_race))
        sleep_for(3 * MILLISECOND);
    if (command->kind == COPY && atomic_load(&sim.copies_may_race))
        copy_unwatched(command->to, command->from, command->bytes);
    else if (command->kind == COPY)
        memcpy(command->to, command->from, command->bytes);
    else if (command->kind == SIGNAL_EVENT)
        atomic_store(&command->event->done, true);
    else if (command->kind == WRITE_WORD)
        atomic_store(command->word, command->value);
    if (command->flips)
        ((unsigned char *)command->to)[next_random(random) % command->bytes] ^= 4;
}

void command_execute(const struct command *command, uint64_t *random) {
    if (command->kind != NOTHING && next_random(random) % 16 == 0)
        sleep_for((int64_t)(next_random(random) % 300) * MICROSECOND);
    for (int64_t nap = 20; !atomic_load(&sim.broken) && must_wait(command); nap += nap < 200)
        sleep_for(nap * MICROSECOND);
    if (command->kind == CALL)
        command->call(command->argument, next_random(random));
    else if (!atomic_load(&sim.broken))
        work(command, random);
    event_drop(command->event);
    if (command->owns_argument)
        free(command->argument);
}
