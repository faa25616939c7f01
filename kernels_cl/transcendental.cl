// exp, within 2 ulp. A GPU has an instruction for it, but a CPU driver's is slow to run and to build.
static floatN exponentialN(floatN x) {
#if defined(__x86_64__) || defined(__aarch64__)
    x = x < -104.0f ? (floatN)(-104.0f) : x > 89.0f ? (floatN)(89.0f) : x;
    // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
    const floatN shifted = x * 1.44269504f + 12582912.0f, whole = shifted - 12582912.0f;
    const floatN r = (x - whole * 0.693359375f) + whole * 2.12194440e-4f;
    const floatN series = (((0.00139504916f * r + 0.00836888585f) * r + 0.0416662058f) * r + 0.166665189f) * r + 0.5f;
    const floatN near_one = (series * r + 1.0f) * r + 1.0f;
#if LANES == 16 && defined(__AVX512F__)
    // What a mask sends to 0 is 0 before it is scaled, since an underflow is slow.
    return __builtin_ia32_scalefps512_mask(x == -104.0f ? (floatN)(0) : near_one, whole, x, -1, 4);
#else
    // Two factors reach the denormals and infinity, which one exponent field cannot.
    const intN power = as_intN(shifted) - 0x4b400000, part = power >> 1;
    const floatN last = x == -104.0f ? (floatN)(0) : as_floatN((power - part + 127) << 23);
    return near_one * as_floatN((part + 127) << 23) * last;
#endif
#else
    return exp(x);
#endif
}

// erf, within 3 ulp, from minimax fits of erf(x) / x below 1 and of log(1 - erf(x)) from 1 to 4.
static floatN error_functionN(floatN x) {
    const floatN s = x * x, size = as_floatN(as_intN(x) & INT_MAX), a = size > 4.0f ? (floatN)(4.0f) : size;
    const floatN inner = (((((7.85377356e-5f * s - 8.01017092e-4f) * s + 5.18832553e-3f) * s - 0.026853811f) * s + 0.112835851f) * s - 0.376126258f) * s + 1.12837917f;
    const floatN outer = ((((((-1.94035317e-5f * a + 4.1321736e-4f) * a - 4.06016458e-3f) * a + 0.02480685f) * a - 0.107765296f) * a - 0.633843175f) * a - 1.12925522f) * a + 1.17681331e-4f;
    const floatN rest = 1.0f - exponentialN(outer);
    return size < 1.0f ? x * inner : x < 0.0f ? -rest : rest;
}

// tanh, within 3 ulp, from a fit below 0.625. A CPU driver's own is several times as slow.
static floatN hyperbolic_tangentN(floatN x) {
#if defined(__x86_64__) || defined(__aarch64__)
    const floatN s = x * x, size = as_floatN(as_intN(x) & INT_MAX);
    const floatN series = (((-5.691936e-3f * s + 0.020626249f) * s - 0.053735305f) * s + 0.1333138f) * s - 0.3333328f;
    const floatN outer = 1.0f - 2.0f / (exponentialN(size > 10.0f ? (floatN)(20.0f) : 2.0f * size) + 1.0f);
    const floatN result = size < 0.625f ? series * s * size + size : outer;
    return as_floatN(as_intN(result) | (as_intN(x) & INT_MIN));
#else
    return tanh(x);
#endif
}
