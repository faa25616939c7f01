/* Makes the calls that its standard input names, and answers each with a line: a status, and a
   result or a message. It holds the library's source, so that it can watch the driver's calls. */
#include "net.c"

static opencl driver;
static long copies, buffers, launches_left = -1;

static int32_t counted_copy(handle queue, handle from, handle to, size_t start, size_t offset, size_t bytes,
                            uint32_t count, const handle *events, handle *event) {
    ++copies;
    return driver.EnqueueCopyBuffer(queue, from, to, start, offset, bytes, count, events, event);
}

static int32_t counted_rectangle(handle queue, handle from, handle to, const size_t *start, const size_t *offset,
                                 const size_t *region, size_t a, size_t b, size_t c, size_t d,
                                 uint32_t count, const handle *events, handle *event) {
    ++copies;
    return driver.EnqueueCopyBufferRect(queue, from, to, start, offset, region, a, b, c, d, count, events, event);
}

static handle counted_buffer(handle context, bitfield flags, size_t bytes, const void *data, int32_t *code) {
    ++buffers;
    return driver.CreateBuffer(context, flags, bytes, data, code);
}

static int32_t failing_launch(handle queue, handle instance, uint32_t axes, const size_t *start, const size_t *grid,
                              const size_t *group, uint32_t count, const handle *events, handle *event) {
    if (launches_left >= 0 && !launches_left--) return CL_OUT_OF_DEVICE_MEMORY;
    return driver.EnqueueNDRangeKernel(queue, instance, axes, start, grid, group, count, events, event);
}

static void watch(opencl *cl) {
    driver = *cl;
    cl->EnqueueCopyBuffer = counted_copy;
    cl->EnqueueCopyBufferRect = counted_rectangle;
    cl->CreateBuffer = counted_buffer;
    cl->EnqueueNDRangeKernel = failing_launch;
}

static double number(void) {
    double read;
    if (scanf("%lf", &read) != 1) exit(3);
    return read;
}

static gpuacc_status feed_from_input(net_model *model, gpuacc_error *error) {
    const size_t count = (size_t)number();
    int32_t *tokens = malloc(count * sizeof *tokens);
    for (size_t i = 0; i < count; ++i) tokens[i] = (int32_t)number();
    const gpuacc_status status = net_feed(model, tokens, count, error);
    free(tokens);
    return status;
}

static gpuacc_status print_logits(net_model *model, gpuacc_error *error) {
    const float *logits;
    TRY(net_logits(model, &logits, error));
    for (size_t i = 0; i < net_language.vocabulary; ++i) printf("%.9g ", logits[i]);
    return GPUACC_OK;
}

static gpuacc_status print_sample(net_model *model, gpuacc_error *error) {
    gpuacc_sampling how;
    int32_t token;
    how.repetition_penalty = number();
    how.temperature = number();
    how.top_k = (int32_t)number();
    how.top_p = number();
    how.min_p = number();
    TRY(net_sample(model, &how, &token, error));
    printf("%d", (int)token);
    return GPUACC_OK;
}

static void print_statuses_of_nulls(net_model *model) {
    const float *logits;
    int32_t token = 0;
    const gpuacc_status statuses[] = {
        net_create(NULL, NULL, NULL), net_feed(NULL, &token, 1, NULL), net_feed(model, NULL, 1, NULL),
        net_logits(NULL, &logits, NULL), net_logits(model, NULL, NULL), net_sample(NULL, NULL, &token, NULL),
        net_sample(model, NULL, NULL, NULL), net_rewind(NULL, net_length(NULL), NULL),
    };
    for (size_t i = 0; i < sizeof statuses / sizeof *statuses; ++i) printf("%d ", (int)statuses[i]);
    net_seed(NULL, 0);
    net_reset(NULL);
    net_destroy(NULL);
}

static size_t held_bytes(const runtime *r) {
    size_t bytes = 0;
    for (const block *b = r->blocks; b; b = b->next) bytes += b->bytes;
    return bytes;
}

int main(int count, char **words) {
    gpuacc_error error;
    net_model *model;
    char word[16];
    unsigned long long seed;
    const gpuacc_options options = {.weights_path = "net.weights", .device = words[count - 1]};
    if (net_create(&options, &model, &error)) return fprintf(stderr, "%s\n", error.message), 2;
    watch(&model->text.runtime->cl);
    while (scanf("%15s", word) == 1) {
        gpuacc_status status = GPUACC_OK;
        if (!strcmp(word, "feed")) status = feed_from_input(model, &error);
        else if (!strcmp(word, "logits")) status = print_logits(model, &error);
        else if (!strcmp(word, "sample")) status = print_sample(model, &error);
        else if (!strcmp(word, "rewind")) status = net_rewind(model, (size_t)number(), &error);
        else if (!strcmp(word, "reset")) net_reset(model);
        else if (!strcmp(word, "seed") && scanf("%llu", &seed) == 1) net_seed(model, seed);
        else if (!strcmp(word, "length")) printf("%zu", net_length(model));
        else if (!strcmp(word, "nulls")) print_statuses_of_nulls(model);
        else if (!strcmp(word, "counts")) printf("%ld %ld", copies, buffers);
        else if (!strcmp(word, "held")) printf("%zu", held_bytes(model->text.runtime));
        else if (!strcmp(word, "fail_after")) launches_left = (long)number();
        else return 3;
        printf("|%d|%s\n", (int)status, status ? error.message : "");
        fflush(stdout);
    }
    net_destroy(model);
    return 0;
}
