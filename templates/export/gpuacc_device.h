/* A model on a device: its errors, its choice of device, its programs and its weights. */

typedef struct block {
    handle memory;
    size_t bytes;
    uint64_t serial; /* Tells this memory from any other, even one that had the same address. */
    int64_t rows;    /* The rows of a state that some value may hold, which never change. */
    int references;
    struct block *next;
} block;

typedef struct {
    block *block;
    gpuacc_type type;
    int rank;
    int first_axis; /* The axis that comes first in memory. Only a state's is not 0. */
    int64_t shape[MOST_AXES];
} value;

typedef struct {
    value value;
    void *data;
    size_t room;
    int is_kept, fed_input; /* Whether it stays on the device, and the input that it becomes. */
} result;

typedef struct {
    const module *module;
    gpuacc_error error;
    opencl cl;
    char *cache_folder, device_name[256], device_version[512], driver_version[256];
    handle device, context, queue;
    handle *programs;
    handle *kernels; /* A kernel object for each dispatch, so that its arguments stay set. */
    uint64_t *bound; /* What each argument was last set to, or 0. */
    uint64_t serials;
    block faults, *constants, *scratch, *blocks;
    block *views; /* The image of each view, with the serial of the memory that it shares. */
    value *state, *first_state;
    value *kept; /* For each input, the last run's output that it may be fed from. */
    result *results;
    gpuacc_tensor *outputs;
} runtime;

static gpuacc_status fail(runtime *r, gpuacc_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(r->error.message, sizeof r->error.message, format, arguments);
    va_end(arguments);
    return r->error.status = status;
}

static gpuacc_status checked(runtime *r, int32_t code, const char *call) {
    const int lacks_memory =
        code == CL_OUT_OF_DEVICE_MEMORY || code == CL_OUT_OF_HOST_MEMORY || code == CL_INVALID_BUFFER_SIZE;
    if (code == 0) return GPUACC_OK;
    return fail(r, lacks_memory ? GPUACC_OUT_OF_MEMORY : GPUACC_DRIVER_FAILED,
                "cl%s failed with status %d on %s", call, (int)code, r->device_name);
}

