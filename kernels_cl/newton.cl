// 1 / (2 * h) by three Newton steps, for h in [1/2, 1). Both have 31 fraction bits.
static intN half_reciprocalN(intN h) {
    intN q = 1515870810 + high_multiplyN(h, (intN)(-1010580540));  // 48/17 - 32/17 h, with 29 bits
    for (int i = 0; i < 3; ++i) {
        q += saturating_shiftN(high_multiplyN(q, (1 << 29) - high_multiplyN(h, q)), (intN)(2));
    }
    return saturating_shiftN(q, (intN)(1));
}

// a / b * mantissa * 2^(exponent - 31), by way of b's reciprocal. A divisor of 0 saturates.
static intN fixed_quotientN(intN a, intN b, intN mantissa, intN exponent) {
    const intN above = b < 0 ? -a : a, below = max(as_intN(abs(b)), (intN)(1));
    const intN headroom = clz(above ^ (above >> 31)) - 1, spare = clz(below) - 1;
    const intN rough = high_multiplyN(above << headroom, half_reciprocalN(below << spare));
    const intN shift = exponent + spare - 30 - headroom;
    const intN raised = saturating_shiftN(rough, clamp(shift, (intN)(0), (intN)(31)));
    const intN steps = rescaleN(raised, mantissa, clamp(-shift, (intN)(0), (intN)(31)));
    return b == 0 ? clamp(a, (intN)(-1), (intN)(1)) * (1 << 30) : shift < -31 ? (intN)(0) : steps;
}

// 1 / sqrt(a) by five Newton steps, with 31 + inverse_root_shift(a) fraction bits. 1 for a = 0.
static intN inverse_rootN(intN a) {
    const intN pairs = (clz(max(a, (intN)(2))) - 3) >> 1;
    const intN halved = rounding_shiftN((pairs < 0 ? a >> 2 : a << 2 * pairs) >> 1, (intN)(1));
    intN x = (intN)(1 << 28);
    for (int i = 0; i < 5; ++i) {
        const intN cube = saturating_shiftN(high_multiplyN(high_multiplyN(x, x), x), (intN)(6));
        const intN next = high_multiplyN((intN)(3 << 27), x) - high_multiplyN(halved, cube);
        x = saturating_shiftN(next, (intN)(3));
    }
    const intN mantissa = high_multiplyN(x, (intN)(1518500250)) << max(pairs - 11, (intN)(0));  // sqrt(1/2)
    return a > 1 ? mantissa : (intN)(INT_MAX);
}

static intN inverse_root_shiftN(intN a) {
    return max(11 - ((clz(a) - 3) >> 1), (intN)(0));
}

// log(a) for a >= 1, from 19 fraction bits to 26. quant/newton.py says what the constants are.
static int fixed_logarithm(int a) {
    const int spare = clz(a) - 1, more = clz(high_multiply(a, 1518500250)) - 1;
    const int r = min(saturating_shift(high_multiply(a << spare, 1518500250), 1), saturating_shift(a, more));
    const int power = max(45 - 4 * spare, 47 - 4 * more) * (1 << 23);
    const int p = rhadd(r, 1805811301), q = 2 * (r - 1805811301), square = high_multiply(q, q);
    const int above = high_multiply(q, r) + high_multiply(high_multiply(q, square), 117049297);
    const int series = 1057819769 + q + high_multiply(127690142, square);
    const int below = high_multiply(p, series) + high_multiply(638450708, q);
    const int fraction = high_multiply(rounding_shift(above, 6), half_reciprocal(rhadd(below, INT_MAX)));
    return saturating_shift(high_multiply(power, 1488522236) + fraction, 1);
}
