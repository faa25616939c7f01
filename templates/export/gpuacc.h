/* The types that all models exported by gpuacc share. Each model's own header has its functions. */
#ifndef GPUACC_H
#define GPUACC_H

#include <stddef.h>
#include <stdint.h>

typedef enum {
    GPUACC_OK = 0,
    GPUACC_BAD_ARGUMENT,  /* A pointer is null, or an input's shape or length is not the model's. */
    GPUACC_BAD_WEIGHTS,   /* The weights cannot be read, or are not those that were exported. */
    GPUACC_NO_DEVICE,     /* There is no OpenCL library, or no device that meets the kernels' needs. */
    GPUACC_WRONG_DEVICE,  /* The device failed the self-test: its driver computes wrongly. */
    GPUACC_NOT_COMPILED,  /* The sizes are outside those that were exported. */
    GPUACC_INVALID_DATA,  /* An index is out of range, for example. The model and its state are unharmed. */
    GPUACC_OUT_OF_MEMORY,
    GPUACC_DRIVER_FAILED,
    GPUACC_CONTEXT_FULL   /* A language model's text has no room for the tokens. */
} gpuacc_status;

/* A function that takes a pointer to an error also accepts null. */
typedef struct {
    gpuacc_status status;
    char message[1024];
} gpuacc_error;

typedef enum {
    GPUACC_BOOL, /* A byte, 0 or 1. */
    GPUACC_UINT8, GPUACC_UINT16, GPUACC_UINT32, GPUACC_UINT64,
    GPUACC_INT8, GPUACC_INT16, GPUACC_INT32, GPUACC_INT64,
    GPUACC_FLOAT16, GPUACC_BFLOAT16, GPUACC_FLOAT32, GPUACC_FLOAT64
} gpuacc_type;

static inline size_t gpuacc_type_bytes(gpuacc_type type) {
    static const unsigned char bytes[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
    return bytes[type];
}

/* An input or an output, as the model declares it. */
typedef struct {
    const char *name; /* In UTF-8. */
    gpuacc_type type;
    int rank;
    const int64_t *shape; /* -1 for a size that may change. */
    /* A quantized value q stands for (q - zero_point) * scale. The scale is 0 for other tensors,
       and for one that has a scale for each channel. */
    double scale;
    int64_t zero_point;
} gpuacc_info;

typedef struct {
    int input_count, output_count;
    const gpuacc_info *inputs, *outputs;
    const char *device; /* The name of the device or the profile that it was exported for. */
    size_t weights_bytes;
} gpuacc_description;

/* A tensor's data is dense and row-major, in the processor's byte order. */
typedef struct {
    const void *data;
    size_t bytes;
    int rank;
    const int64_t *shape; /* An input with no size that may change can leave this null. */
} gpuacc_tensor;

/* Zeros are the defaults, except that the weights must be given, as a path or in memory.
   On Windows a path is in UTF-8, or else in the process's code page. */
typedef struct {
    const char *weights_path;
    const void *weights; /* They are read only while the model is created. */
    size_t weights_bytes;
    const char *cache_folder; /* It keeps compiled programs. It must exist, and be the app's own. */
    const char *library;      /* The OpenCL library, if it is in none of the usual places. */
    const char *device;       /* A part of the name of the device or of its platform. */
} gpuacc_options;

#endif
