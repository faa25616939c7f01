// a / sqrt(variance), where `least` stands in for a variance of 0.
static intN divide_by_rootN(intN a, intN variance, intN least) {
    const intN v = variance < 1 ? least : variance;
    return v <= 1 ? a : rescaleN(a, inverse_rootN(v), inverse_root_shiftN(v));
}

// a / b for normal floats, correctly rounded even where the device's division is not. The quotient
// of the mantissas has bits to spare, and its last says whether anything remained.
static float true_quotient(float a, float b) {
    int up, down;
    const ulong top = (ulong)ldexp(frexp(fabs(a), &up), 54), bottom = (ulong)ldexp(frexp(b, &down), 24);
    const ulong whole = top / bottom;
    return copysign(ldexp(convert_float_rte(whole | (whole * bottom != top)), up - down - 30), a);
}

// The root of a positive, normal float, likewise.
static float true_root(float a) {
    int exponent;
    const float fraction = frexp(a, &exponent);
    const ulong square = (ulong)ldexp(fraction, 56 + (exponent & 1));
    ulong root = 0;
    for (ulong bit = 1UL << 28; bit; bit >>= 1) {
        root |= (root | bit) * (root | bit) <= square ? bit : 0;
    }
    return ldexp(convert_float_rte(root | (root * root != square)), (exponent >> 1) - 28);
}
