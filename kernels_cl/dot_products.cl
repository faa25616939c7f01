// Each dot_by function adds to `sum` the products of four unsigned quantized values with four signed weights.
static int dot_by_parts(uint quants, uint weights, int sum) {
    const int4 x = convert_int4(as_uchar4(quants)), w = convert_int4(as_char4(weights));
    return mad24(x.s3, w.s3, mad24(x.s2, w.s2, mad24(x.s1, w.s1, mad24(x.s0, w.s0, sum))));
}

// No sum is large enough to saturate. Intel's compiler keeps a plain addition apart from the product.
static int dot_by_khronos(uint quants, uint weights, int sum) {
    return dot_acc_sat_4x8packed_us_int(quants, weights, sum);
}

// Here and for Arm's, the quantized values are signed too.
static int dot_by_khronos_signed(uint quants, uint weights, int sum) {
    return dot_acc_sat_4x8packed_ss_int(quants, weights, sum);
}

static int dot_by_arm(uint quants, uint weights, int sum) {
    return sum + arm_dot(as_char4(quants), as_char4(weights));
}

static int dot_by_qualcomm(uint quants, uint weights, int sum) {
    return qcom_dot8_acc(weights, quants, sum);
}

static int dot_by_nvidia(uint quants, uint weights, int sum) {
    __asm__("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(quants), "r"(weights));
    return sum;
}

// A warp's product of 16x16 and 16x8 halves, added to float32 sums. With g = lane / 4 and
// t = lane % 4, a lane has pairs t and t + 4 of rows g (a.xz) and g + 8 (a.yw), the same pairs of
// column g (b), and the sums of columns 2t and 2t + 1 in rows g (sums.xy) and g + 8 (sums.zw).
static float4 warp_product(uint4 a, uint2 b, float4 sums) {
    float x = sums.x, y = sums.y, z = sums.z, w = sums.w;
    __asm__ volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(x), "+f"(y), "+f"(z), "+f"(w) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
    return (float4)(x, y, z, w);
}

// The same for 16x32 unsigned quantized values and 32x8 signed weights, with fours in place of pairs.
static int4 warp_dots(uint4 a, uint2 b, int4 sums) {
    int x = sums.x, y = sums.y, z = sums.z, w = sums.w;
    __asm__ volatile(
        "mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(x), "+r"(y), "+r"(z), "+r"(w) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
    return (int4)(x, y, z, w);
}

// For CPUs. Each lane adds the products of four unsigned quantized values with four signed weights.
// This is assembly because a driver's compiler may be older than the processor.
static intN add_quadsN(intN sums, intN quants, intN weights) {
#if LANES >= 4 && defined(__AVX512VL__)
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(quants), "v"(weights));
    return sums;
#else
    return add_quads_by_partsN(sums, quants, weights);
#endif
}

// The same for two 16-bit values in each lane. The sums may wrap.
static intN add_pairsN(intN sums, intN a, intN b) {
#if LANES == 16 && defined(__AVX512BW__)
    typedef short halves __attribute__((vector_size(64)));
    const uintN products = __builtin_astype(__builtin_ia32_pmaddwd512(__builtin_astype(a, halves), __builtin_astype(b, halves)), uintN);
#elif LANES == 8 && defined(__AVX2__)
    typedef short halves __attribute__((vector_size(32)));
    const uintN products = __builtin_astype(__builtin_ia32_pmaddwd256(__builtin_astype(a, halves), __builtin_astype(b, halves)), uintN);
#else
    const uintN products = as_uintN((a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16));
#endif
    return as_intN(as_uintN(sums) + products);
}

// Widens the two signed bytes of each lane to 16 bits.
static intN widened_pairsN(ushortN pairs) {
#if LANES >= 8 && defined(__AVX2__)
    typedef char bytes __attribute__((vector_size(2 * LANES)));
    typedef short halves __attribute__((vector_size(4 * LANES)));
    return __builtin_astype(__builtin_convertvector(__builtin_astype(pairs, bytes), halves), intN);
#else
    const intN both = convert_intN(pairs);
    return (both << 24 >> 24 & 0xffff) | (both << 16 >> 24 << 16);
#endif
}

// The same as add_quads, for unsigned values below 16, whose products in pairs fit 16 bits.
static intN add_small_quadsN(intN sums, intN quants, intN weights) {
#if LANES == 16 && defined(__AVX512BW__)
    typedef char bytes __attribute__((vector_size(64)));
    const intN pairs = __builtin_astype(__builtin_ia32_pmaddubsw512(__builtin_astype(quants, bytes), __builtin_astype(weights, bytes)), intN);
    return add_pairsN(sums, pairs, (intN)(0x10001));
#elif LANES == 8 && defined(__AVX2__)
    typedef char bytes __attribute__((vector_size(32)));
    const intN pairs = __builtin_astype(__builtin_ia32_pmaddubsw256(__builtin_astype(quants, bytes), __builtin_astype(weights, bytes)), intN);
    return add_pairsN(sums, pairs, (intN)(0x10001));
#else
    return add_quads_by_partsN(sums, quants, weights);
#endif
}

// The same as add_quads, with no instruction that a driver may get wrong.
static intN add_quads_by_partsN(intN sums, intN quants, intN weights) {
    return sums + (quants & 255) * (weights << 24 >> 24)
        + (quants >> 8 & 255) * (weights << 16 >> 24)
        + (quants >> 16 & 255) * (weights << 8 >> 24)
        + (quants >> 24 & 255) * (weights >> 24);
}
