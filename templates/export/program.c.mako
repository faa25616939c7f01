## The start of every `run` program: a clock, the weights' path, and the way to fail.
#define _POSIX_C_SOURCE 200809L
#define _CRT_SECURE_NO_WARNINGS 1
#include "${name}.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#include <windows.h>
#define PATH_SEPARATORS "/\\:"

static double milliseconds(void) {
    LARGE_INTEGER ticks, ticks_per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&ticks_per_second);
    return (double)ticks.QuadPart * 1e3 / (double)ticks_per_second.QuadPart;
}

/* Windows searches for a program without putting its folder into the first argument. */
static const char *program_path(const char *first_argument) {
    static char path[4096];
    return GetModuleFileNameA(NULL, path, sizeof path) ? path : first_argument;
}
#else
#include <time.h>
#define PATH_SEPARATORS "/"

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static const char *program_path(const char *first_argument) {
    return first_argument;
}
#endif

static void quit(const char *problem, const char *subject) {
    fprintf(stderr, "run: %s%s\n", problem, subject);
    exit(2);
}

static const char *weights_beside(const char *program) {
    static char path[4096];
    int folder_length = (int)strlen(program);
    while (folder_length && !strchr(PATH_SEPARATORS, program[folder_length - 1])) --folder_length;
    snprintf(path, sizeof path, "%.*s${name}.weights", folder_length, program);
    return path;
}
