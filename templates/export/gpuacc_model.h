/* Creates, runs and destroys a model. The model's own source file gives these functions their public names. */

static gpuacc_status fetch(runtime *r, const value *v, result *into) {
    const size_t bytes = (size_t)bytes_of(v);
    into->value = *v;
    if (!into->data || into->room < bytes) {
        char *room;
        ALLOCATE(room, bytes);
        free(into->data);
        into->data = room;
        into->room = bytes;
    }
    value plain;
    TRY(dense(r, v, &plain));
    if (bytes) CL(EnqueueReadBuffer, r->queue, plain.block->memory, 1, 0, bytes, into->data, 0, NULL, NULL);
    release(&plain, 1);
    return GPUACC_OK;
}

static gpuacc_status load_tensors(runtime *r, const char *weights, const stored_tensor *stored, int count, value *values) {
    for (int i = 0; i < count; ++i) {
        TRY(new_value(r, stored[i].type, stored[i].rank, stored[i].shape, &values[i]));
        TRY(upload(r, &values[i], weights + stored[i].offset));
    }
    return GPUACC_OK;
}

static int agrees(const result *actual, const stored_tensor *expected, const char *weights) {
    const size_t bytes = (size_t)bytes_of(&actual->value);
    if (expected->type != GPUACC_FLOAT32) return !memcmp(actual->data, weights + expected->offset, bytes);
    for (size_t i = 0; i < bytes / sizeof(float); ++i) {
        float wanted;
        memcpy(&wanted, weights + expected->offset + i * sizeof wanted, sizeof wanted);
        const double error = ((const float *)actual->data)[i] - wanted;
        if (!(-expected->tolerance <= error && error <= expected->tolerance)) return 0;
    }
    return 1;
}

static gpuacc_status run_self_test(runtime *r, const self_test *t, const char *weights) {
    const char *trust = getenv("GPUACC_TRUST_DEVICE");
    value *values = ON_STACK(value, t->input_count + t->output_count), *outputs = values + t->input_count;
    if (trust && !strcmp(trust, "1")) return GPUACC_OK;
    TRY(load_tensors(r, weights, t->tensors, t->input_count, values));
    TRY(call(r, t->function, NULL, 0, values, outputs));
    for (int i = 0; i < t->output_count; ++i) {
        TRY(fetch(r, &outputs[i], r->results));
        if (!agrees(r->results, &t->tensors[t->input_count + i], weights))
            return fail(r, GPUACC_WRONG_DEVICE, "%s failed the self-test of %s", r->device_name, t->name);
    }
    release(values, t->input_count + t->output_count);
    return GPUACC_OK;
}

/* Only the state and the kept outputs have references between runs. */
static void count_references(runtime *r) {
    for (block *b = r->blocks; b; b = b->next) b->references = 0;
    for (int i = 0; i < r->module->state_count; ++i) {
        shared(r->state[i]);
        shared(r->first_state[i]);
    }
    for (int i = 0; i < r->module->description->input_count; ++i)
        if (r->kept[i].block) shared(r->kept[i]);
}

static void reset_state(runtime *r) {
    memcpy(r->state, r->first_state, (size_t)r->module->state_count * sizeof *r->state);
    memset(r->kept, 0, (size_t)r->module->description->input_count * sizeof *r->kept);
    count_references(r);
}

/* Compiles every variant of the model, its branches and its loops, so that no run has to. */
static gpuacc_status compile_all(runtime *r) {
    const module *m = r->module;
    for (const function *f = m->functions; f < m->functions + m->function_count; ++f) {
        for (int i = 0; i < f->variant_count; ++i) {
            for (int j = 0; j < f->variants[i].step_count; ++j) {
                if (f->variants[i].steps[j].first_symbols) TRY(compile_step(r, &f->variants[i].steps[j]));
                for (block *b = r->blocks; b; b = b->next) b->references = 0;
            }
        }
    }
    return GPUACC_OK;
}

