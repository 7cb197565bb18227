#include "base/crc32c.h"
#include "base/random.h"
#include "check.h"

int main(void) {
    /* The check value that catalogues of CRCs give. */
    CHECK(~crc32c(~0U, "123456789", 9) == 0xe3069283U);
    static char bytes[70000];
    random_fill(bytes, sizeof bytes, 1);
    for (uint32_t offset = 0; offset < 16; offset++)
        for (size_t length = 0; length < 150; length++)
            CHECK(crc32c(offset, bytes + offset, length) ==
                  crc32c_by_table(offset, bytes + offset, length));
    /* Long data is summed in lanes, whose ends fall on multiples of 1 KiB. */
    for (uint32_t kib = 1; kib <= 64; kib++)
        for (size_t length = kib * 1024 - 1; length <= kib * 1024 + 1; length++)
            CHECK(crc32c(~kib, bytes + kib, length) == crc32c_by_table(~kib, bytes + kib, length));
    return 0;
}
