// Wraps around.
static ulongN integer_powerN(ulongN base, ulongN exponent) {
    ulongN result = 1;
    for (int bit = 0; bit < 64; ++bit, base *= base) {
        result = ((exponent >> bit) & 1) != 0 ? result * base : result;
    }
    return result;
}
