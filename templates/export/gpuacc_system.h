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

static int has_avx512_vnni(void) {
#if defined(_MSC_VER) && defined(_M_X64)
    int registers[4];
    __cpuidex(registers, 7, 0);
    return registers[2] >> 11 & 1;
#elif defined(__x86_64__)
    return __builtin_cpu_supports("avx512vnni");
#else
    return 0;
#endif
}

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
