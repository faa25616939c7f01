/* All that differs between compilers and between operating systems. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ON_STACK makes an array that lasts until its function returns. MSVC has no variable-length arrays. */
#ifdef _MSC_VER
#include <intrin.h>
#include <malloc.h>
#define ON_STACK(type, count) ((type *)_alloca(((size_t)(count) + 1) * sizeof(type)))
#else
#define ON_STACK(type, count) ((type *)__builtin_alloca(((size_t)(count) + 1) * sizeof(type)))
#endif

/* The instructions that kernels hold as assembly, so that no driver's compiler can refuse them. */
enum { HAS_AVX512_VNNI = 1, HAS_AVX_VNNI = 2, HAS_SDOT = 4, HAS_SMMLA = 8 };

#if defined(_MSC_VER) && defined(_M_X64)
static int processor_instructions(void) {
    int first[4], second[4];
    __cpuidex(first, 7, 0);
    __cpuidex(second, 7, 1);
    return (first[2] >> 11 & 1) * HAS_AVX512_VNNI | (second[0] >> 4 & 1) * HAS_AVX_VNNI;
}
#elif defined(__x86_64__)
#include <cpuid.h>
static int processor_instructions(void) {
    unsigned a = 0, b, c, d;
    __get_cpuid_count(7, 1, &a, &b, &c, &d);
    return (__builtin_cpu_supports("avx512vnni") ? HAS_AVX512_VNNI : 0) | (a >> 4 & 1 ? HAS_AVX_VNNI : 0);
}
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
static int processor_instructions(void) {
    return (getauxval(AT_HWCAP) >> 20 & 1 ? HAS_SDOT : 0) | (getauxval(AT_HWCAP2) >> 13 & 1 ? HAS_SMMLA : 0);
}
#elif defined(__aarch64__) && defined(__APPLE__)
int sysctlbyname(const char *, void *, size_t *, void *, size_t);
static int processor_instructions(void) {
    int has_smmla = 0;
    size_t size = sizeof has_smmla;
    sysctlbyname("hw.optional.arm.FEAT_I8MM", &has_smmla, &size, NULL, 0);
    return HAS_SDOT | (has_smmla ? HAS_SMMLA : 0);
}
#else
static int processor_instructions(void) { return 0; }
#endif

enum { LONGEST_PATH = 4096 };

typedef struct {
    void *data;
    size_t bytes;
    char problem[256];
} mapped_file;

typedef void (*any_function)(void);

/* ISO C has no cast from a pointer to data to a pointer to a function. */
static any_function as_function(void *address) {
    any_function converted;
    memcpy(&converted, &address, sizeof converted);
    return converted;
}

#ifdef _WIN32
#include "gpuacc_windows.h"
#else
#include "gpuacc_posix.h"
#endif
