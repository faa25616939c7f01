/* The part of OpenCL 1.2 that a model uses. It is found at run time, so a build needs no SDK. */

typedef struct opaque *handle;
typedef uint64_t bitfield;
typedef struct { uint32_t order, type; } image_format;
typedef struct {
    uint32_t type;
    size_t width, height, depth, array_size, row_pitch, slice_pitch;
    uint32_t mip_levels, samples;
    handle buffer;
} image_description;

enum {
    CL_OUT_OF_DEVICE_MEMORY = -4, CL_OUT_OF_HOST_MEMORY = -6, CL_INVALID_BUFFER_SIZE = -61,
    CL_READ_WRITE = 1, CL_READ_ONLY = 4, CL_COPY_HOST_PTR = 32, CL_CORRECTLY_ROUNDED = 128,
    CL_PLATFORM_NAME = 0x0902,
    CL_DEVICE_TYPE = 0x1000, CL_DEVICE_MAX_WORK_GROUP_SIZE = 0x1004,
    CL_DEVICE_MAX_WORK_ITEM_SIZES = 0x1005, CL_DEVICE_IMAGE_SUPPORT = 0x1016,
    CL_DEVICE_SINGLE_FP_CONFIG = 0x101B, CL_DEVICE_LOCAL_MEM_SIZE = 0x1023, CL_DEVICE_NAME = 0x102B,
    CL_DRIVER_VERSION = 0x102D, CL_DEVICE_VERSION = 0x102F, CL_DEVICE_EXTENSIONS = 0x1030,
    CL_RGBA = 0x10B5, CL_SIGNED_INT8 = 0x10D7, CL_UNSIGNED_INT8 = 0x10DA,
    CL_UNSIGNED_INT32 = 0x10DC, CL_HALF_FLOAT = 0x10DD, CL_FLOAT = 0x10DE,
    CL_IMAGE_2D = 0x10F1, CL_IMAGE_1D_BUFFER = 0x10F6,
    CL_PROGRAM_BINARY_SIZES = 0x1165, CL_PROGRAM_BINARIES = 0x1166,
    CL_PROGRAM_BUILD_LOG = 0x1183, CL_KERNEL_WORK_GROUP_SIZE = 0x11B0
};

#define EVENTS uint32_t, const handle *, handle *
#define ANSWER uint32_t, size_t, void *, size_t *
#define OPENCL_FUNCTIONS(F) \
    F(int32_t, GetPlatformIDs, uint32_t, handle *, uint32_t *) \
    F(int32_t, GetPlatformInfo, handle, ANSWER) \
    F(int32_t, GetDeviceIDs, handle, bitfield, uint32_t, handle *, uint32_t *) \
    F(int32_t, GetDeviceInfo, handle, ANSWER) \
    F(handle, CreateContext, const intptr_t *, uint32_t, const handle *, void *, void *, int32_t *) \
    F(handle, CreateCommandQueue, handle, handle, bitfield, int32_t *) \
    F(handle, CreateBuffer, handle, bitfield, size_t, const void *, int32_t *) \
    F(handle, CreateImage, handle, bitfield, const image_format *, const image_description *, const void *, int32_t *) \
    F(handle, CreateProgramWithSource, handle, uint32_t, const char *const *, const size_t *, int32_t *) \
    F(handle, CreateProgramWithBinary, handle, uint32_t, const handle *, const size_t *, const unsigned char **, int32_t *, int32_t *) \
    F(int32_t, BuildProgram, handle, uint32_t, const handle *, const char *, void *, void *) \
    F(int32_t, GetProgramInfo, handle, ANSWER) \
    F(int32_t, GetProgramBuildInfo, handle, handle, ANSWER) \
    F(handle, CreateKernel, handle, const char *, int32_t *) \
    F(int32_t, GetKernelWorkGroupInfo, handle, handle, ANSWER) \
    F(int32_t, SetKernelArg, handle, uint32_t, size_t, const void *) \
    F(int32_t, EnqueueNDRangeKernel, handle, handle, uint32_t, const size_t *, const size_t *, const size_t *, EVENTS) \
    F(int32_t, EnqueueReadBuffer, handle, handle, uint32_t, size_t, size_t, void *, EVENTS) \
    F(int32_t, EnqueueWriteBuffer, handle, handle, uint32_t, size_t, size_t, const void *, EVENTS) \
    F(int32_t, EnqueueCopyBuffer, handle, handle, handle, size_t, size_t, size_t, EVENTS) \
    F(int32_t, EnqueueCopyBufferRect, handle, handle, handle, const size_t *, const size_t *, const size_t *, size_t, size_t, size_t, size_t, EVENTS) \
    F(int32_t, Flush, handle) \
    F(int32_t, Finish, handle) \
    F(int32_t, ReleaseKernel, handle) \
    F(int32_t, ReleaseProgram, handle) \
    F(int32_t, ReleaseMemObject, handle) \
    F(int32_t, ReleaseCommandQueue, handle) \
    F(int32_t, ReleaseContext, handle)

typedef struct {
#define F(result, name, ...) result (OPENCL_CALL *name)(__VA_ARGS__);
    OPENCL_FUNCTIONS(F)
#undef F
} opencl;

typedef void *(*function_finder)(const char *name);

static any_function opencl_function(void *library, function_finder find, const char *name) {
    void *const address = find ? find(name) : NULL;
    return address ? as_function(address) : library_function(library, name);
}

/* Returns whether the library has every function. It stays open, since drivers do not survive unloading. */
static int open_opencl(const char *path, opencl *cl) {
    void *const library = load_library(path);
    if (!library) return 0;
    /* The library of a Pixel must be switched on, and then hands out its functions itself. */
    const any_function enable = library_function(library, "enableOpenCL");
    if (enable) enable();
    const function_finder find = (function_finder)library_function(library, "loadOpenCLPointer");
#define F(result, name, ...) \
    cl->name = (result (OPENCL_CALL *)(__VA_ARGS__))opencl_function(library, find, "cl" #name); \
    if (!cl->name) return 0;
    OPENCL_FUNCTIONS(F)
#undef F
    return 1;
}
