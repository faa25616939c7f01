// Each lane adds the products of four unsigned values with four signed ones. Like every function
// here, it has a portable form, but this one uses no instruction that a driver may get wrong.
static intN add_quads_by_partsN(intN sums, intN quants, intN weights) {
    return sums + (quants & 255) * (weights << 24 >> 24)
        + (quants >> 8 & 255) * (weights << 16 >> 24)
        + (quants >> 16 & 255) * (weights << 8 >> 24)
        + (quants >> 24 & 255) * (weights >> 24);
}

// The same with AVX-512 VNNI. This is assembly because a compiler may be older than the processor.
static intN add_quadsN(intN sums, intN quants, intN weights) {
#if LANES >= 4 && defined(__AVX512VL__)
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(quants), "v"(weights));
    return sums;
#else
    return add_quads_by_partsN(sums, quants, weights);
#endif
}

// The same with AVX-VNNI, whose encoding reaches only 16 registers of 256 bits.
static intN add_vex_quadsN(intN sums, intN quants, intN weights) {
#if (LANES == 4 && defined(__x86_64__)) || (LANES == 8 && defined(__AVX__))
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(quants), "x"(weights));
    return sums;
#else
    return add_quads_by_partsN(sums, quants, weights);
#endif
}

// Each lane adds the products of two signed 16-bit values with two others. The sums may wrap.
static intN add_pairsN(intN sums, intN a, intN b) {
    typedef short Shorts __attribute__((vector_size(4 * LANES)));
    const Shorts x = __builtin_astype(a, Shorts);
    const Shorts y = __builtin_astype(b, Shorts);
#if LANES == 16 && defined(__AVX512BW__)
    const uintN products = __builtin_astype(__builtin_ia32_pmaddwd512(x, y), uintN);
#elif LANES == 8 && defined(__AVX2__)
    const uintN products = __builtin_astype(__builtin_ia32_pmaddwd256(x, y), uintN);
#elif LANES == 4 && defined(__SSE2__)
    const uintN products = __builtin_astype(__builtin_ia32_pmaddwd128(x, y), uintN);
#else
    const uintN products = as_uintN((a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16));
#endif
    return as_intN(as_uintN(sums) + products);
}

// Widens the two signed bytes of each lane to 16 bits.
static intN widened_pairsN(ushortN pairs) {
#if LANES >= 4 && defined(__x86_64__)
    typedef char Bytes __attribute__((vector_size(2 * LANES)));
    typedef short Shorts __attribute__((vector_size(4 * LANES)));
    return __builtin_astype(__builtin_convertvector(__builtin_astype(pairs, Bytes), Shorts), intN);
#else
    const intN both = convert_intN(pairs);
    return (both << 24 >> 24 & 0xffff) | (both << 16 >> 24 << 16);
#endif
}

// Returns the sums, and keeps the compiler from adding a tile's terms in another order. It would
// finish one row before the next, and spill the levels that the rows share.
static intN in_orderN(intN sums) {
#if (LANES == 4 && defined(__x86_64__)) || (LANES == 8 && defined(__AVX__))
    __asm__ volatile("" : "+x"(sums));
#endif
    return sums;
}

// Widens the first and the third signed byte of each lane to 16 bits.
static intN even_bytesN(intN bytes) {
    return odd_bytesN(as_intN(as_uintN(bytes) << 8));
}

// Widens the second and the fourth.
static intN odd_bytesN(intN bytes) {
    typedef short Shorts __attribute__((vector_size(4 * LANES)));
    return __builtin_astype(__builtin_astype(bytes, Shorts) >> 8, intN);
}

// Each 16-bit half of a lane adds the products of two unsigned bytes with two signed ones.
static intN add_short_pairsN(intN sums, intN levels, intN inputs) {
    typedef char Bytes __attribute__((vector_size(4 * LANES)));
    typedef short Shorts __attribute__((vector_size(4 * LANES)));
    const Bytes x = __builtin_astype(levels, Bytes);
    const Bytes y = __builtin_astype(inputs, Bytes);
    const Shorts before = __builtin_astype(sums, Shorts);
#if LANES == 16 && defined(__AVX512BW__)
    return __builtin_astype(before + __builtin_ia32_pmaddubsw512(x, y), intN);
#elif LANES == 8 && defined(__AVX2__)
    return in_orderN(__builtin_astype(before + __builtin_ia32_pmaddubsw256(x, y), intN));
#elif LANES == 4 && defined(__SSSE3__)
    return in_orderN(__builtin_astype(before + __builtin_ia32_pmaddubsw128(x, y), intN));
#else
    const intN low = add_quads_by_partsN(sums & 0xffff, levels & 0xffff, inputs);
    const intN high = add_quads_by_partsN(sums >> 16, levels & ~0xffff, inputs);
    return (low & 0xffff) | high << 16;
#endif
}

// Replaces each byte, which is below 16, by that byte of the table.
static uintN look_up_by_partsN(uintN codes, uint4 table) {
    uintN levels = 0;
    #pragma unroll
    for (uint shift = 0; shift < 32; shift += 8) {
        const uintN code = codes >> shift & 15;
        const uintN low = code < 4 ? (uintN)(table.s0) : (uintN)(table.s1);
        const uintN high = code < 12 ? (uintN)(table.s2) : (uintN)(table.s3);
        levels |= ((code < 8 ? low : high) >> 8 * (code & 3) & 255) << shift;
    }
    return levels;
}

