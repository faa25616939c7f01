/* Chooses the next token from the logits, as gpuacc/language/sampling.py does. */

typedef struct {
    double share; /* In proportion to its probability. */
    int32_t token;
} candidate;

typedef struct {
    generator random;
    float *scores, *heap;
    candidate *candidates;
} sampler;

static gpuacc_status start_sampler(runtime *r, sampler *s, size_t vocabulary) {
    static const char somewhere = 0;
    ALLOCATE(s->scores, vocabulary);
    ALLOCATE(s->heap, vocabulary);
    ALLOCATE(s->candidates, vocabulary);
    /* Addresses differ from one process and one model to the next. */
    const uint64_t place = (uint64_t)(uintptr_t)s ^ (uint64_t)(uintptr_t)&somewhere << 16;
    seed_generator(&s->random, place ^ (uint64_t)time(NULL) << 32 ^ (uint64_t)clock());
    return GPUACC_OK;
}

static void free_sampler(sampler *s) {
    free(s->scores);
    free(s->heap);
    free(s->candidates);
}

/* The comparisons are written so that NaN fails them. */
static gpuacc_status check_sampling(runtime *r, const gpuacc_sampling *how) {
    if (!(how->repetition_penalty >= 0 && isfinite(how->repetition_penalty)))
        return fail(r, GPUACC_BAD_ARGUMENT, "repetition_penalty is %g, not a number from 0 on", how->repetition_penalty);
    if (!(how->temperature >= 0 && isfinite(how->temperature)))
        return fail(r, GPUACC_BAD_ARGUMENT, "temperature is %g, not a number from 0 on", how->temperature);
    if (how->top_k < 0) return fail(r, GPUACC_BAD_ARGUMENT, "top_k is %ld, not a whole number from 0 on", (long)how->top_k);
    if (!(how->top_p >= 0 && how->top_p <= 1)) return fail(r, GPUACC_BAD_ARGUMENT, "top_p is %g, not a number from 0 to 1", how->top_p);
    if (!(how->min_p >= 0 && how->min_p <= 1)) return fail(r, GPUACC_BAD_ARGUMENT, "min_p is %g, not a number from 0 to 1", how->min_p);
    return GPUACC_OK;
}

/* Returns the logits, or a copy in which those of the text's tokens are lowered. */
static const float *penalized(sampler *s, const reader *text, float penalty) {
    if (penalty == 0 || penalty == 1) return text->logits;
    memcpy(s->scores, text->logits, text->language->vocabulary * sizeof *s->scores);
    for (int64_t i = 0; i < text->length; ++i) {
        const float logit = text->logits[text->tokens[i]];
        s->scores[text->tokens[i]] = logit < 0 ? logit * penalty : logit / penalty;
    }
    return s->scores;
}

/* Returns the place of the first largest score, or of the first NaN. */
static size_t best_of(const float *scores, size_t count) {
    size_t best = 0;
    for (size_t i = 0; i < count; ++i) {
        if (isnan(scores[i])) return i;
        if (scores[i] > scores[best]) best = i;
    }
    return best;
}

/* Returns the k-th largest score. The heap holds the k largest so far, with the least at its root. */
static float kth_largest(const float *scores, size_t count, size_t k, float *heap) {
    for (size_t i = 0; i < k; ++i) heap[i] = -INFINITY;
    for (size_t i = 0; i < count; ++i) {
        size_t at = 0;
        if (scores[i] <= heap[0]) continue;
        for (size_t child = 1; child < k; child = 2 * at + 1) {
            if (child + 1 < k && heap[child + 1] < heap[child]) ++child;
            if (heap[child] >= scores[i]) break;
            heap[at] = heap[child];
            at = child;
        }
        heap[at] = scores[i];
    }
    return heap[0];
}

static double total_share(const candidate *candidates, size_t count) {
    double total = 0;
    for (size_t i = 0; i < count; ++i) total += candidates[i].share;
    return total;
}

/* Keeps the candidates that have a share of `least` or more, in their order, and returns their count. */
static size_t keep_from(candidate *candidates, size_t count, double least) {
    size_t kept = 0;
    for (size_t i = 0; i < count; ++i)
        if (candidates[i].share >= least) candidates[kept++] = candidates[i];
    return kept;
}

static int likelier_first(const void *first, const void *second) {
    const candidate *a = first, *b = second;
    if (a->share != b->share) return a->share < b->share ? 1 : -1;
    return (a->token > b->token) - (a->token < b->token);
}

/* Returns how many of the first candidates it takes to pass a sum of shares. That is at least 1, and at most all. */
static size_t count_past(const candidate *candidates, size_t count, double sum) {
    size_t taken = 1;
    for (double so_far = candidates[0].share; taken < count && so_far <= sum; ++taken) so_far += candidates[taken].share;
    return taken;
}

static size_t keep_top_p(candidate *candidates, size_t count, double top_p) {
    const double total = total_share(candidates, count);
    /* All the candidates below this have less than the part that is dropped, so they need no sorting. */
    count = keep_from(candidates, count, fmin((1 - top_p) * total / (double)count, 1));
    qsort(candidates, count, sizeof *candidates, likelier_first);
    return count_past(candidates, count, nextafter(top_p * total, 0));
}

/* Draws from the tokens that pass each filter. The best one has a share of 1, and passes all. */
static int32_t drawn(sampler *s, const float *scores, size_t vocabulary, float best, const gpuacc_sampling *how) {
    const size_t k = (size_t)how->top_k;
    const float least = k && k < vocabulary ? kth_largest(scores, vocabulary, k, s->heap) : -INFINITY;
    candidate *candidates = s->candidates;
    size_t count = 0;
    for (size_t i = 0; i < vocabulary; ++i) {
        const double share = scores[i] < least ? 0 : exp(((double)scores[i] - best) / how->temperature);
        if (share > 0) candidates[count++] = (candidate){share, (int32_t)i};
    }
    if (0 < how->top_p && how->top_p < 1) count = keep_top_p(candidates, count, how->top_p);
    count = keep_from(candidates, count, how->min_p);
    return candidates[count_past(candidates, count, draw(&s->random) * total_share(candidates, count)) - 1].token;
}

static gpuacc_status sample(sampler *s, reader *text, const gpuacc_sampling *how, int32_t *token) {
    const size_t vocabulary = text->language->vocabulary;
    TRY(check_sampling(text->runtime, how));
    TRY(logits_on_demand(text));
    const float *scores = penalized(s, text, (float)how->repetition_penalty);
    const size_t best = best_of(scores, vocabulary);
    if (!isfinite(scores[best]))
        return fail(text->runtime, GPUACC_INVALID_DATA, "the model gave a logit of %g; check it with `gpuacc compare`", scores[best]);
    *token = how->temperature > 0 ? drawn(s, scores, vocabulary, scores[best], how) : (int32_t)best;
    return GPUACC_OK;
}
