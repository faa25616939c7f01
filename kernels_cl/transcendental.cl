// exp(x - whole * ln 2), where `whole` is the integer nearest to x / ln 2.
static floatN reduced_exponentialN(floatN x, floatN whole) {
    const floatN r = (x - whole * 0.693359375f) + whole * 2.12194440e-4f;
    const floatN series = (((0.00139504916f * r + 0.00836888585f) * r + 0.0416662058f) * r + 0.166665189f) * r + 0.5f;
    return (series * r + 1.0f) * r + 1.0f;
}

// 1 + exp(x), which needs no care for small powers. Those within a factor of 1.5 of FLT_MAX overflow.
static floatN one_plus_exponentialN(floatN x) {
#if defined(__x86_64__) || defined(__aarch64__)
    x = x < -30.0f ? (floatN)(-30.0f) : x;
    x = x > 89.0f ? (floatN)(89.0f) : x;
    // Adding 1.5 * 2^23 + 127 leaves the power's exponent field in the low bits.
    const floatN shifted = x * 1.44269504f + 12583039.0f;
    return reduced_exponentialN(x, shifted - 12583039.0f) * as_floatN(as_uintN(shifted) << 23) + 1.0f;
#else
    return 1.0f + exp(x);
#endif
}

// exp, within 2 ulp. A GPU has an instruction for it, but a CPU driver's is slow to run and to build.
static floatN exponentialN(floatN x) {
#if defined(__x86_64__) || defined(__aarch64__)
    x = x < -104.0f ? (floatN)(-104.0f) : x;
    x = x > 89.0f ? (floatN)(89.0f) : x;
    // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
    const floatN shifted = x * 1.44269504f + 12582912.0f, whole = shifted - 12582912.0f;
    const floatN near_one = reduced_exponentialN(x, whole);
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
#if LANES == 16 && defined(__AVX512F__)
    // A register holds a coefficient for 16 pieces. Piece n is a least-squares fit of erf(x) / x at
    // Chebyshev's nodes, in t = 3.875 x - n from -0.5 to 0.5.
    const floatN terms[] = {
        (floatN)(-1.1791404e-5f, -4.1829244e-5f, -5.688772e-5f, -4.065399e-5f, -1.064497e-5f, 1.2318701e-5f, 1.9725065e-5f, 1.5724154e-5f,
            8.353341e-6f, 2.710791e-6f, -9.615466e-8f, -9.569131e-7f, -9.541803e-7f, -7.209973e-7f, -4.983433e-7f, -3.3772378e-7f),
        (floatN)(5.0705933e-4f, 3.8641223e-4f, 1.2575301e-4f, -1.2833091e-4f, -2.5739716e-4f, -2.4745386e-4f, -1.6120815e-4f, -6.963992e-5f,
            -9.450654e-6f, 1.7044058e-5f, 2.2545768e-5f, 1.9368294e-5f, 1.4405201e-5f, 1.0193761e-5f, 7.1679265e-6f, 5.1029556e-6f),
        (floatN)(-1.7059513e-6f, 1.848709e-3f, 2.9020114e-3f, 2.865252e-3f, 2.0357203e-3f, 9.817957e-4f, 1.5040375e-4f, -3.0340868e-4f,
            -4.4733583e-4f, -4.213127e-4f, -3.367791e-4f, -2.5132872e-4f, -1.8380198e-4f, -1.350563e-4f, -1.0076063e-4f, -7.652644e-5f),
        (floatN)(-2.50488e-2f, -2.2162268e-2f, -1.4770603e-2f, -5.8619934e-3f, 1.6188181e-3f, 6.133102e-3f, 7.742978e-3f, 7.4208593e-3f,
            6.234557e-3f, 4.9055037e-3f, 3.7632312e-3f, 2.88444e-3f, 2.2367723e-3f, 1.7627046e-3f, 1.411997e-3f, 1.1481225e-3f),
        (floatN)(-8.519397e-9f, -4.8142966e-2f, -8.56052e-2f, -1.0621641e-1f, -1.10039346e-1f, -1.0175632e-1f, -8.746325e-2f, -7.2073266e-2f,
            -5.8347233e-2f, -4.7221195e-2f, -3.8595222e-2f, -3.1990424e-2f, -2.690297e-2f, -2.2927823e-2f, -1.977023e-2f, -1.7222198e-2f),
        (floatN)(1.1283792e+0f, 1.1038228e+0f, 1.0357078e+0f, 9.383036e-1f, 8.289246e-1f, 7.2227484e-1f, 6.2739974e-1f, 5.4768825e-1f,
            4.8267773e-1f, 4.3011588e-1f, 3.873982e-1f, 3.5225174e-1f, 3.229128e-1f, 2.980763e-1f, 2.767856e-1f, 2.5833333e-1f),
    };
    const floatN shifted = a * 3.875f + 12582912.0f, t = fma(a, (floatN)(3.875f), 12582912.0f - shifted);
    floatN ratio = __builtin_ia32_permvarsf512(terms[0], as_intN(shifted));
    #pragma unroll
    for (int i = 1; i < 6; ++i) ratio = ratio * t + __builtin_ia32_permvarsf512(terms[i], as_intN(shifted));
    const floatN product = ratio * size, result = size > 3.9f || product > 1.0f ? (floatN)(1.0f) : product;
    return as_floatN(as_intN(result) | (as_intN(x) & INT_MIN));
#else
    const floatN inner = (((((7.85377356e-5f * s - 8.01017092e-4f) * s + 5.18832553e-3f) * s - 0.026853811f) * s + 0.112835851f) * s - 0.376126258f) * s + 1.12837917f;
    const floatN outer = ((((((-1.94035317e-5f * a + 4.1321736e-4f) * a - 4.06016458e-3f) * a + 0.02480685f) * a - 0.107765296f) * a - 0.633843175f) * a - 1.12925522f) * a + 1.17681331e-4f;
    const floatN rest = 1.0f - exponentialN(outer);
    return size < 1.0f ? x * inner : x < 0.0f ? -rest : rest;
#endif
}

// tanh, within 3 ulp, from a fit below 0.625. A CPU driver's own is several times as slow, or, on
// Intel's runtime, which the last macro marks, less exact.
static floatN hyperbolic_tangentN(floatN x) {
#if defined(__x86_64__) || defined(__aarch64__) || defined(cl_intel_vec_len_hint)
    const floatN s = x * x, size = as_floatN(as_intN(x) & INT_MAX);
    const floatN series = (((-5.691936e-3f * s + 0.020626249f) * s - 0.053735305f) * s + 0.1333138f) * s - 0.3333328f;
    const floatN outer = 1.0f - 2.0f / (exponentialN(size > 10.0f ? (floatN)(20.0f) : 2.0f * size) + 1.0f);
    const floatN result = size < 0.625f ? series * s * size + size : outer;
    return as_floatN(as_intN(result) | (as_intN(x) & INT_MIN));
#else
    return tanh(x);
#endif
}
