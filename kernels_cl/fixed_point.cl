static intN boundN(intN a, intN low, intN high) {
    const intN raised = a < low ? low : a;
    return raised > high ? high : raised;
}

// a * b / 2^31, ties up. One operand must be above INT_MIN.
static intN high_multiplyN(intN a, intN b) {
#if LANES >= 4 && defined(__x86_64__)
    // Even and odd lanes stay where they are, which saves the shuffles of widening them.
    const longHALF x = as_longHALF(a), y = as_longHALF(b);
    const longHALF even = (x << 32 >> 32) * (y << 32 >> 32) + (1L << 30), odd = (x >> 32) * (y >> 32) + (1L << 30);
    intN result = as_intN(odd << 1);
    result.even = as_intN(as_ulongHALF(even) >> 31).even;
    return result;
#else
    return convert_intN((convert_longN(a) * convert_longN(b) + (1L << 30)) >> 31);
#endif
}

// a / 2^bits, ties away from zero.
static intN rounding_shiftN(intN a, intN bits) {
    const intN mask = as_intN(((uintN)(1) << as_uintN(bits)) - 1);
    const intN threshold = (mask >> 1) - (a >> 31);
    return (a >> bits) - ((threshold - (a & mask)) >> 31);
}

// a / 2^bits, ties away from zero, for bits > 0.
static intN narrowing_shiftN(longN a, int bits) {
    return convert_intN((a + (1L << (bits - 1)) + (a >> 63)) >> bits);
}

// a / b for b > 0, ties away from zero.
static intN rounding_divideN(intN a, intN b) {
    return (a < 0 ? a - (b >> 1) : a + (b >> 1)) / b;
}

static intN saturating_shiftN(intN a, intN bits) {
    const intN shifted = a << bits;
    return (shifted >> bits) == a ? shifted : (a >> 31) ^ INT_MAX;
}

// a * mantissa / 2^(31 + bits), with the two roundings of LiteRT's convolutions.
static intN rescaleN(intN a, intN mantissa, intN bits) {
    return rounding_shiftN(high_multiplyN(a, mantissa), bits);
}

// The same where a >= 0, and at most 0 elsewhere, for bits >= 2. With no ties below zero to mind,
// the product's upper word is enough.
static intN rescale_rectifiedN(intN a, intN mantissa, intN bits) {
#if LANES >= 4 && defined(__x86_64__)
    const longHALF x = as_longHALF(a), y = as_longHALF(mantissa);
    intN upper = as_intN((x >> 32) * (y >> 32) + (1L << 30));
    upper.even = as_intN((x << 32 >> 32) * (y << 32 >> 32) + (1L << 30)).odd;
#else
    const intN upper = convert_intN((convert_longN(a) * convert_longN(mantissa) + (1L << 30)) >> 32);
#endif
    return (upper + ((intN)(1) << (bits - 2))) >> (bits - 1);
}

// round(a * r) with the product first rounded to float64, for r = mantissa / 2^(32 + bits).
// The 53-bit mantissa makes a product of up to 84 bits, held as high * 2^32 + low. Adding half a
// unit in float64's last place moves exactly those products that float64 would put on a tie.
static intN rescale_as_float_wouldN(intN a, longN mantissa, longN bits) {
    const longN size = convert_longN(abs(a));
    const longN part = size * (mantissa & 0xffffffffL);
    const longN high = size * (mantissa >> 32) + (part >> 32);
    const longN half_unit = ((longN)(1) << max(43 - clz(high), (longN)(0))) >> 1;
    const longN carry = ((part & 0xffffffffL) + half_unit) >> 32;
    const intN steps = convert_intN_sat((high + carry + ((longN)(1) << (bits - 1))) >> bits);
    return a < 0 ? -steps : steps;
}

// The same for 64-bit sums. Both factors are moved to the top, so that the product's upper word
// holds all the bits that float64 would keep, and 9 or 10 more.
static intN rescale_long_as_float_wouldN(longN a, longN mantissa, longN bits) {
    const longN spare = clz(as_longN(abs(a)));
    const ulongN high = mul_hi(abs(a) << as_ulongN(spare), as_ulongN(mantissa << 10));
    const ulongN nudged = high + ((ulongN)(512) >> (clz(high) - 1));
    const longN shift = clamp(bits + spare - 23, (longN)(0), (longN)(63));
    const intN steps = convert_intN_sat(((nudged >> as_ulongN(shift)) + 1) >> 1);
    return convert_intN(a >> 63) != 0 ? -steps : steps;
}

// a * mantissa / 2^bits, ties up, for sums of up to 48 bits and a mantissa of 15.
static intN rescale_shortN(longN a, longN mantissa, longN bits) {
    return convert_intN_sat(((a * mantissa >> (bits - 1)) + 1) >> 1);
}