#define TRY(call) do { const gpuacc_status tried = (call); if (tried) return tried; } while (0)
#define CL(name, ...) TRY(checked(r, r->cl.name(__VA_ARGS__), #name))
#define CL_NEW(target, name, ...) \
    do { int32_t code = 0; (target) = r->cl.name(__VA_ARGS__, &code); TRY(checked(r, code, #name)); } while (0)
#define ALLOCATE(target, count) \
    do { \
        if (!((target) = calloc((size_t)(count) + 1, sizeof *(target)))) \
            return fail(r, GPUACC_OUT_OF_MEMORY, "the host is out of memory"); \
    } while (0)

/* Fletcher's two sums, over words of 32 bits. The last word is padded with zeros. */
static uint64_t checksum(const void *data, size_t bytes) {
    uint64_t low = 0, high = 0;
    for (size_t at = 0; at < bytes; at += 4) {
        uint32_t word = 0;
        if (bytes - at >= 4) memcpy(&word, (const char *)data + at, 4);
        else memcpy(&word, (const char *)data + at, bytes - at);
        high += low += word;
    }
    return high ^ (low << 32 | low >> 32);
}

static gpuacc_status lacks(runtime *r, const char *what) {
    return fail(r, GPUACC_NO_DEVICE, "%s lacks %s, which the kernels for %s need; export the model for this device",
                r->device_name, what, r->module->description->device);
}

static gpuacc_status check_extensions(runtime *r) {
    size_t length = 0;
    char *listed;
    CL(GetDeviceInfo, r->device, CL_DEVICE_EXTENSIONS, 0, NULL, &length);
    ALLOCATE(listed, length);
    gpuacc_status status =
        checked(r, r->cl.GetDeviceInfo(r->device, CL_DEVICE_EXTENSIONS, length, listed, NULL), "GetDeviceInfo");
    for (const char *const *name = r->module->needs.extensions; *name && !status; ++name)
        if (!strstr(listed, *name)) status = lacks(r, *name);
    free(listed);
    return status;
}

static gpuacc_status check_needs(runtime *r) {
    const needs *n = &r->module->needs;
    int major = 0, minor = 0;
    size_t items = 0, axes[16] = {0};
    uint64_t local_bytes = 0, floats = 0;
    uint32_t has_images = 0;
    CL(GetDeviceInfo, r->device, CL_DRIVER_VERSION, sizeof r->driver_version, r->driver_version, NULL);
    CL(GetDeviceInfo, r->device, CL_DEVICE_VERSION, sizeof r->device_version, r->device_version, NULL);
    CL(GetDeviceInfo, r->device, CL_DEVICE_MAX_WORK_GROUP_SIZE, sizeof items, &items, NULL);
    CL(GetDeviceInfo, r->device, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof axes, axes, NULL);
    CL(GetDeviceInfo, r->device, CL_DEVICE_LOCAL_MEM_SIZE, sizeof local_bytes, &local_bytes, NULL);
    CL(GetDeviceInfo, r->device, CL_DEVICE_SINGLE_FP_CONFIG, sizeof floats, &floats, NULL);
    CL(GetDeviceInfo, r->device, CL_DEVICE_IMAGE_SUPPORT, sizeof has_images, &has_images, NULL);
    if (sscanf(r->device_version, "OpenCL %1d.%1d", &major, &minor) != 2 || 10 * major + minor < n->version)
        return lacks(r, "the version of OpenCL");
    if (items < n->work_items || axes[0] < n->work_group[0] || axes[1] < n->work_group[1] || axes[2] < n->work_group[2])
        return lacks(r, "the size of work-group");
    if (local_bytes < n->local_bytes) return lacks(r, "the local memory");
    if (n->images && !has_images) return lacks(r, "images");
    if (n->exact_division && !(floats & CL_CORRECTLY_ROUNDED)) return lacks(r, "correctly rounded division");
    if (n->instructions & ~processor_instructions()) return lacks(r, "the instructions for 8-bit products");
    return check_extensions(r);
}

/* Adds a string and its terminator to an FNV-1a hash. */
static uint64_t hashed(uint64_t key, const char *text) {
    do key = (key ^ (unsigned char)*text) * 0x100000001b3u;
    while (*text++);
    return key;
}

/* Returns whether there is a cache. Mali's driver version is always "3.0", and its release is in the device's version. */
static int cache_path(const runtime *r, const program *p, char *path, size_t room) {
    const char *const identity[] = {r->device_name, r->device_version, r->driver_version, p->options};
    uint64_t key = 0xcbf29ce484222325u;
    if (!r->cache_folder) return 0;
    for (size_t i = 0; i < sizeof identity / sizeof *identity; ++i) key = hashed(key, identity[i]);
    for (uint32_t i = 0; i < p->piece_count; ++i) key = hashed(key, p->pieces[i]);
    return (size_t)snprintf(path, room, "%s/gpuacc-%016llx.bin", r->cache_folder, (unsigned long long)key) < room;
}

/* A cached program is its binary and then the binary's checksum. A fault in the cache only costs time. */
static handle cached_program(runtime *r, const program *p, const char *path) {
    mapped_file file;
    handle built = NULL;
    int32_t code = 0;
    if (!map_file(path, &file)) return NULL;
    const unsigned char *binary = file.data;
    const size_t bytes = file.bytes > 8 ? file.bytes - 8 : 0;
    const uint64_t sum = checksum(binary, bytes);
    if (bytes && !memcmp(&sum, binary + bytes, 8))
        built = r->cl.CreateProgramWithBinary(r->context, 1, &r->device, &bytes, &binary, NULL, &code);
    if (built && (code || r->cl.BuildProgram(built, 1, &r->device, p->options, NULL, NULL))) {
        r->cl.ReleaseProgram(built);
        built = NULL;
    }
    unmap_file(&file);
    return built;
}

static void cache_program(runtime *r, handle built, const char *path) {
    size_t bytes = 0;
    if (r->cl.GetProgramInfo(built, CL_PROGRAM_BINARY_SIZES, sizeof bytes, &bytes, NULL) || !bytes) return;
    unsigned char *binary = malloc(bytes + 8);
    if (binary && !r->cl.GetProgramInfo(built, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL)) {
        const uint64_t sum = checksum(binary, bytes);
        memcpy(binary + bytes, &sum, 8);
        replace_file(path, binary, bytes + 8);
    }
    free(binary);
}

static gpuacc_status build_failure(runtime *r, handle built, int32_t code) {
    size_t length = 0;
    char *log;
    CL(GetProgramBuildInfo, built, r->device, CL_PROGRAM_BUILD_LOG, 0, NULL, &length);
    ALLOCATE(log, length);
    if (r->cl.GetProgramBuildInfo(built, r->device, CL_PROGRAM_BUILD_LOG, length, log, NULL)) log[0] = 0;
    fail(r, GPUACC_DRIVER_FAILED, "%s failed to compile kernels, with status %d: %s", r->device_name, (int)code, log);
    free(log);
    return GPUACC_DRIVER_FAILED;
}

static gpuacc_status build_program(runtime *r, int number) {
    const program *p = &r->module->programs[number];
    char path[LONGEST_PATH];
    const int has_cache = cache_path(r, p, path, sizeof path);
    handle built;
    if (has_cache && (r->programs[number] = cached_program(r, p, path))) return GPUACC_OK;
    CL_NEW(built, CreateProgramWithSource, r->context, p->piece_count, p->pieces, NULL);
    const int32_t answer = r->cl.BuildProgram(built, 1, &r->device, p->options, NULL, NULL);
    if (answer) {
        const gpuacc_status status = build_failure(r, built, answer);
        r->cl.ReleaseProgram(built);
        return status;
    }
    r->programs[number] = built;
    if (has_cache) cache_program(r, built, path);
    return GPUACC_OK;
}

static gpuacc_status build_kernel(runtime *r, const dispatch *d) {
    const kernel *k = &r->module->kernels[d->kernel];
    size_t limit = 0;
    handle made;
    if (r->kernels[d->number]) return GPUACC_OK;
    if (!r->programs[k->program]) TRY(build_program(r, k->program));
    CL_NEW(made, CreateKernel, r->programs[k->program], k->name);
    const int32_t answer = r->cl.GetKernelWorkGroupInfo(made, r->device, CL_KERNEL_WORK_GROUP_SIZE, sizeof limit, &limit, NULL);
    if (answer || limit < k->work_items) {
        r->cl.ReleaseKernel(made);
        return answer ? checked(r, answer, "GetKernelWorkGroupInfo") : lacks(r, "the registers");
    }
    r->kernels[d->number] = made;
    memset(r->bound + d->first_argument, 0, (size_t)d->argument_count * sizeof *r->bound);
    return GPUACC_OK;
}

static gpuacc_status upload_constants(runtime *r, const char *weights) {
    const bitfield flags = CL_READ_ONLY | CL_COPY_HOST_PTR;
    for (int i = 0; i < r->module->constant_count; ++i) {
        const constant *c = &r->module->constants[i];
        block *b = &r->constants[i];
        b->serial = ++r->serials;
        const image_format format = {CL_RGBA, c->channel_type};
        const image_description image = {CL_IMAGE_2D, c->width, c->height, 0, 0, 0, 0, 0, 0, NULL};
        if (c->channel_type) CL_NEW(b->memory, CreateImage, r->context, flags, &format, &image, weights + c->offset);
        else CL_NEW(b->memory, CreateBuffer, r->context, flags, c->bytes ? c->bytes : 1, weights + c->offset);
    }
    return GPUACC_OK;
}

/* Nothing can be done about a release that fails. */
static void leave_device(runtime *r) {
    const module *m = r->module;
    if (r->queue) r->cl.Finish(r->queue);
#define RELEASE(kind, object) do { if (object) r->cl.Release##kind(object); (object) = NULL; } while (0)
    for (int i = 0; r->kernels && i < m->dispatch_count; ++i) RELEASE(Kernel, r->kernels[i]);
    for (int i = 0; r->programs && i < m->program_count; ++i) RELEASE(Program, r->programs[i]);
    for (int i = 0; r->views && i < m->view_count; ++i) RELEASE(MemObject, r->views[i].memory);
    for (int i = 0; r->constants && i < m->constant_count; ++i) RELEASE(MemObject, r->constants[i].memory);
    for (int i = 0; r->scratch && i < m->most_scratch; ++i) RELEASE(MemObject, r->scratch[i].memory);
    while (r->blocks) {
        block *gone = r->blocks;
        r->blocks = gone->next;
        RELEASE(MemObject, gone->memory);
        free(gone);
    }
    RELEASE(MemObject, r->faults.memory);
    RELEASE(CommandQueue, r->queue);
    RELEASE(Context, r->context);
#undef RELEASE
}