static gpuacc_status enter_device(runtime *r, const char *weights) {
    const module *m = r->module;
    TRY(check_needs(r));
    CL_NEW(r->context, CreateContext, NULL, 1, &r->device, NULL, NULL);
    CL_NEW(r->queue, CreateCommandQueue, r->context, r->device, 0);
    TRY(upload_constants(r, weights));
    for (int i = 0; i < m->test_count; ++i) TRY(run_self_test(r, &m->tests[i], weights));
    TRY(compile_all(r));
    TRY(load_tensors(r, weights, m->state, m->state_count, r->first_state));
    CL(Finish, r->queue);
    reset_state(r);
    return GPUACC_OK;
}

/* How a device compares with the one that the model was exported for. */
typedef enum { NOT_WANTED, OTHER_TYPE, SAME_TYPE, SAME_NAME } likeness;

static gpuacc_status compare_device(runtime *r, handle platform, const char *wanted, likeness *found) {
    char platform_name[256] = "";
    bitfield type = 0;
    CL(GetPlatformInfo, platform, CL_PLATFORM_NAME, sizeof platform_name, platform_name, NULL);
    CL(GetDeviceInfo, r->device, CL_DEVICE_NAME, sizeof r->device_name, r->device_name, NULL);
    CL(GetDeviceInfo, r->device, CL_DEVICE_TYPE, sizeof type, &type, NULL);
    if (wanted && !strstr(r->device_name, wanted) && !strstr(platform_name, wanted)) *found = NOT_WANTED;
    else if (!strcmp(r->device_name, r->module->description->device)) *found = SAME_NAME;
    else *found = type & r->module->needs.type ? SAME_TYPE : OTHER_TYPE;
    return GPUACC_OK;
}

typedef struct {
    const char *wanted, *weights;
    gpuacc_error first_failure;
} device_search;

/* Enters the first of a library's devices that has this likeness and works, and returns whether there was one. */
static int enter_any(runtime *r, const opencl *cl, likeness sought, device_search *search) {
    enum { MOST = 16 };
    handle platforms[MOST], devices[MOST];
    uint32_t platform_count = 0, count = 0;
    r->cl = *cl;
    if (cl->GetPlatformIDs(MOST, platforms, &platform_count)) return 0;
    for (uint32_t p = 0; p < platform_count && p < MOST; ++p) {
        if (cl->GetDeviceIDs(platforms[p], 0xFFFFFFFF, MOST, devices, &count)) continue;
        for (uint32_t d = 0; d < count && d < MOST; ++d) {
            likeness found = NOT_WANTED;
            r->device = devices[d];
            const gpuacc_status status = compare_device(r, platforms[p], search->wanted, &found);
            if (!status && found != sought) continue;
            if (!status && !enter_device(r, search->weights)) return 1;
            if (!search->first_failure.status) search->first_failure = r->error;
            leave_device(r);
        }
    }
    return 0;
}

/* Opens one library after another until a device of the export's type works, and only then tries other types.
   A board's loader may know no driver, or only a CPU's, while the GPU's own library lies beside it. */
static gpuacc_status find_device(runtime *r, const gpuacc_options *options, const char *weights) {
    enum { USUAL = sizeof usual_libraries / sizeof *usual_libraries };
    const char *const *paths = options->library ? &options->library : usual_libraries;
    const int path_count = options->library ? 1 : USUAL;
    device_search search = {options->device, weights, {GPUACC_OK, ""}};
    opencl libraries[USUAL];
    int opened = 0;
    for (int i = 0; i < path_count; ++i) {
        opencl cl = {0};
        int is_new = open_opencl(paths[i], &cl);
        /* Several paths may lead to one library. */
        for (int j = 0; j < opened; ++j) is_new = is_new && libraries[j].GetPlatformIDs != cl.GetPlatformIDs;
        if (!is_new) continue;
        if (enter_any(r, &cl, SAME_NAME, &search) || enter_any(r, &cl, SAME_TYPE, &search)) return GPUACC_OK;
        libraries[opened++] = cl;
    }
    for (int i = 0; i < opened; ++i)
        if (enter_any(r, &libraries[i], OTHER_TYPE, &search)) return GPUACC_OK;
    r->error = search.first_failure;
    if (r->error.status) return r->error.status;
    if (opened) return fail(r, GPUACC_NO_DEVICE, "no OpenCL device%s was found", options->device ? " of that name" : "");
    if (options->library) return fail(r, GPUACC_NO_DEVICE, "%s cannot be opened, or is no library of OpenCL 1.2", options->library);
    return fail(r, GPUACC_NO_DEVICE, "no OpenCL library was found; " NO_LIBRARY_ADVICE);
}

