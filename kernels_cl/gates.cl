// a / sqrt(variance), where `least` stands in for a variance of 0.
static intN divide_by_rootN(intN a, intN variance, intN least) {
    const intN v = variance < 1 ? least : variance;
    return v <= 1 ? a : rescaleN(a, inverse_rootN(v), inverse_root_shiftN(v));
}
