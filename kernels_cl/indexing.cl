// Indices are never negative, and unsigned division by a constant is the cheaper.
static int quotient(int a, int b) {
    return (uint)a / (uint)b;
}

static int modulo(int a, int b) {
    return (uint)a % (uint)b;
}

// Whether 0 <= a < length, in one comparison.
static bool within(int a, int length) {
    return (uint)a < (uint)length;
}
