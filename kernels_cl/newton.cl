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
    const intN above = b < 0 ? -a : a, below = max(as_intN(abs(b)), 1);
    const intN headroom = clz(above ^ (above >> 31)) - 1, spare = clz(below) - 1;
    const intN rough = high_multiplyN(above << headroom, half_reciprocalN(below << spare));
    const intN shift = exponent + spare - 30 - headroom;
    const intN raised = saturating_shiftN(rough, clamp(shift, 0, 31));
    const intN steps = rescaleN(raised, mantissa, clamp(-shift, 0, 31));
    return b == 0 ? clamp(a, -1, 1) * (1 << 30) : shift < -31 ? (intN)(0) : steps;
}

// 1 / sqrt(a) by five Newton steps, as x * 2^(y - 31). It is 1 for a = 0.
static int2 inverse_root(int a) {
    const int pairs = (clz(max(a, 2)) - 3) >> 1;
    const int halved = rounding_shift((pairs < 0 ? a >> 2 : a << 2 * pairs) >> 1, 1);
    int x = 1 << 28;
    for (int i = 0; i < 5; ++i) {
        const int cube = saturating_shift(high_multiply(high_multiply(x, x), x), 6);
        x = saturating_shift(high_multiply(3 << 27, x) - high_multiply(halved, cube), 3);
    }
    const int mantissa = high_multiply(x, 1518500250) << max(pairs - 11, 0);  // 2^(-1/2)
    return (int2)(a > 1 ? mantissa : INT_MAX, min(pairs - 11, 0));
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
