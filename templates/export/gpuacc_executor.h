/* Runs a module: finds a variant whose guards hold, and goes through its steps.

   Values lie in blocks of device memory, which count their references. After a failure the counts
   are made anew, so no path that fails has to release anything. */

#define MOST_ITERATIONS 10000000

static int64_t bytes_of(const value *v) {
    int64_t bytes = (int64_t)gpuacc_type_bytes(v->type);
    for (int axis = 0; axis < v->rank; ++axis) bytes = product(bytes, v->shape[axis]);
    return bytes;
}

static gpuacc_status drop_view(runtime *r, block *image) {
    const handle old = image->memory;
    image->memory = NULL;
    if (old) CL(ReleaseMemObject, old);
    return GPUACC_OK;
}

/* Makes a view's image anew, over this block. */
static gpuacc_status make_view(runtime *r, const view *v, const block *viewed, block *image) {
    const image_format format = {CL_RGBA, v->channel_type};
    const uint32_t type = v->height ? CL_IMAGE_2D : CL_IMAGE_1D_BUFFER;
    const image_description layout = {type, v->width, v->height, 0, 0, v->row_bytes, 0, 0, 0, viewed->memory};
    TRY(drop_view(r, image));
    CL_NEW(image->memory, CreateImage, r->context, CL_READ_ONLY, &format, &layout, NULL);
    image->serial = viewed->serial;
    return GPUACC_OK;
}

/* Gives a block room for `bytes`. A block that grows gets a quarter more, so
   that a tensor that keeps growing seldom moves. */
static gpuacc_status reserve(runtime *r, block *b, int64_t bytes) {
    if (bytes < 0 || (uint64_t)bytes > SIZE_MAX / 2) return fail(r, GPUACC_OUT_OF_MEMORY, "a tensor is too large");
    if (b->memory && b->bytes >= (size_t)bytes) return GPUACC_OK;
    const handle old = b->memory;
    b->memory = NULL;
    b->bytes = (size_t)maximum(bytes + (old ? bytes / 4 : 0), 8);
    for (int i = 0; old && i < r->module->view_count; ++i) /* An image would keep the old memory alive. */
        if (r->views[i].serial == b->serial) TRY(drop_view(r, &r->views[i]));
    if (old) CL(ReleaseMemObject, old);
    b->serial = ++r->serials;
    CL_NEW(b->memory, CreateBuffer, r->context, CL_READ_WRITE, b->bytes, NULL);
    return GPUACC_OK;
}

/* Takes the smallest free block that is large enough, or else any free block, or else a new one. */
static gpuacc_status take(runtime *r, int64_t bytes, block **taken) {
    block *best = NULL, *any = NULL;
    for (block *b = r->blocks; b; b = b->next) {
        if (b->references) continue;
        any = b;
        if ((int64_t)b->bytes >= bytes && (!best || b->bytes < best->bytes)) best = b;
    }
    if (!best && !(best = any)) {
        ALLOCATE(best, 0);
        best->next = r->blocks;
        r->blocks = best;
    }
    TRY(reserve(r, best, bytes));
    best->references = 1;
    best->rows = 0;
    *taken = best;
    return GPUACC_OK;
}

static gpuacc_status new_value(runtime *r, gpuacc_type type, int rank, const int64_t *shape, value *v) {
    v->type = type;
    v->rank = rank;
    v->first_axis = 0;
    for (int axis = 0; axis < rank; ++axis) v->shape[axis] = shape[axis];
    return take(r, bytes_of(v), &v->block);
}

static value shared(value v) {
    ++v.block->references;
    return v;
}

static void release(const value *values, int count) {
    for (int i = 0; i < count; ++i)
        if (values[i].block) --values[i].block->references;
}

static gpuacc_status upload(runtime *r, const value *v, const void *data) {
    if (bytes_of(v)) CL(EnqueueWriteBuffer, r->queue, v->block->memory, 0, 0, (size_t)bytes_of(v), data, 0, NULL, NULL);
    return GPUACC_OK;
}

static gpuacc_status copy(runtime *r, handle from, handle to, int64_t offset, int64_t bytes) {
    if (bytes) CL(EnqueueCopyBuffer, r->queue, from, to, 0, (size_t)offset, (size_t)bytes, 0, NULL, NULL);
    return GPUACC_OK;
}

