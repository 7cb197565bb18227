#include "list_cards.h"

#include "child.h"

#include <stdlib.h>

struct question {
    const struct card_kind *kind;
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
    return question->kind->list(&question->cards);
}

ferry_result list_cards_in_child(const struct card_kind *kind, enum masks masks, int64_t timeout,
                                 struct cards *cards) {
    struct question question = {.kind = kind, .masks = masks};
    *cards = (struct cards){0};
    TRY(children_run(1, ask_driver, &question, sizeof question, timeout));
    *cards = question.cards;
    return FERRY_OK;
}
