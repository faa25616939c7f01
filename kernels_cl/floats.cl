// Needs no cl_khr_fp16: every device can convert to and from half in memory.
static floatN round_to_halfN(floatN x) {
    ushortN bits;
    vstore_halfN(x, 0, (__private half *)&bits);
    return vload_halfN(0, (__private const half *)&bits);
}

// Older PoCL takes the address of vload_halfN to be aligned to the whole vector, and may crash.
static floatN load_halvesN(__global const half *at) {
    const ushortN bits = vloadN(0, (__global const ushort *)at);
    return vload_halfN(0, (__private const half *)&bits);
}

// It does the same with the address of vstore_halfN.
static void store_halvesN(floatN x, __global half *at) {
    ushortN bits;
    vstore_halfN(x, 0, (__private half *)&bits);
    vstoreN(bits, 0, (__global ushort *)at);
}

// A bfloat16 is the upper half of a float.
static floatN from_bfloatN(ushortN bits) {
    return as_floatN(convert_uintN(bits) << 16);
}

// Rounds to nearest, ties to even. A NaN is made quiet, so that it does not round to infinity.
static ushortN to_bfloatN(floatN x) {
    const uintN bits = as_uintN(x);
    const uintN rounded = bits + 0x7fffU + ((bits >> 16) & 1U);
    return convert_ushortN((isnan(x) ? bits | 0x400000U : rounded) >> 16);
}

// x / scale, correctly rounded even where the device's division is not, by two corrections with
// the correctly rounded reciprocal. Quotients too large for any code are left as they come,
// and NaN gives 0.
static floatN exact_stepsN(floatN x, floatN scale, floatN reciprocal) {
    const floatN rough = x * reciprocal;
    const floatN closer = fma(fma(-rough, scale, x), reciprocal, rough);
    const floatN exact = fma(fma(-closer, scale, x), reciprocal, closer);
    return fabs(rough) < 1e6f ? exact : isnan(rough) ? (floatN)(0) : rough;
}

// `rint`, for which PoCL's library takes dozens of instructions.
static floatN nearest_wholeN(floatN x) {
#if defined(__SSE4_1__) && __clang_major__ >= 14
    return __builtin_elementwise_roundeven(x);
#else
    return rint(x);
#endif
}

// A saturating conversion to a narrow range, likewise. NaN gives 0.
static intN whole_withinN(floatN x, floatN low, floatN high) {
    const floatN number = x == x ? x : (floatN)(0);
    const floatN raised = number > low ? number : low;
    return convert_intN(raised < high ? raised : high);
}