/* Copies a tensor between its dense form and that of a state, in which `axis` comes first. */
static gpuacc_status move_axis(runtime *r, const value *v, int axis, handle to, int is_to_state) {
    const size_t length = (size_t)v->shape[axis];
    size_t outer = 1, line = gpuacc_type_bytes(v->type);
    for (int i = 0; i < axis; ++i) outer *= (size_t)v->shape[i];
    for (int i = axis + 1; i < v->rank; ++i) line *= (size_t)v->shape[i];
    const size_t region[] = {line, length, 1}, pitches[] = {line, outer * line};
    for (size_t n = 0; n < outer && length && line; ++n) {
        const size_t origins[][3] = {{0, n * length, 0}, {n * line, 0, 0}};
        CL(EnqueueCopyBufferRect, r->queue, v->block->memory, to, origins[!is_to_state], origins[is_to_state], region,
           pitches[!is_to_state], 0, pitches[is_to_state], 0, 0, NULL, NULL);
    }
    return GPUACC_OK;
}

/* Gives a new reference to a value in its dense form, which is a copy if the value is a state. */
static gpuacc_status dense(runtime *r, const value *v, value *made) {
    if (!v->first_axis) {
        *made = shared(*v);
        return GPUACC_OK;
    }
    TRY(new_value(r, v->type, v->rank, v->shape, made));
    return move_axis(r, v, v->first_axis, made->block->memory, 0);
}

/* Gives `grown`, whose shape is set, a block that starts with the rows of `past`. That is the past's
   own block if it has room and no longer value has taken its next rows. */
static gpuacc_status grow(runtime *r, const value *past, int axis, value *grown) {
    const int is_state = past->first_axis == axis;
    const int64_t bytes = bytes_of(grown);
    grown->first_axis = axis;
    if (is_state && past->block->rows == past->shape[axis] && bytes <= (int64_t)past->block->bytes) {
        grown->block = shared(*past).block;
    } else if (is_state) {
        TRY(take(r, sum_of(bytes, bytes / 2), &grown->block));
        TRY(copy(r, past->block->memory, grown->block->memory, 0, bytes_of(past)));
    } else {
        value plain;
        TRY(dense(r, past, &plain));
        TRY(take(r, sum_of(bytes, bytes / 2), &grown->block));
        TRY(move_axis(r, &plain, axis, grown->block->memory, 1));
        release(&plain, 1);
    }
    grown->block->rows = grown->shape[axis];
    return GPUACC_OK;
}

/* Reads an element as a symbol takes it: an integer's value, or a float's bits. */
static gpuacc_status read_number(runtime *r, const value *v, int position, int64_t *number) {
    const size_t bytes = gpuacc_type_bytes(v->type);
    const uint64_t sign = v->type >= GPUACC_INT8 ? (uint64_t)1 << (8 * bytes - 1) : 0;
    uint64_t bits = 0;
    value plain;
    TRY(dense(r, v, &plain));
    CL(EnqueueReadBuffer, r->queue, plain.block->memory, 1, (size_t)position * bytes, bytes, &bits, 0, NULL, NULL);
    release(&plain, 1);
    *number = (int64_t)((bits ^ sign) - sign);
    return GPUACC_OK;
}

/* Sets an argument, unless the kernel has it already. `memory` has a block for each buffer. */
static gpuacc_status set_argument(runtime *r, const dispatch *d, int position, block *const *memory, const int64_t *sizes) {
    const argument a = d->arguments[position];
    const handle instance = r->kernels[d->number];
    const uint32_t bits = a.kind == A_SIZE ? (uint32_t)sizes[a.value] : (uint32_t)a.value;
    const view *v = a.kind == A_VIEW ? &r->module->views[a.value] : NULL;
    const block *held = v ? memory[v->buffer] : a.kind == A_BUFFER ? memory[a.value] : NULL;
    const uint64_t wanted = held ? held->serial : (uint64_t)bits + 1;
    uint64_t *bound = &r->bound[d->first_argument + position];
    if (*bound == wanted) return GPUACC_OK;
    *bound = 0;
    if (v) {
        TRY(make_view(r, v, held, &r->views[a.value]));
        held = &r->views[a.value];
    }
    if (held) CL(SetKernelArg, instance, (uint32_t)position, sizeof(handle), &held->memory);
    else if (a.kind == A_NUMBER_64) CL(SetKernelArg, instance, (uint32_t)position, 8, &a.value);
    else CL(SetKernelArg, instance, (uint32_t)position, 4, &bits);
    *bound = wanted;
    return GPUACC_OK;
}

