// Indices are never negative, and unsigned division by a constant is the cheaper.
static int quotient(int a, int b) {
    return (uint)a / (uint)b;
}

static int modulo(int a, int b) {
    return (uint)a % (uint)b;
}

// Divides sizes as the host does.
static int floor_quotient(int a, int b) {
    return b ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : 0;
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

// For each mode of padding, the cell of an axis that a place before, in or after it repeats.
static int edge_index(int place, int size) {
    return clamp(place, 0, size - 1);
}

static int wrap_index(int place, int size) {
    return place < 0 ? size - 1 - modulo(-1 - place, size) : place < size ? place : modulo(place, size);
}

static int symmetric_index(int place, int size) {
    const int phase = wrap_index(place, 2 * size);
    return min(phase, 2 * size - 1 - phase);
}

static int reflect_index(int place, int size) {
    const int phase = wrap_index(place, max(2 * size - 2, 1));
    return min(phase, 2 * size - 2 - phase);
}

// Of a table of 64 words, those at the low six bits of each place.
static int16 table_words(__global const int *table, int16 places) {
#ifdef __AVX512F__
    __global const int16 *rows = (__global const int16 *)table;
    const int16 low = __builtin_ia32_vpermi2vard512(rows[0], places, rows[1]);
    const int16 high = __builtin_ia32_vpermi2vard512(rows[2], places, rows[3]);
    return (places & 32) != 0 ? high : low;
#else
    int words[16];
    vstore16(places & 63, 0, words);
    for (int lane = 0; lane < 16; ++lane) words[lane] = table[words[lane]];
    return vload16(0, words);
#endif
}
