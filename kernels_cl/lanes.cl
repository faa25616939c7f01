// The sum of a vector's lanes.
static float lane_sumN(floatN x) {
#if LANES == 16
    const float8 eight = x.lo + x.hi;
    const float4 four = eight.lo + eight.hi;
#elif LANES == 8
    const float4 four = x.lo + x.hi;
#else
    const float4 four = x;
#endif
    const float2 two = four.lo + four.hi;
    return two.x + two.y;
}

// The sums of the lanes of four vectors, which share most of the shuffles.
static float4 lane_sumsN(floatN a, floatN b, floatN c, floatN d) {
#if LANES == 16
    const float16 ab = (float16)(a.lo, b.lo) + (float16)(a.hi, b.hi), cd = (float16)(c.lo, d.lo) + (float16)(c.hi, d.hi);
    const float16 all = (float16)(ab.even, cd.even) + (float16)(ab.odd, cd.odd);
#elif LANES == 8
    const float16 all = (float16)(a.lo, b.lo, c.lo, d.lo) + (float16)(a.hi, b.hi, c.hi, d.hi);
#else
    const float16 all = (float16)(a, b, c, d);
#endif
    const float8 pairs = all.even + all.odd;
    return pairs.even + pairs.odd;
}

// The largest of `least` and the absolute values of the lanes. Bits are compared, so a NaN wins.
static float largest_size(float16 x, float least) {
    const int16 all = as_int16(x) & INT_MAX;
    const int8 eight = max(all.lo, all.hi);
    const int4 four = max(eight.lo, eight.hi);
    const int2 two = max(four.lo, four.hi);
    return as_float(max(max(two.x, two.y), as_int(least)));
}

// Swaps the rows and the lanes of as many vectors as each has lanes.
static void transpose_squareN(floatN *square) {
    #pragma unroll
    for (int done = 1; done < LANES; done *= 2) {
        floatN next[LANES];
        #pragma unroll
        for (int i = 0; i < HALF; ++i) {
            next[i] = (floatN)(square[2 * i].even, square[2 * i + 1].even);
            next[HALF + i] = (floatN)(square[2 * i].odd, square[2 * i + 1].odd);
        }
        #pragma unroll
        for (int i = 0; i < LANES; ++i) square[i] = next[i];
    }
}

// The largest of a vector's lanes, none of which is NaN.
static float lane_maximumN(floatN x) {
#if LANES == 16
    const float8 eight = x.lo > x.hi ? x.lo : x.hi;
#elif LANES == 8
    const float8 eight = x;
#endif
#if LANES > 4
    const float4 four = eight.lo > eight.hi ? eight.lo : eight.hi;
#else
    const float4 four = x;
#endif
    const float2 two = four.lo > four.hi ? four.lo : four.hi;
    return two.x > two.y ? two.x : two.y;
}