/* Launches a kernel over its grid, or only its first work-group. */
static gpuacc_status launch(runtime *r, const dispatch *d, block *const *memory, const int64_t *sizes, int is_whole) {
    size_t grid[3];
    TRY(build_kernel(r, d));
    if (!sizes[d->grid]) return GPUACC_OK; /* The kernel's result is empty. */
    for (int i = 0; i < d->argument_count; ++i) TRY(set_argument(r, d, i, memory, sizes));
    for (int axis = 0; axis < d->dimensions; ++axis) grid[axis] = is_whole ? (size_t)sizes[d->grid + axis] : d->work_group[axis];
    CL(EnqueueNDRangeKernel, r->queue, r->kernels[d->number], (uint32_t)d->dimensions, NULL, grid, d->work_group, 0, NULL, NULL);
    return GPUACC_OK;
}

/* Finds a block for each of a step's buffers, and makes its outputs. `ports` starts with the inputs,
   and each of those is replaced by a reference that the caller releases. */
static gpuacc_status find_memory(runtime *r, const step *s, const int64_t *sizes, value *ports, block **memory) {
    const value **pasts = ON_STACK(const value *, s->buffer_count);
    for (int i = 0; i < s->buffer_count; ++i) {
        const buffer *b = &s->buffers[i];
        if (b->role == ROLE_SCRATCH) TRY(reserve(r, memory[i] = &r->scratch[i], sizes[i]));
        if (b->role == ROLE_FAULTS) TRY(reserve(r, memory[i] = &r->faults, sizeof(int)));
        if (b->role == ROLE_CONSTANT) memory[i] = &r->constants[b->number];
    }
    for (int i = 0; i < s->input_count; ++i) {
        const int number = s->ports[i].buffer;
        const value given = ports[i];
        if (s->buffers[number].role == ROLE_STATE) shared(given);
        else TRY(dense(r, &given, &ports[i]));
        pasts[number] = &ports[i];
        memory[number] = ports[i].block;
    }
    for (int i = s->input_count; i < s->input_count + s->output_count; ++i) {
        const port *p = &s->ports[i];
        const buffer *b = &s->buffers[p->buffer];
        if (b->role == ROLE_STATE) {
            ports[i] = *pasts[p->buffer];
            ports[i].shape[b->number] = sizes[p->shape + b->number];
            TRY(grow(r, pasts[p->buffer], b->number, &ports[i]));
        } else {
            TRY(new_value(r, p->type, p->rank, sizes + p->shape, &ports[i]));
        }
        if (!p->is_copy) memory[p->buffer] = ports[i].block;
    }
    return GPUACC_OK;
}

/* Launches a step's kernels. `ports` has the inputs, and gets the outputs after them. */
static gpuacc_status run_kernels(runtime *r, const step *s, const int64_t *symbols, value *ports) {
    int64_t *sizes = ON_STACK(int64_t, s->size_count);
    block **memory = ON_STACK(block *, s->buffer_count);
    int first_failed = s->fault_count;
    s->evaluate(symbols, sizes);
    TRY(find_memory(r, s, sizes, ports, memory));
    if (s->fault_count) CL(EnqueueWriteBuffer, r->queue, r->faults.memory, 0, 0, sizeof(int), &s->fault_count, 0, NULL, NULL);
    for (int i = 0; i < s->dispatch_count; ++i) {
        TRY(launch(r, &s->dispatches[i], memory, sizes, 1));
        if (r->module->flush_every && (i + 1) % r->module->flush_every == 0) CL(Flush, r->queue);
    }
    for (int i = s->input_count; i < s->input_count + s->output_count; ++i)
        if (s->ports[i].is_copy)
            TRY(copy(r, memory[s->ports[i].buffer]->memory, ports[i].block->memory, 0, bytes_of(&ports[i])));
    release(ports, s->input_count);
    if (s->fault_count) CL(EnqueueReadBuffer, r->queue, r->faults.memory, 1, 0, sizeof(int), &first_failed, 0, NULL, NULL);
    if (first_failed < 0 || first_failed >= s->fault_count) return GPUACC_OK;
    return fail(r, GPUACC_INVALID_DATA, "%s", s->faults[first_failed]);
}

