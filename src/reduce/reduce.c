#include "reduce/reduce.h"

#include "base/error.h"
#include "reduce/kernels.h"

#include <string.h>

#if defined(__x86_64__)
#include <xmmintrin.h>

typedef unsigned float_mode;
enum { MXCSR_DEFAULT = 0x1f80, MXCSR_FLAGS = 0x3f };

/* Switches to the default floating-point mode and returns the old one. The caller's mode may flush
 * denormals, round another way or trap. */
static float_mode enter_default_mode(void) {
    float_mode before = _mm_getcsr();
    if ((before & ~MXCSR_FLAGS) != MXCSR_DEFAULT)
        _mm_setcsr(MXCSR_DEFAULT);
    return before;
}

static void restore_mode(const float_mode *before) {
    if ((*before & ~MXCSR_FLAGS) != MXCSR_DEFAULT)
        _mm_setcsr(*before);
}

static enum isa best_isa(void) {
    if (!__builtin_cpu_supports("avx2"))
        return ISA_PORTABLE;
    bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return wide ? ISA_AVX512 : ISA_AVX2;
}
#else
#include <fenv.h>

typedef fenv_t float_mode;

static float_mode enter_default_mode(void) {
    float_mode before;
    fegetenv(&before);
    fesetenv(FE_DFL_ENV);
    return before;
}

static void restore_mode(const float_mode *before) {
    fesetenv(before);
}

static enum isa best_isa(void) {
    return ISA_PORTABLE;
}
#endif

ferry_result reduce_choose_isa(enum isa wanted, enum isa *chosen) {
    if (wanted > best_isa())
        return fail(FERRY_UNSUPPORTED, "%s names instructions that this processor lacks",
                    setting_name(SETTING_ISA));
    *chosen = wanted == ISA_AUTO ? best_isa() : wanted;
    return FERRY_OK;
}

static size_t reduce_vectors(enum isa isa, const struct reduction *reduction, size_t begin,
                             size_t end) {
#if defined(__x86_64__)
    if (isa == ISA_AVX512)
        return reduce_avx512(reduction, begin, end);
    if (isa == ISA_AVX2)
        return reduce_avx2(reduction, begin, end);
#endif
    return isa == ISA_PORTABLE ? reduce_portable(reduction, begin, end) : begin;
}

void reduce_range(enum isa isa, const struct reduction *reduction, size_t begin, size_t end) {
    float_mode before = enter_default_mode();
    begin = reduce_vectors(isa, reduction, begin, end);
    if (begin < end) {
        reduce_scalar(reduction, begin, end);
        if (reduction->copy)
            memcpy((char *)reduction->copy + begin, (char *)reduction->output + begin, end - begin);
    }
    restore_mode(&before);
}
