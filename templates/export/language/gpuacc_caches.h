/* A decoder's caches. Each is the kept value of an input after the first, and nothing else refers to its memory.

   A cache with an open axis has a row for each token. One without is a state of fixed size. */

enum { SPARE_ROWS = 256 };

/* Returns the axis along which a cache grows, or -1 for a state of fixed size. */
static int time_axis(const gpuacc_info *info) {
    for (int axis = 0; axis < info->rank; ++axis)
        if (info->shape[axis] < 0) return axis;
    return -1;
}

static int has_fixed_state(const gpuacc_description *d) {
    for (int i = 1; i < d->input_count; ++i)
        if (time_axis(&d->inputs[i]) < 0) return 1;
    return 0;
}

/* Returns whether every cache that grows has this many rows. */
static int hold_rows(const runtime *r, int64_t rows) {
    const gpuacc_description *d = r->module->description;
    for (int i = 1; i < d->input_count; ++i) {
        const int axis = time_axis(&d->inputs[i]);
        if (axis >= 0 && r->kept[i].shape[axis] != rows) return 0;
    }
    return 1;
}

/* Gives the memory that no value holds back to the driver. */
static gpuacc_status free_unused(runtime *r) {
    CL(Finish, r->queue);
    for (block *b = r->blocks; b; b = b->next) {
        const handle unused = b->references ? NULL : b->memory;
        if (!unused) continue;
        b->memory = NULL;
        b->bytes = 0;
        CL(ReleaseMemObject, unused);
    }
    return GPUACC_OK;
}

static void replace_cache(value *cache, value made) {
    release(cache, 1);
    *cache = made;
}

/* Makes a cache what it is before the first token: no rows, or a state of zeros. */
static gpuacc_status empty_cache(runtime *r, const gpuacc_info *info, value *cache) {
    int64_t shape[MOST_AXES];
    value made;
    char *zeros;
    for (int axis = 0; axis < info->rank; ++axis) shape[axis] = maximum(info->shape[axis], 0);
    TRY(new_value(r, info->type, info->rank, shape, &made));
    const size_t bytes = (size_t)bytes_of(&made);
    ALLOCATE(zeros, bytes);
    const int32_t code = bytes ? r->cl.EnqueueWriteBuffer(r->queue, made.block->memory, 1, 0, bytes, zeros, 0, NULL, NULL) : 0;
    free(zeros);
    TRY(checked(r, code, "EnqueueWriteBuffer"));
    replace_cache(cache, made);
    return GPUACC_OK;
}

/* Keeps a cache's first rows. They are copied only if they are not the start of its memory. */
static gpuacc_status cut_cache(runtime *r, value *cache, int axis, int64_t rows) {
    size_t outer = 1, line = gpuacc_type_bytes(cache->type);
    for (int i = 0; i < axis; ++i) outer *= (size_t)cache->shape[i];
    for (int i = axis + 1; i < cache->rank; ++i) line *= (size_t)cache->shape[i];
    if (cache->first_axis != axis && outer > 1 && line && rows && rows < cache->shape[axis]) {
        const size_t origin[] = {0, 0, 0}, region[] = {(size_t)rows * line, outer, 1};
        value made = *cache;
        made.shape[axis] = rows;
        TRY(take(r, bytes_of(&made), &made.block));
        CL(EnqueueCopyBufferRect, r->queue, cache->block->memory, made.block->memory, origin, origin, region,
           (size_t)cache->shape[axis] * line, 0, region[0], 0, 0, NULL, NULL);
        replace_cache(cache, made);
    }
    cache->shape[axis] = rows;
    cache->block->rows = rows; /* The next run may write over the later rows. */
    return GPUACC_OK;
}

/* Makes the caches those of the first `rows` tokens. A state of fixed size is emptied at 0, and otherwise stays. */
static gpuacc_status cut_caches(runtime *r, int64_t rows) {
    const gpuacc_description *d = r->module->description;
    for (int i = 1; i < d->input_count; ++i) {
        const int axis = time_axis(&d->inputs[i]);
        if (axis >= 0 && r->kept[i].block) TRY(cut_cache(r, &r->kept[i], axis, rows));
        else if (!rows) TRY(empty_cache(r, &d->inputs[i], &r->kept[i]));
    }
    return GPUACC_OK;
}

/* Gives each cache that grows in place room for `rows`, and some to spare up to `most_rows`.
   They move one at a time, so the device never holds the old and the new memory of all. */
static gpuacc_status reserve_rows(runtime *r, int64_t rows, int64_t most_rows) {
    for (int i = 1; i < r->module->description->input_count; ++i) {
        value *cache = &r->kept[i], roomy = *cache, moved = *cache;
        const int axis = cache->first_axis;
        roomy.shape[axis] = rows;
        if (!axis || bytes_of(&roomy) <= (int64_t)cache->block->bytes) continue;
        roomy.shape[axis] = minimum(rows + rows / 2 + SPARE_ROWS, most_rows);
        TRY(free_unused(r));
        TRY(take(r, bytes_of(&roomy), &moved.block));
        TRY(copy(r, cache->block->memory, moved.block->memory, 0, bytes_of(cache)));
        moved.block->rows = cache->shape[axis];
        replace_cache(cache, moved);
        TRY(free_unused(r));
    }
    return GPUACC_OK;
}