static gpuacc_status start(runtime *r, const gpuacc_options *options, const char *weights, size_t bytes) {
    const module *m = r->module;
    if (bytes != m->description->weights_bytes || checksum(weights, bytes) != m->checksum)
        return fail(r, GPUACC_BAD_WEIGHTS, "the weights are damaged, or are another export's: %zu bytes, where %zu were written",
                    bytes, m->description->weights_bytes);
    if (options->cache_folder) {
        ALLOCATE(r->cache_folder, strlen(options->cache_folder));
        strcpy(r->cache_folder, options->cache_folder);
    }
    ALLOCATE(r->constants, m->constant_count);
    ALLOCATE(r->views, m->view_count);
    ALLOCATE(r->programs, m->program_count);
    ALLOCATE(r->kernels, m->dispatch_count);
    ALLOCATE(r->bound, m->argument_count);
    ALLOCATE(r->kept, m->description->input_count);
    ALLOCATE(r->scratch, m->most_scratch);
    ALLOCATE(r->state, m->state_count);
    ALLOCATE(r->first_state, m->state_count);
    ALLOCATE(r->results, m->description->output_count);
    ALLOCATE(r->outputs, m->description->output_count);
    return find_device(r, options, weights);
}

static gpuacc_status start_from_file(runtime *r, const gpuacc_options *options) {
    mapped_file file;
    if (!map_file(options->weights_path, &file))
        return fail(r, GPUACC_BAD_WEIGHTS, "cannot read %s: %s", options->weights_path, file.problem);
    const gpuacc_status status = start(r, options, file.data, file.bytes);
    unmap_file(&file);
    return status;
}

static void destroy(runtime *r) {
    if (!r) return;
    leave_device(r);
    for (int i = 0; r->results && i <= r->module->description->output_count; ++i) free(r->results[i].data);
    void *const owned[] = {r->cache_folder, r->constants, r->views, r->programs, r->kernels, r->bound,
                           r->scratch, r->state, r->first_state, r->kept, r->results, r->outputs, r};
    for (size_t i = 0; i < sizeof owned / sizeof *owned; ++i) free(owned[i]);
}

static gpuacc_status report(gpuacc_status status, const char *message, gpuacc_error *error) {
    if (error) {
        error->status = status;
        snprintf(error->message, sizeof error->message, "%s", status ? message : "");
    }
    return status;
}

static gpuacc_status create(const module *m, const gpuacc_options *options, runtime **made, gpuacc_error *error) {
    *made = NULL;
    if (!options || !options->weights == !options->weights_path)
        return report(GPUACC_BAD_ARGUMENT, "the options must give either weights or weights_path", error);
    runtime *r = calloc(1, sizeof *r);
    if (!r) return report(GPUACC_OUT_OF_MEMORY, "the host is out of memory", error);
    r->module = m;
    const gpuacc_status status =
        options->weights ? start(r, options, options->weights, options->weights_bytes) : start_from_file(r, options);
    report(status, r->error.message, error);
    if (status) destroy(r);
    else *made = r;
    return status;
}

