// x / y, correctly rounded even where the device's division is not, so a whole quotient is whole.
// The quotient of the mantissas is guessed, and mended by its remainder, which fits 32 bits though
// the products wrap. Operands and results that are not normal floats are left to the device.
static floatN true_quotientN(floatN x, floatN y) {
    const intN x_exponent = as_intN(x) >> 23 & 255, y_exponent = as_intN(y) >> 23 & 255;
    const intN mantissa = (as_intN(x) & 0x7fffff) | 0x800000, bottom = (as_intN(y) & 0x7fffff) | 0x800000;
    const intN is_below = (mantissa - bottom) >> 31 & 1, top = mantissa << is_below;
    const floatN inverse = 1.0f / convert_floatN(bottom);
    const intN guess = convert_intN(convert_floatN(top) * 0x1p23f * inverse);
    const intN rest = as_intN((as_uintN(top) << 23) - as_uintN(guess) * as_uintN(bottom));
    const intN steps = convert_intN(convert_floatN(rest) * inverse), twice = 2 * (rest - steps * bottom);
    const intN rounded = guess + steps - ((bottom - twice) >> 31) + ((bottom + twice) >> 31);
    const intN exponent = x_exponent - y_exponent - is_below + 127;
    const uintN bits = (as_uintN(exponent - 1) << 23) + as_uintN(rounded);
    const floatN exact = as_floatN(bits | ((as_uintN(x) ^ as_uintN(y)) & 0x80000000U));
    return max(max(as_uintN(x_exponent - 1), as_uintN(y_exponent - 1)), as_uintN(exponent - 1)) < 254U ? exact : x / y;
}

// The square root, likewise.
static floatN true_rootN(floatN x) {
    const intN exponent = as_intN(x) >> 23;
    const intN square = ((as_intN(x) & 0x7fffff) | 0x800000) << (~exponent & 1);
    const floatN rough = sqrt(convert_floatN(square) * 0x1p23f);
    const intN guess = convert_intN(rough);
    const intN first = as_intN((as_uintN(square) << 23) - as_uintN(guess) * as_uintN(guess));
    const intN steps = convert_intN(convert_floatN(first) * 0.5f / rough), root = guess + steps;
    const intN rest = first - steps * (guess + root);
    const intN rounded = root - ((root - rest) >> 31) + ((root + rest - 1) >> 31);
    const uintN bits = (as_uintN((exponent + 125) >> 1) << 23) + as_uintN(rounded);
    return as_uintN(exponent - 1) < 254U ? as_floatN(bits) : sqrt(x);
}