// The same with one shuffle of bytes.
static uintN look_upN(uintN codes, uint4 table) {
    typedef char Bytes __attribute__((vector_size(4 * LANES)));
    const Bytes places = __builtin_astype(codes, Bytes);
#if LANES == 16 && defined(__AVX512BW__)
    const Bytes tables = __builtin_astype((uint16)(table, table, table, table), Bytes);
    return __builtin_astype(__builtin_ia32_pshufb512(tables, places), uintN);
#elif LANES == 8 && defined(__AVX2__)
    const Bytes tables = __builtin_astype((uint8)(table, table), Bytes);
    return __builtin_astype(__builtin_ia32_pshufb256(tables, places), uintN);
#elif LANES == 4 && defined(__SSSE3__)
    const Bytes tables = __builtin_astype(table, Bytes);
    return __builtin_astype(__builtin_ia32_pshufb128(tables, places), uintN);
#elif LANES == 4 && defined(__aarch64__)
    uintN levels;
    __asm__("tbl %0.16b, {%1.16b}, %2.16b" : "=w"(levels) : "w"(table), "w"(codes));
    return levels;
#else
    return look_up_by_partsN(codes, table);
#endif
}

// For Arm. Each lane adds two neighbouring 16-bit values.
static int4 add_neighbours(int4 sums, short8 values) {
#ifdef __aarch64__
    __asm__("sadalp %0.4s, %1.8h" : "+w"(sums) : "w"(values));
    return sums;
#else
    return sums + convert_int4(values.even) + convert_int4(values.odd);
#endif
}

// Each lane adds its own four signed bytes.
static int4 add_signed_bytes(int4 sums, int4 bytes) {
    const short8 pairs = as_short8(bytes);
    return add_neighbours(sums, (pairs << 8 >> 8) + (pairs >> 8));
}

// Each lane adds the products of its two signed bytes with the word's. Two products are not added
// in 16 bits, since twice -128 * -128 would overflow.
static int4 add_signed_pairs(int4 sums, short4 weights, short word) {
    const short8 x = __builtin_convertvector(as_char8((short4)(word)), short8);
    return add_neighbours(sums, x * __builtin_convertvector(as_char8(weights), short8));
}

// Each of 16 short sums adds the product of its signed byte with one of the word's four.
static short16 add_short_products(short16 sums, int4 levels, int word) {
#ifdef __aarch64__
    short8 low = sums.lo;
    short8 high = sums.hi;
    __asm__("smlal %0.8h, %1.8b, %2.8b" : "+w"(low) : "w"(levels), "w"((int4)(word)));
    __asm__("smlal2 %0.8h, %1.16b, %2.16b" : "+w"(high) : "w"(levels), "w"((int4)(word)));
    return (short16)(low, high);
#else
    return sums + convert_short16(as_char16((int4)(word))) * convert_short16(as_char16(levels));
#endif
}

// Each lane adds four neighbouring 16-bit values.
static int4 add_short_quads(int4 sums, short16 values) {
#ifdef __aarch64__
    int4 low = as_int4(values.lo);
    int4 high = as_int4(values.hi);
    __asm__("saddlp %0.4s, %0.8h\n saddlp %1.4s, %1.8h\n addp %0.4s, %0.4s, %1.4s"
            : "+w"(low), "+w"(high));
    return sums + low;
#else
    return add_neighbours(add_neighbours(sums, values.even), values.odd);
#endif
}

// Each lane adds the products of its four signed bytes with the word's, of which none is -128.
static int4 add_quads_in_pairs(int4 sums, int4 levels, int word) {
#ifdef __aarch64__
    short8 pairs;
    short8 high;
    __asm__("smull %0.8h, %2.8b, %3.8b\n smull2 %1.8h, %2.16b, %3.16b\n addp %0.8h, %0.8h, %1.8h"
            : "=&w"(pairs), "=w"(high) : "w"(levels), "w"((int4)(word)));
#else
    const short16 products = add_short_products(0, levels, word);
    const short8 pairs = products.even + products.odd;
#endif
    return add_neighbours(sums, pairs);
}

// The same for any word. Drivers compile for a generic Arm, so the assembler is told of an
// architecture that has sdot. LLVM 15 knows no name for the extension alone, and heeds the
// directive only if it adds some extension.
static int4 add_signed_quads(int4 sums, int4 weights, int word) {
#ifdef __aarch64__
    __asm__(".arch armv8.4-a+simd\n sdot %0.4s, %1.16b, %2.4b[0]"
            : "+w"(sums) : "w"(weights), "w"(as_float(word)));
    return sums;
#else
    return add_short_quads(sums, add_short_products(0, weights, word));
#endif
}

// Adds the products of eight signed bytes of each of two rows and four columns. The sums lie in two
// squares, one for each two columns: (0, 0), (0, 1), (1, 0), (1, 1), and then (0, 2) and so on.
static int8 add_squares(int8 sums, long4 columns, long2 rows) {
#ifdef __aarch64__
    int4 left = sums.lo;
    int4 right = sums.hi;
    __asm__(".arch armv8.6-a+simd\n smmla %0.4s, %1.16b, %2.16b"
            : "+w"(left) : "w"(rows), "w"(columns.lo));
    __asm__(".arch armv8.6-a+simd\n smmla %0.4s, %1.16b, %2.16b"
            : "+w"(right) : "w"(rows), "w"(columns.hi));
    return (int8)(left, right);
#else
    const int4 first = as_int8(columns).even;
    const int4 second = as_int8(columns).odd;
    const int4 x = as_int4(rows);
    const int4 top = add_signed_quads(add_signed_quads(0, first, x.s0), second, x.s1);
    const int4 bottom = add_signed_quads(add_signed_quads(0, first, x.s2), second, x.s3);
    return sums + (int8)(top, bottom).s01452367;
#endif
}
