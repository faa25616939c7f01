// Wraps around.
static ulongN integer_powerN(ulongN base, ulongN exponent) {
    ulongN result = 1;
    for (int bit = 0; bit < 64; ++bit, base *= base) {
        result = ((exponent >> bit) & 1) != 0 ? result * base : result;
    }
    return result;
}

// Each lane holds two 16-bit values. Gives the sum of their two products.
static intN paired_productsN(intN a, intN b) {
#if LANES == 16 && defined(__AVX512BW__)
    typedef short halves __attribute__((vector_size(64)));
    return __builtin_astype(__builtin_ia32_pmaddwd512(__builtin_astype(a, halves), __builtin_astype(b, halves)), intN);
#elif LANES == 8 && defined(__AVX2__)
    typedef short halves __attribute__((vector_size(32)));
    return __builtin_astype(__builtin_ia32_pmaddwd256(__builtin_astype(a, halves), __builtin_astype(b, halves)), intN);
#else
    return (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
#endif
}
