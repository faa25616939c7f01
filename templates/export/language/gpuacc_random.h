/* The generator of NumPy's `default_rng`, which is PCG64, so that a seed gives the tokens that it gives in Python. */

typedef struct { uint64_t high, low; } uint128;
typedef struct { uint128 state, increment; } generator;

static uint128 wide_sum(uint128 a, uint128 b) {
    const uint64_t low = a.low + b.low;
    return (uint128){a.high + b.high + (low < a.low), low};
}

/* C99 has no product of 128 bits, so the low words are multiplied in halves. */
static uint128 wide_product(uint128 a, uint128 b) {
    const uint64_t a0 = (uint32_t)a.low, a1 = a.low >> 32, b0 = (uint32_t)b.low, b1 = b.low >> 32;
    const uint64_t first = a1 * b0 + (a0 * b0 >> 32), second = a0 * b1 + (uint32_t)first;
    const uint64_t carried = a1 * b1 + (first >> 32) + (second >> 32);
    return (uint128){carried + a.high * b.low + a.low * b.high, a.low * b.low};
}

static void advance(generator *g) {
    const uint128 multiplier = {UINT64_C(0x2360ed051fc65da4), UINT64_C(0x4385df649fccf645)};
    g->state = wide_sum(wide_product(g->state, multiplier), g->increment);
}

/* Returns a number from 0 up to, but not including, 1. */
static double draw(generator *g) {
    advance(g);
    const uint64_t folded = g->state.high ^ g->state.low, turn = g->state.high >> 58;
    const uint64_t bits = folded >> turn | folded << (64 - turn) % 64;
    return ldexp((double)(bits >> 11), -53);
}

/* Hashes a word with a key, and moves the key on. */
static uint32_t scrambled(uint32_t word, uint32_t *key, uint32_t multiplier) {
    word ^= *key;
    *key *= multiplier;
    word *= *key;
    return word ^ word >> 16;
}

/* Spreads a seed over the generator's 256 bits, as NumPy's `SeedSequence` does. */
static void seed_generator(generator *g, uint64_t seed) {
    uint32_t pool[] = {(uint32_t)seed, (uint32_t)(seed >> 32), 0, 0};
    uint32_t mixing_key = 0x43b0d7e5u, output_key = 0x8b51f9ddu;
    uint64_t words[4] = {0};
    for (int i = 0; i < 4; ++i) pool[i] = scrambled(pool[i], &mixing_key, 0x931e8875u);
    for (int from = 0; from < 4; ++from) {
        for (int to = 0; to < 4; ++to) {
            if (to == from) continue;
            pool[to] = 0xca01f9ddu * pool[to] - 0x4973f715u * scrambled(pool[from], &mixing_key, 0x931e8875u);
            pool[to] ^= pool[to] >> 16;
        }
    }
    for (int i = 0; i < 8; ++i) words[i / 2] |= (uint64_t)scrambled(pool[i % 4], &output_key, 0x58f38dedu) << 32 * (i % 2);
    g->increment = (uint128){words[2] << 1 | words[3] >> 63, words[3] << 1 | 1};
    g->state = wide_sum(g->increment, (uint128){words[0], words[1]});
    advance(g);
}
