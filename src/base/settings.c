#include "base/settings.h"

#include "base/numbers.h"
#include "base/random.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum form { NUMBER, SIZE, CHOICE, CHOICES, PORT_RANGE, TEXT, SECRET };

static const struct row {
    const char *name;
    const char *fallback;
    const char *meaning;
    enum form form;
    uint64_t lowest, highest; /* of a number, or of a secret's length */
    const char *choices[6];
} table[SETTING_COUNT] = {
    [SETTING_TIMEOUT] =
        {"FERRY_TIMEOUT", "600",
         "Seconds that start-up or any one wait may last, if the program gives no timeout.", NUMBER,
         .lowest = 1, .highest = 1000000000},
    [SETTING_ORDER] =
        {"FERRY_ORDER", "stream",
         "stream: collectives are stream-ordered where the device allows it. host: never.", CHOICE,
         .choices = {"stream", "host"}},
    [SETTING_PATH] = {"FERRY_PATH", "auto",
                      "auto, or force one for tests: copy, kernel, or the kernel's checked, "
                      "fenced or stepped protocol.",
                      CHOICE,
                      .choices = {"auto", "copy", "kernel", "checked", "fenced", "stepped"}},
    [SETTING_THREADS] =
        {"FERRY_THREADS", "0",
         "Threads that sum and copy for a rank. 0 chooses by the rank's share of the cores.",
         NUMBER, .highest = MAX_THREADS},
    [SETTING_SLOT_BYTES] =
        {"FERRY_SLOT_BYTES", "8M",
         "Size of each of a rank's slots in shared memory. Rank 0's value counts.", SIZE,
         .lowest = MIN_SLOT_BYTES, .highest = MAX_SLOT_BYTES},
    [SETTING_ISA] = {"FERRY_ISA", "auto",
                     "Arithmetic: auto, scalar, portable, avx2 or avx512. All give the same bits.",
                     CHOICE, .choices = {"auto", "scalar", "portable", "avx2", "avx512"}},
    [SETTING_JOB_TOKEN] = {"FERRY_JOB_TOKEN", "",
                           "The secret that a rank must know to join its job. `ferry run` makes "
                           "one for its own host, so set yours for several hosts.",
                           SECRET, .highest = TOKEN_BYTES - 1},
    [SETTING_INTERFACE] =
        {"FERRY_INTERFACE", "",
         "The network interface to other hosts, in place of the one on the route to the store.",
         .form = TEXT},
    [SETTING_MEETING_PORT] =
        {"FERRY_MEETING_PORT", "0",
         "C programs on several hosts: rank 0's port. 0 takes MASTER_PORT + 1.", NUMBER,
         .highest = UINT16_MAX},
    [SETTING_PORTS] = {"FERRY_PORTS", "any",
                       "The TCP ports to listen at for other hosts: any, or a range such as "
                       "40000-40099.",
                       .form = PORT_RANGE},
    [SETTING_ENCRYPT] = {"FERRY_ENCRYPT", "1",
                         "0 only checksums the data between hosts. All ranks must agree.", CHOICE,
                         .choices = {"0", "1"}},
    [SETTING_ROUTE] = {"FERRY_ROUTE", "auto",
                       "The route to a card: auto, import, bounce or caller.", CHOICE,
                       .choices = {"auto", "import", "bounce", "caller"}},
    [SETTING_MAILBOX] = {"FERRY_MAILBOX", "auto",
                         "How kernels on Intel cards get shared memory: auto, dma-buf or memmap.",
                         CHOICE, .choices = {"auto", "dma-buf", "memmap"}},
    [SETTING_VERIFY] = {"FERRY_VERIFY", "0",
                        "1 checks data at every hop. One rank's 1 counts for its whole group.",
                        CHOICE, .choices = {"0", "1"}},
    [SETTING_TRACE] = {"FERRY_TRACE", "", "A folder for traces, made if missing.", .form = TEXT},
    [SETTING_BLOCKING] =
        {"FERRY_BLOCKING", "auto",
         "PyTorch: 1 makes every collective wait, 0 none, and auto those that must.", CHOICE,
         .choices = {"auto", "0", "1"}},
    [SETTING_ON_ERROR] =
        {"FERRY_ON_ERROR", "exit",
         "PyTorch and libnccl: exit or continue, when a stream-ordered call fails.", CHOICE,
         .choices = {"exit", "continue"}},
    [SETTING_NCCL_VERSION] = {"FERRY_NCCL_VERSION", "22809",
                              "libnccl: the version that it reports. 22809 means 2.28.9.", NUMBER,
                              .lowest = 20000, .highest = 99999},
    [SETTING_REPLACE] =
        {"FERRY_REPLACE", "none",
         "PyTorch: back ends to take over, of xccl, nccl, gloo and ccl. `ferry run` sets it.",
         CHOICES, .choices = {"xccl", "nccl", "gloo", "ccl", "none"}},
    [SETTING_CACHE_DIR] =
        {"FERRY_CACHE_DIR", "",
         "PyTorch: where the compiled shim is kept, in place of the user's cache folder.",
         .form = TEXT},
    [SETTING_LIBNCCL] = {"FERRY_LIBNCCL", "auto",
                         "Whether `ferry run` preloads Ferry's libnccl.so.2: on, off, or auto if "
                         "nccl is replaced.",
                         CHOICE, .choices = {"auto", "on", "off"}},
    [SETTING_CURE] = {"FERRY_CURE", "on",
                      "off sets none of the Intel driver's debug keys, and silences the warnings.",
                      CHOICE, .choices = {"on", "off"}},
    [SETTING_SNAPSHOT] = {"FERRY_SNAPSHOT", "",
                          "A snapshot to take the cards from, in place of this machine.",
                          .form = TEXT},
    [SETTING_ISOLATE] = {"FERRY_ISOLATE", "",
                         "Set by `ferry run --isolate`, to tell the ranks which GPUs there are.",
                         .form = TEXT},
    [SETTING_LOCAL_RANK] = {"FERRY_LOCAL_RANK", "",
                            "Set by `ferry run --isolate` in each rank: the real local rank.",
                            .form = TEXT},
    [SETTING_WARNED] = {"FERRY_WARNED", "",
                        "Unknown variables to warn of no more, with commas. Set after a warning.",
                        .form = TEXT},
};

