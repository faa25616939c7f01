// a / sqrt(variance), by five Newton steps with 28 fraction bits. `least` stands in for 0.
static intN divide_by_rootN(intN a, intN variance, intN least) {
    const intN v = variance < 1 ? least : variance;
    const intN pairs = (clz(v) - 3) >> 1;
    const intN scaled = pairs < 0 ? v >> 2 : v << (2 * pairs);
    const intN halved = rounding_shiftN(scaled >> 1, (intN)(1));
    intN x = (intN)(1 << 28);
    for (int i = 0; i < 5; ++i) {
        const intN cube = saturating_shiftN(high_multiplyN(high_multiplyN(x, x), x), (intN)(6));
        const intN next = high_multiplyN((intN)(3 << 27), x) - high_multiplyN(halved, cube);
        x = saturating_shiftN(next, (intN)(3));
    }
    const intN mantissa = high_multiplyN(x, (intN)(1518500250)) << max(pairs - 11, 0);  // sqrt(1/2)
    return v <= 1 ? a : rescaleN(a, mantissa, max(11 - pairs, 0));
}
