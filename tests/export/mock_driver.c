/* An OpenCL library with one device, which computes nothing and prints how each program is made.

   NAME starts each line that it prints. It has PLATFORMS platforms, and a device of type TYPE. With
   IS_PIXEL, its functions come only from loadOpenCLPointer, and only after enableOpenCL. With
   IS_BROKEN, it makes no context. The device's version is in the variable MOCK_VERSION. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef IS_PIXEL
#define API static
#else
#define API
#endif
#define QUESTION uint32_t what, size_t room, void *answer, size_t *length

static char object;

static int32_t reply(const void *data, size_t bytes, size_t room, void *answer, size_t *length) {
    if (length) *length = bytes;
    if (answer) memcpy(answer, data, bytes < room ? bytes : room);
    return 0;
}

API int32_t clGetPlatformIDs(uint32_t room, void **platforms, uint32_t *count) {
    *platforms = &object;
    *count = PLATFORMS;
    return PLATFORMS ? 0 : -1001;
}

API int32_t clGetDeviceIDs(void *platform, uint64_t type, uint32_t room, void **devices, uint32_t *count) {
    *devices = &object;
    *count = 1;
    return 0;
}

API int32_t clGetDeviceInfo(void *device, QUESTION) {
    const uint64_t type = TYPE, limits[] = {UINT32_MAX, UINT32_MAX, UINT32_MAX};
    const char *text = NULL;
    if (what == 0x1000) return reply(&type, sizeof type, room, answer, length);
    if (what == 0x102B) text = "Mock";
    if (what == 0x102D) text = "3.0";
    if (what == 0x102F) text = getenv("MOCK_VERSION");
    if (what == 0x1030) text = "cl_khr_fp16 cl_arm_integer_dot_product_int8";
    if (text) return reply(text, strlen(text) + 1, room, answer, length);
    return reply(limits, sizeof limits, room, answer, length);
}

API int32_t clGetPlatformInfo(void *platform, QUESTION) {
    return reply(NAME, sizeof NAME, room, answer, length);
}

API int32_t clGetKernelWorkGroupInfo(void *kernel, void *device, QUESTION) {
    *(size_t *)answer = 1024;
    return 0;
}

API int32_t clGetProgramInfo(void *program, QUESTION) {
    if (what == 0x1165) *(size_t *)answer = sizeof "binary";
    else strcpy(*(char **)answer, "binary");
    return 0;
}

API void *clCreateContext(void *properties, uint32_t count, void *devices, void *call, void *data, int32_t *code) {
#ifdef IS_BROKEN
    puts(NAME ": no context");
    *code = -2;
    return NULL;
#endif
    return &object;
}

API void *clCreateProgramWithSource() {
    puts(NAME ": from source");
    return &object;
}

API void *clCreateProgramWithBinary() {
    puts(NAME ": from a binary");
    return &object;
}

#define MAKERS(F) F(CreateCommandQueue) F(CreateBuffer) F(CreateImage) F(CreateKernel)
#define ACTIONS(F) \
    F(BuildProgram) F(GetProgramBuildInfo) F(SetKernelArg) F(EnqueueNDRangeKernel) F(EnqueueReadBuffer) \
    F(EnqueueWriteBuffer) F(EnqueueCopyBuffer) F(EnqueueCopyBufferRect) F(Flush) F(Finish) F(ReleaseKernel) \
    F(ReleaseProgram) F(ReleaseMemObject) F(ReleaseCommandQueue) F(ReleaseContext)
#define MAKER(name) API void *cl##name() { return &object; }
#define ACTION(name) API int32_t cl##name() { return 0; }
MAKERS(MAKER)
ACTIONS(ACTION)

#ifdef IS_PIXEL
static int is_enabled;

void enableOpenCL(void) {
    is_enabled = 1;
}

void *loadOpenCLPointer(const char *wanted) {
#define FIND(name) if (is_enabled && !strcmp(wanted, "cl" #name)) return (void *)cl##name;
    FIND(GetPlatformIDs) FIND(GetDeviceIDs) FIND(GetDeviceInfo) FIND(GetPlatformInfo) FIND(GetKernelWorkGroupInfo)
    FIND(GetProgramInfo) FIND(CreateContext) FIND(CreateProgramWithSource) FIND(CreateProgramWithBinary)
    MAKERS(FIND)
    ACTIONS(FIND)
    return NULL;
}
#endif
