// Every device can convert to and from half in memory, and must keep its subnormals there. Mesa
// gives a variable scratch memory if it is read as another type, so this is an array of half where
// that type exists. Unless a vector is cleared, Mesa keeps its old bits throughout a loop.
static floatN round_to_halfN(floatN x) {
#ifdef cl_khr_fp16
    half rounded[LANES] __attribute__((aligned(2 * LANES)));
    vstore_halfN(x, 0, rounded);
    return vload_halfN(0, rounded);
#else
    ushortN bits = 0;
    vstore_halfN(x, 0, (__private half *)&bits);
    return vload_halfN(0, (__private const half *)&bits);
#endif
}

// Older PoCL takes the address of vload_halfN to be aligned to the whole vector, and may crash.
static floatN load_halvesN(__global const half *at) {
#if POCL_DEVICE_ADDRESS_BITS
    const ushortN bits = vloadN(0, (__global const ushort *)at);
    return vload_halfN(0, (__private const half *)&bits);
#else
    return vload_halfN(0, at);
#endif
}

// It does the same with the address of vstore_halfN.
static void store_halvesN(floatN x, __global half *at) {
#if POCL_DEVICE_ADDRESS_BITS
    ushortN bits;
    vstore_halfN(x, 0, (__private half *)&bits);
    vstoreN(bits, 0, (__global ushort *)at);
#else
    vstore_halfN(x, 0, at);
#endif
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

// x / scale, correctly rounded even where the device's division is not. One correction with the
// correctly rounded reciprocal is enough.
static floatN exact_stepsN(floatN x, floatN scale, floatN reciprocal) {
    const floatN rough = x * reciprocal;
    return fma(fma(-rough, scale, x), reciprocal, rough);
}

// The nearest integer to an x below 2^22, ties to even. Adding 1.5 * 2^23 leaves it in the low bits.
static intN whole_evenN(floatN x) {
    return as_intN(x + 12582912.0f) - 0x4b400000;
}

// The same with ties away from zero. Adding a whole half would carry the float just below it.
static intN whole_awayN(floatN x) {
    return convert_intN(x + as_floatN((as_intN(x) & INT_MIN) | as_int(0x1.fffffep-2f)));
}

// `clamp`, for an x that is no NaN, in two instructions on any CPU.
static floatN number_withinN(floatN x, floatN low, floatN high) {
    const floatN raised = x > low ? x : low;
    return raised < high ? raised : high;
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
    return convert_intN(number_withinN(x == x ? x : (floatN)(0), low, high));
}
