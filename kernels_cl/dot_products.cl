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

// From RDNA 3 on.
static int dot_by_amd(uint quants, uint weights, int sum) {
    return __builtin_amdgcn_sudot4(false, as_int(quants), true, as_int(weights), sum, false);
}

// Earlier RDNA has only this one.
static int dot_by_amd_signed(uint quants, uint weights, int sum) {
    return __builtin_amdgcn_sdot4(as_int(quants), as_int(weights), sum, false);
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

// The same for signed quantized values and the unsigned levels of packed weights.
static int4 warp_level_dots(uint4 a, uint2 b, int4 sums) {
    int x = sums.x, y = sums.y, z = sums.z, w = sums.w;
    __asm__ volatile(
        "mma.sync.aligned.m16n8k32.row.col.s32.s8.u8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(x), "+r"(y), "+r"(z), "+r"(w) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
    return (int4)(x, y, z, w);
}

// Sets each byte of the result to all ones where that `bit` of the byte is set in `codes`.
static uintN byte_masksN(uintN codes, int bit) {
    const uintN ones = codes >> bit & 0x01010101U;
    return (ones << 8) - ones;
}

// Replaces each byte by the one of the four `entries` that its two lowest bits count.
static uintN look_up_quarterN(uintN codes, uint entries) {
    const uint4 spread = convert_uint4(as_uchar4(entries)) * 0x01010101U;
    const uintN is_odd = byte_masksN(codes, 0);
    const uintN low = bitselect((uintN)(spread.s0), (uintN)(spread.s1), is_odd);
    const uintN high = bitselect((uintN)(spread.s2), (uintN)(spread.s3), is_odd);
    return bitselect(low, high, byte_masksN(codes, 1));
}

// Replaces each byte, which is below 16, by that byte of the table, for all four bytes at once.
static uintN look_up_by_masksN(uintN codes, uint4 table) {
    const uintN is_later = byte_masksN(codes, 2);
    const uintN low =
        bitselect(look_up_quarterN(codes, table.s0), look_up_quarterN(codes, table.s1), is_later);
    const uintN high =
        bitselect(look_up_quarterN(codes, table.s2), look_up_quarterN(codes, table.s3), is_later);
    return bitselect(low, high, byte_masksN(codes, 3));
}

// Each word holds a lane of `low` and that of `high`, as float16.
static uint4 pairs_of_halves(float4 low, float4 high) {
    uint4 words;
    vstore_half8((float8)(low, high).s04152637, 0, (__private half *)&words);
    return words;
}