/* Builds a step's kernels and launches each on made-up inputs, since drivers leave compiling for a first launch. */
static gpuacc_status compile_step(runtime *r, const step *s) {
    int64_t *sizes = ON_STACK(int64_t, s->size_count);
    block **memory = ON_STACK(block *, s->buffer_count);
    value *ports = ON_STACK(value, s->input_count + s->output_count);
    s->evaluate(s->first_symbols, sizes);
    for (int i = 0; i < s->input_count; ++i)
        TRY(new_value(r, s->ports[i].type, s->ports[i].rank, sizes + s->ports[i].shape, &ports[i]));
    TRY(find_memory(r, s, sizes, ports, memory));
    for (int i = 0; i < s->dispatch_count; ++i) TRY(launch(r, &s->dispatches[i], memory, sizes, 0));
    CL(Finish, r->queue);
    return GPUACC_OK;
}

static gpuacc_status call(runtime *r, int number, const int64_t *outer, int extra, const value *arguments, value *results);

/* Appends an item to a stack, whose memory doubles when it is full. */
static gpuacc_status push(runtime *r, value *stack, const value *item) {
    if (!stack->shape[0]) {
        stack->rank = item->rank + 1;
        memcpy(stack->shape + 1, item->shape, (size_t)item->rank * sizeof(int64_t));
    }
    if (stack->rank != item->rank + 1 || memcmp(stack->shape + 1, item->shape, (size_t)item->rank * sizeof(int64_t)))
        return fail(r, GPUACC_INVALID_DATA, "a loop stacks results whose shapes differ");
    const int64_t used = bytes_of(stack), more = bytes_of(item);
    if (used + more > (int64_t)stack->block->bytes) {
        const value old = *stack;
        TRY(take(r, 2 * (used + more), &stack->block));
        TRY(copy(r, old.block->memory, stack->block->memory, 0, used));
        release(&old, 1);
    }
    ++stack->shape[0];
    return copy(r, item->block->memory, stack->block->memory, used, more);
}

/* Runs a loop. Its inputs are the most iterations, a first condition, the carried values and the captured ones. */
static gpuacc_status repeat(runtime *r, const step *s, const int64_t *symbols, const value *inputs, value *outputs) {
    const int carried = s->split, outer = r->module->functions[s->functions[0]].outer;
    int64_t *own = ON_STACK(int64_t, outer + 1); /* The body's last symbol is the iteration. */
    int64_t *sizes = ON_STACK(int64_t, s->size_count), most, going;
    value *arguments = ON_STACK(value, s->input_count), *results = ON_STACK(value, 1 + s->output_count);
    memcpy(own, symbols, (size_t)outer * sizeof *own);
    for (int i = 2; i < s->input_count; ++i) arguments[i - 2] = i - 2 < carried ? shared(inputs[i]) : inputs[i];
    s->evaluate(symbols, sizes);
    for (int i = carried; i < s->output_count; ++i) {
        const port *p = &s->ports[i - carried];
        TRY(new_value(r, p->type, p->rank, sizes + p->shape, &outputs[i]));
    }
    TRY(read_number(r, &inputs[0], 0, &most));
    TRY(read_number(r, &inputs[1], 0, &going));
    for (int64_t iteration = 0; going && iteration < most; ++iteration) {
        if (iteration == MOST_ITERATIONS) return fail(r, GPUACC_INVALID_DATA, "a loop takes over %d iterations", MOST_ITERATIONS);
        own[outer] = iteration;
        TRY(call(r, s->functions[0], own, 1, arguments, results));
        TRY(read_number(r, &results[0], 0, &going));
        for (int i = carried; i < s->output_count; ++i) {
            value item;
            TRY(dense(r, &results[1 + i], &item));
            TRY(push(r, &outputs[i], &item));
            release(&item, 1);
        }
        release(arguments, carried);
        for (int i = 0; i < carried; ++i) arguments[i] = shared(results[1 + i]);
        release(results, 1 + s->output_count);
    }
    memcpy(outputs, arguments, (size_t)carried * sizeof *outputs);
    return GPUACC_OK;
}

