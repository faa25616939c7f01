// Indices are never negative, and unsigned division by a constant is the cheaper.
static int quotient(int a, int b) {
    return (uint)a / (uint)b;
}

static int modulo(int a, int b) {
    return (uint)a % (uint)b;
}

// Whether 0 <= a < length, in one comparison.
static bool within(int a, int length) {
    return (uint)a < (uint)length;
}

// Has a CPU bring the bytes at this offset into its second cache. They need not exist.
static void fetch_ahead(__global const void *base, int offset) {
#if defined(__x86_64__) || defined(__aarch64__)
    __builtin_prefetch((__global const char *)base + offset, 0, 2);
#endif
}
