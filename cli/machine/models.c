#include "machine/models.h"

#include "base/numbers.h"

#define INTEGRATED(high)                                                                           \
    { (high) << 8, (high) << 8 | 0xff, FAMILY_INTEGRATED, 0, "Intel graphics" }

/* The first row that matches a device id is used. */
static const struct gpu_model models[] = {
    {0xe209, 0xe209, FAMILY_BATTLEMAGE, 12, "Intel Arc B580"},
    {0xe20b, 0xe20b, FAMILY_BATTLEMAGE, 12, "Intel Arc B580"},
    {0xe20c, 0xe20c, FAMILY_BATTLEMAGE, 10, "Intel Arc B570"},
    {0xe211, 0xe211, FAMILY_BATTLEMAGE, 24, "Intel Arc Pro B60"},
    {0xe212, 0xe212, FAMILY_BATTLEMAGE, 16, "Intel Arc Pro B50"},
    {0xe222, 0xe222, FAMILY_BATTLEMAGE, 32, "Intel Arc Pro B65"},
    {0xe223, 0xe223, FAMILY_BATTLEMAGE, 32, "Intel Arc Pro B70"},
    {0xe200, 0xe22f, FAMILY_BATTLEMAGE, 0, "Intel Arc B-series"},
    {0x5690, 0x56bf, FAMILY_OTHER_DISCRETE, 0, "Intel Arc A-series"},
    {0x4f80, 0x4f88, FAMILY_OTHER_DISCRETE, 0, "Intel Arc A-series"},
    {0x56c0, 0x56c2, FAMILY_OTHER_DISCRETE, 0, "Intel Data Center GPU Flex"},
    {0x0bd0, 0x0bdb, FAMILY_OTHER_DISCRETE, 0, "Intel Data Center GPU Max"},
    {0x4905, 0x4909, FAMILY_OTHER_DISCRETE, 0, "Intel Iris Xe MAX"},
    INTEGRATED(0x19),
    INTEGRATED(0x3e),
    INTEGRATED(0x46),
    INTEGRATED(0x4c),
    INTEGRATED(0x59),
    INTEGRATED(0x64),
    INTEGRATED(0x7d),
    INTEGRATED(0x8a),
    INTEGRATED(0x9a),
    INTEGRATED(0x9b),
    INTEGRATED(0xa7),
    INTEGRATED(0xb0),
    INTEGRATED(0xd7),
    INTEGRATED(0xfd),
};

const struct gpu_model *intel_model(int device_id) {
    static const struct gpu_model unknown = {.family = FAMILY_UNKNOWN, .name = "Intel GPU"};
    for (size_t i = 0; i < COUNT_OF(models); i++)
        if (device_id >= models[i].first_id && device_id <= models[i].last_id)
            return &models[i];
    return &unknown;
}