/* Sets the symbols of a control step, and tells whether its guards then hold. */
static gpuacc_status bind_symbols(runtime *r, const step *s, const value *ports, int64_t *symbols, int *holds) {
    int bound = 0;
    *holds = 0;
    if (s->kind == READ && bytes_of(ports) != s->bind_count * (int64_t)gpuacc_type_bytes(ports->type)) return GPUACC_OK;
    for (; s->kind == READ && bound < s->bind_count; ++bound) TRY(read_number(r, ports, bound, &symbols[s->binds[bound]]));
    for (int i = 0; s->kind != KERNELS && i < s->output_count; ++i) {
        const value *v = &ports[s->input_count + i];
        if (v->rank != s->ranks[i]) return GPUACC_OK;
        for (int axis = 0; axis < v->rank; ++axis) symbols[s->binds[bound++]] = v->shape[axis];
    }
    *holds = s->holds(symbols);
    return GPUACC_OK;
}

static gpuacc_status run_step(runtime *r, const step *s, int64_t *symbols, value *values, int *holds) {
    value *ports = ON_STACK(value, s->input_count + s->output_count), *outputs = ports + s->input_count;
    int64_t is_then;
    for (int i = 0; i < s->input_count; ++i) ports[i] = values[s->inputs[i]];
    if (s->kind == KERNELS) TRY(run_kernels(r, s, symbols, ports));
    if (s->kind == REPEAT) TRY(repeat(r, s, symbols, ports, outputs));
    if (s->kind == BRANCH) {
        TRY(read_number(r, ports, 0, &is_then));
        TRY(call(r, s->functions[!is_then], symbols, 0, ports + 1 + (is_then ? 0 : s->split), outputs));
    }
    for (int i = 0; i < s->output_count; ++i) values[s->outputs[i]] = outputs[i];
    return bind_symbols(r, s, ports, symbols, holds);
}

/* Runs a variant's steps. If a guard fails, `holds` is false and there are no results. */
static gpuacc_status run_variant(runtime *r, const variant *v, const int64_t *outer, int outer_count,
                                 const value *arguments, value *results, int *holds) {
    int64_t *symbols = ON_STACK(int64_t, v->symbol_count);
    value *values = ON_STACK(value, v->value_count);
    int known = 0;
    memset(symbols, 0, (size_t)v->symbol_count * sizeof *symbols);
    memset(values, 0, (size_t)v->value_count * sizeof *values);
    *holds = 0;
    for (; known < outer_count; ++known) symbols[known] = outer[known];
    for (int i = 0; i < v->argument_count; ++i) {
        if (arguments[i].rank != v->ranks[i]) return GPUACC_OK;
        for (int axis = 0; axis < v->ranks[i]; ++axis) symbols[known++] = arguments[i].shape[axis];
        values[i] = arguments[i];
    }
    *holds = v->holds(symbols);
    for (int i = 0; *holds && i < v->step_count; ++i) TRY(run_step(r, &v->steps[i], symbols, values, holds));
    for (int i = 0; *holds && i < v->result_count; ++i) results[i] = shared(values[v->results[i]]);
    release(values + v->argument_count, v->value_count - v->argument_count);
    return GPUACC_OK;
}

/* Returns why the model itself does not take inputs of these shapes, or null if that is not known. */
static const char *refusal_of(const runtime *r, const value *arguments) {
    const function *model = r->module->functions;
    const int count = model->variants->argument_count;
    int64_t *symbols = ON_STACK(int64_t, count * MOST_AXES + 1);
    int known = 0;
    for (int i = 0; i < count; ++i)
        for (int axis = 0; axis < arguments[i].rank; ++axis) symbols[known++] = arguments[i].shape[axis];
    for (int i = 0; i < model->variant_count; ++i)
        if (model->variants[i].holds(symbols)) return NULL;
    for (int i = 0; i < r->module->refusal_count; ++i)
        if (r->module->refusals[i].applies(symbols)) return r->module->refusals[i].reason;
    return NULL;
}

/* Runs the first variant of a function whose guards hold. `outer` has the caller's symbols and
   `extra` more. The caller releases the results. */
static gpuacc_status call(runtime *r, int number, const int64_t *outer, int extra, const value *arguments, value *results) {
    const function *f = &r->module->functions[number];
    int holds = 0;
    for (int i = 0; !holds && i < f->variant_count; ++i)
        TRY(run_variant(r, &f->variants[i], outer, f->outer + extra, arguments, results, &holds));
    if (holds) return GPUACC_OK;
    const char *reason = number ? NULL : refusal_of(r, arguments);
    if (reason) return fail(r, GPUACC_BAD_ARGUMENT, "the model does not take such sizes: %s", reason);
    return fail(r, GPUACC_NOT_COMPILED, "the model was not exported for these sizes; export it with inputs like these");
}
