/* Feeds a text to a decoder, in the pieces that gpuacc/language/reader.py does.

   The decoder takes tokens and then its caches, and gives the last token's logits and then the same
   caches. The text is what the app sees. The caches only follow it, when logits are next needed, so a
   rewind touches no device and a failure spoils nothing that cannot be read again. */

/* How a decoder has to be fed. */
typedef struct {
    int64_t most_at_once;      /* The most tokens of a run, which bounds its working memory. */
    int takes_pieces;          /* Whether a run may bring several tokens when the caches are not empty. */
    int64_t short_rope_length; /* Beyond this length, the whole text uses the long rotary tables. */
} protocol;

typedef struct {
    runtime *runtime;
    const gpuacc_language *language;
    const protocol *protocol;
    int32_t *tokens;
    int64_t length, room;
    int64_t cached;   /* The tokens that the caches hold. */
    int64_t matching; /* How many of those are still the text's. */
    int is_long;      /* Whether the cached keys were rotated by the long tables. */
    int has_logits;   /* Whether `logits` are those that follow the text. */
    float *logits;
    int64_t *wide_tokens; /* A run's tokens, for a decoder that takes int64. */
    gpuacc_tensor *inputs;
} reader;

static gpuacc_status start_reader(reader *text) {
    runtime *r = text->runtime;
    const int input_count = r->module->description->input_count;
    ALLOCATE(text->logits, text->language->vocabulary);
    ALLOCATE(text->inputs, input_count);
    for (int i = 1; i < input_count; ++i) TRY(keep(r, i, i, &r->error));
    return free_unused(r); /* The first launches made up caches of their own. */
}

static void free_reader(reader *text) {
    free(text->tokens);
    free(text->logits);
    free(text->wide_tokens);
    free(text->inputs);
}

/* Runs the decoder on the tokens from the cached ones up to `end`. */
static gpuacc_status read_piece(reader *text, int64_t end) {
    runtime *r = text->runtime;
    const gpuacc_type type = r->module->description->inputs[0].type;
    const int32_t *piece = text->tokens + text->cached;
    const int64_t count = end - text->cached, shape[] = {1, count};
    const void *data = type == GPUACC_INT64 ? (const void *)text->wide_tokens : piece;
    const gpuacc_tensor *outputs;
    for (int64_t i = 0; type == GPUACC_INT64 && i < count; ++i) text->wide_tokens[i] = piece[i];
    text->inputs[0] = (gpuacc_tensor){data, (size_t)count * gpuacc_type_bytes(type), 2, shape};
    TRY(reserve_rows(r, text->length, (int64_t)text->language->context));
    TRY(run(r, text->inputs, &outputs, NULL));
    if (!hold_rows(r, end)) {
        text->cached = text->matching = 0;
        return fail(r, GPUACC_NOT_COMPILED, "the decoder drops tokens from its cache, which an export does not support");
    }
    text->cached = text->matching = end;
    if (end == text->length) memcpy(text->logits, outputs[0].data, outputs[0].bytes);
    return GPUACC_OK;
}

/* Returns how many of the cached tokens the decoder can go on from. */
static int64_t reusable(const reader *text) {
    const protocol *p = text->protocol;
    const int64_t count = minimum(text->matching, text->length - 1); /* Logits need a run of the last token. */
    if (text->is_long != (text->length > p->short_rope_length)) return 0;
    if (!p->takes_pieces && text->length > count + 1) return 0;
    if (count < text->cached && has_fixed_state(text->runtime->module->description)) return 0;
    return count;
}

static gpuacc_status read_rest(reader *text) {
    const protocol *p = text->protocol;
    text->cached = text->matching = reusable(text);
    text->is_long = text->length > p->short_rope_length;
    TRY(cut_caches(text->runtime, text->cached));
    if (!p->takes_pieces) return read_piece(text, text->length);
    /* The decoder picks its rotary tables by the length so far, so the first run must pass the limit. */
    if (text->is_long && text->cached <= p->short_rope_length) TRY(read_piece(text, p->short_rope_length + 1));
    const int64_t start = text->cached, count = text->length - start;
    const int64_t pieces = (count + p->most_at_once - 1) / p->most_at_once;
    for (int64_t n = 1; n <= pieces; ++n) TRY(read_piece(text, start + (count * n + pieces - 1) / pieces));
    return GPUACC_OK;
}

/* Brings the caches and the logits up to the text. */
static gpuacc_status catch_up(reader *text) {
    const gpuacc_status status = read_rest(text);
    if (status) count_references(text->runtime);
    else text->has_logits = 1;
    return status;
}

static gpuacc_status reserve_tokens(reader *text, int64_t count) {
    const int64_t room = minimum(2 * count, (int64_t)text->language->context);
    if (count <= text->room) return GPUACC_OK;
    const int is_addressable = (uint64_t)room <= SIZE_MAX / sizeof(int64_t);
    int32_t *tokens = is_addressable ? realloc(text->tokens, (size_t)room * sizeof *tokens) : NULL;
    if (tokens) text->tokens = tokens;
    int64_t *wide_tokens = tokens ? realloc(text->wide_tokens, (size_t)room * sizeof *wide_tokens) : NULL;
    if (!wide_tokens) return fail(text->runtime, GPUACC_OUT_OF_MEMORY, "the host is out of memory");
    text->wide_tokens = wide_tokens;
    text->room = room;
    return GPUACC_OK;
}

static gpuacc_status feed(reader *text, const int32_t *tokens, size_t count) {
    runtime *r = text->runtime;
    const size_t before = (size_t)text->length, context = text->language->context, vocabulary = text->language->vocabulary;
    if (!count) return GPUACC_OK;
    if (!tokens) return fail(r, GPUACC_BAD_ARGUMENT, "the tokens are null");
    if (count > context - before)
        return fail(r, GPUACC_CONTEXT_FULL, "the context is full: it holds %zu tokens of %zu, and has no room for %zu more",
                    before, context, count);
    for (size_t i = 0; i < count; ++i)
        if (tokens[i] < 0 || (size_t)tokens[i] >= vocabulary)
            return fail(r, GPUACC_INVALID_DATA, "token %ld, at position %zu, is out of range: the model has 0 to %zu",
                        (long)tokens[i], i, vocabulary - 1);
    TRY(reserve_tokens(text, (int64_t)(before + count)));
    memcpy(text->tokens + before, tokens, count * sizeof *tokens);
    text->length += (int64_t)count;
    const gpuacc_status status = catch_up(text);
    if (status) {
        text->length = (int64_t)before;
        text->matching = minimum(text->matching, text->length);
    }
    return status;
}

static gpuacc_status logits_on_demand(reader *text) {
    if (!text->length) return fail(text->runtime, GPUACC_BAD_ARGUMENT, "the text is empty; feed a token first");
    return text->has_logits ? GPUACC_OK : catch_up(text);
}

static gpuacc_status rewind_to(reader *text, size_t length) {
    if (length > (size_t)text->length)
        return fail(text->runtime, GPUACC_BAD_ARGUMENT, "cannot rewind to %zu tokens, since the text has only %zu",
                    length, (size_t)text->length);
    text->has_logits = text->has_logits && length == (size_t)text->length;
    text->length = (int64_t)length;
    text->matching = minimum(text->matching, text->length);
    return GPUACC_OK;
}

static void reset_reader(reader *text) {
    text->length = text->cached = text->matching = text->has_logits = 0;
    reset_state(text->runtime);
    free_unused(text->runtime); /* Memory that a failing driver keeps is used again. */
}