/* Looks up the first `length` characters of `word` among the row's choices. The error quotes the
 * whole `value`. */
static ferry_result find_choice(const struct row *row, const char *value, const char *word,
                                size_t length, uint64_t *number) {
    struct text known = {0};
    for (*number = 0; row->choices[*number]; ++*number) {
        const char *choice = row->choices[*number];
        if (strlen(choice) == length && strncmp(word, choice, length) == 0)
            return FERRY_OK;
        text_add(&known, "%s%s", *number ? ", " : "", choice);
    }
    return fail(FERRY_INVALID_ARGUMENT, "%s is \"%.100s\"; it must be %s of %s", row->name, value,
                row->form == CHOICES ? "one or more" : "one", known.string);
}

static ferry_result read_choices(const struct row *row, const char *value, uint64_t *number) {
    for (const char *word = value;; word++) {
        size_t length = strcspn(word, row->form == CHOICES ? "," : "");
        TRY(find_choice(row, value, word, length, number));
        word += length;
        if (!*word)
            return FERRY_OK;
    }
}

static ferry_result read_port_range(const struct row *row, const char *value, uint64_t *number) {
    char first[8], last[8];
    uint64_t lowest, highest;
    int end = 0;
    if (strcmp(value, row->fallback) == 0)
        return FERRY_OK;
    if (sscanf(value, "%5[0-9]-%5[0-9]%n", first, last, &end) != 2 || value[end] ||
        !parse_number(first, &lowest) || !parse_number(last, &highest) || !lowest ||
        highest > UINT16_MAX || highest < lowest + MIN_PORTS - 1)
        return fail(FERRY_INVALID_ARGUMENT,
                    "%s is \"%.100s\"; it must be any, or a range of at least %d ports, such as "
                    "40000-40099",
                    row->name, value, MIN_PORTS);
    *number = lowest << PORT_RANGE_SHIFT | highest;
    return FERRY_OK;
}

static ferry_result read_row(const struct row *row, const char **text, uint64_t *number) {
    const char *value = getenv(row->name);
    *text = value && *value ? value : row->fallback;
    *number = 0;
    if (row->form == SECRET && strlen(*text) > row->highest)
        return fail(FERRY_INVALID_ARGUMENT, "%s is longer than %" PRIu64 " characters", row->name,
                    row->highest);
    if (row->form == TEXT || row->form == SECRET)
        return FERRY_OK;
    if (row->form == PORT_RANGE)
        return read_port_range(row, *text, number);
    if (row->form == CHOICE || row->form == CHOICES)
        return read_choices(row, *text, number);
    bool parsed = row->form == SIZE ? parse_size(*text, number) : parse_number(*text, number);
    if (parsed && *number >= row->lowest && *number <= row->highest)
        return FERRY_OK;
    return fail(FERRY_INVALID_ARGUMENT,
                "%s is \"%.100s\"; it must be a whole number from %" PRIu64 " to %" PRIu64 "%s",
                row->name, *text, row->lowest, row->highest,
                row->form == SIZE ? " (K and M are allowed)" : "");
}

ferry_result setting_read(enum setting setting, uint64_t *number) {
    return read_row(&table[setting], &(const char *){NULL}, number);
}

ferry_result settings_read(struct settings *settings) {
    for (int i = 0; i < SETTING_COUNT; i++)
        TRY(read_row(&table[i], &settings->text[i], &settings->number[i]));
    return FERRY_OK;
}

const char *setting_name(enum setting setting) {
    return table[setting].name;
}

const char *setting_choice(enum setting setting, int choice) {
    return table[setting].choices[choice];
}

struct setting_view setting_view(enum setting setting) {
    const struct row *row = &table[setting];
    struct setting_view view = {row->name, row->fallback, .meaning = row->meaning};
    uint64_t number;
    view.is_valid = read_row(row, &view.value, &number) == FERRY_OK;
    view.is_set = view.value != row->fallback;
    if (view.is_set && row->form == SECRET)
        view.value = NULL;
    return view;
}

ferry_result ferry_setting(const char *name, const char **value) {
    if (!name || !value)
        return fail(FERRY_INVALID_ARGUMENT, "ferry_setting: %s is NULL", name ? "value" : "name");
    uint64_t number;
    for (int i = 0; i < SETTING_COUNT; i++)
        if (strcmp(name, table[i].name) == 0)
            return read_row(&table[i], value, &number);
    return fail(FERRY_INVALID_ARGUMENT, "ferry_setting: no setting has the name \"%.100s\"", name);
}
