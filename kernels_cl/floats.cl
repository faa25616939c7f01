// Needs no cl_khr_fp16: every device can convert to and from half in memory.
static floatN round_to_halfN(floatN x) {
    ushortN bits;
    vstore_halfN(x, 0, (__private half *)&bits);
    return vload_halfN(0, (__private const half *)&bits);
}

// x / scale, correctly rounded even where the device's division is not, by two corrections with
// the correctly rounded reciprocal. Quotients too large for any code are left as they come.
static floatN exact_stepsN(floatN x, floatN scale, floatN reciprocal) {
    const floatN rough = x * reciprocal;
    const floatN closer = fma(fma(-rough, scale, x), reciprocal, rough);
    const floatN exact = fma(fma(-closer, scale, x), reciprocal, closer);
    return fabs(rough) < 1e6f ? exact : rough;
}
