#include "list_cards.h"

#include "child.h"

#include <stdlib.h>

struct question {
    enum driver driver;
    enum masks masks;
    struct cards cards;
};

static ferry_result ask_driver(int child, void *data) {
    (void)child;
    struct question *question = data;
    if (question->masks == MASKS_IGNORED) {
        unsetenv("ZE_AFFINITY_MASK");
        unsetenv("CUDA_VISIBLE_DEVICES");
    }
    return inspect_list_cards(question->driver, &question->cards);
}

ferry_result list_cards_in_child(enum driver driver, enum masks masks, int64_t timeout,
                                 struct cards *cards) {
    struct question question = {.driver = driver, .masks = masks};
    *cards = (struct cards){0};
    TRY(children_run(1, ask_driver, &question, sizeof question, timeout));
    *cards = question.cards;
    return FERRY_OK;
}
