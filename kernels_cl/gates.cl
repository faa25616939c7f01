// a / sqrt(variance). `least` stands in for 0.
static intN divide_by_rootN(intN a, intN variance, intN least) {
    const intN v = variance < 1 ? least : variance;
    return rescaleN(a, inverse_rootN(v), inverse_root_shiftN(v));
}