static gpuacc_status accept_input(runtime *r, int position, const gpuacc_tensor *given, value *v) {
    const gpuacc_info *info = &r->module->description->inputs[position];
    const int64_t *shape = given->shape ? given->shape : info->shape;
    int64_t bytes = (int64_t)gpuacc_type_bytes(info->type);
    if (r->kept[position].block && !given->data && !given->shape) {
        *v = r->kept[position];
        return GPUACC_OK;
    }
    if (given->shape && given->rank != info->rank)
        return fail(r, GPUACC_BAD_ARGUMENT, "input %d has %d axes, but the model takes %d", position, given->rank, info->rank);
    for (int axis = 0; axis < info->rank; ++axis) {
        if (shape[axis] < 0 || (info->shape[axis] >= 0 && shape[axis] != info->shape[axis]))
            return fail(r, GPUACC_BAD_ARGUMENT, "the model does not take a size of %lld for axis %d of input %d",
                        (long long)shape[axis], axis, position);
        bytes = product(bytes, shape[axis]);
    }
    if ((uint64_t)bytes != given->bytes || (bytes && !given->data))
        return fail(r, GPUACC_BAD_ARGUMENT, "input %d has %zu bytes, but its shape takes %lld",
                    position, given->data ? given->bytes : 0, (long long)bytes);
    TRY(new_value(r, info->type, info->rank, shape, v));
    return upload(r, v, given->data);
}

static gpuacc_status run_once(runtime *r, const gpuacc_tensor *inputs) {
    const int input_count = r->module->description->input_count, state_count = r->module->state_count;
    const int output_count = r->module->description->output_count;
    value *arguments = ON_STACK(value, input_count + state_count), *results = ON_STACK(value, output_count + state_count);
    for (int i = 0; i < input_count; ++i) TRY(accept_input(r, i, &inputs[i], &arguments[i]));
    memcpy(arguments + input_count, r->state, (size_t)state_count * sizeof(value));
    TRY(call(r, 0, NULL, 0, arguments, results));
    for (int i = 0; i < output_count; ++i) {
        result *each = &r->results[i];
        const size_t bytes = (size_t)bytes_of(&results[i]);
        each->value = results[i];
        if (!each->is_kept) TRY(fetch(r, &results[i], each));
        r->outputs[i] = (gpuacc_tensor){each->is_kept ? NULL : each->data, bytes, each->value.rank, each->value.shape};
    }
    CL(Finish, r->queue);
    for (int i = 0; i < output_count; ++i)
        if (r->results[i].is_kept) r->kept[r->results[i].fed_input] = results[i];
    memcpy(r->state, results + output_count, (size_t)state_count * sizeof(value));
    return GPUACC_OK;
}

static gpuacc_status keep(runtime *r, int output, int input, gpuacc_error *error) {
    const gpuacc_description *d = r ? r->module->description : NULL;
    if (!d || output < 0 || output >= d->output_count || input < 0 || input >= d->input_count)
        return report(GPUACC_BAD_ARGUMENT, "the model is null, or has no such output or input", error);
    if (d->outputs[output].type != d->inputs[input].type || d->outputs[output].rank != d->inputs[input].rank)
        return report(GPUACC_BAD_ARGUMENT, "the output's type or rank is not the input's", error);
    r->results[output].is_kept = 1;
    r->results[output].fed_input = input;
    return report(GPUACC_OK, "", error);
}

static gpuacc_status run(runtime *r, const gpuacc_tensor *inputs, const gpuacc_tensor **outputs, gpuacc_error *error) {
    if (!r || !outputs || (!inputs && r->module->description->input_count))
        return report(GPUACC_BAD_ARGUMENT, "the model, the inputs or the outputs are null", error);
    const gpuacc_status status = run_once(r, inputs);
    if (status) r->cl.Finish(r->queue); /* The driver may still be reading the caller's inputs. */
    count_references(r);
    *outputs = status ? NULL : r->outputs;
    return report(status, r->error.message, error);
}
