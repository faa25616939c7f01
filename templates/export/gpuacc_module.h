/* The form of a compiled module. A model's source fills these tables in.

   A function is the model, a branch or a loop's body. Each of its variants is a list of steps that
   hand each other numbered values, and is right wherever its guards hold. Guards and sizes are
   functions of the symbols: the caller's, the arguments' sizes, and those that steps bind. */

typedef int guard_function(const int64_t *symbols);
typedef void sizes_function(const int64_t *symbols, int64_t *sizes);

typedef struct {
    size_t offset, bytes; /* Its place in the weights. */
    uint32_t channel_type; /* 0 for a buffer. */
    size_t width, height;  /* An image's size, in texels. */
} constant;

/* A program's source comes in pieces, since compilers limit the length of a string. */
typedef struct { uint32_t piece_count; const char *const *pieces, *options; } program;
typedef struct { const char *name; int program; size_t work_items; } kernel;

/* A step's buffers start with its scratch buffers. gpuacc/module/kernels.py explains the roles. */
typedef struct {
    enum { ROLE_INPUT, ROLE_OUTPUT, ROLE_CONSTANT, ROLE_STATE, ROLE_SCRATCH, ROLE_FAULTS } role;
    int number; /* A constant's place among the module's, or the axis along which a state grows. */
} buffer;

/* An image through which one kernel reads one of its step's buffers. A 1D image has no height. */
typedef struct {
    int buffer;
    uint32_t channel_type;
    size_t width, height, row_bytes;
} view;

typedef struct {
    enum { A_BUFFER, A_VIEW, A_SIZE, A_NUMBER_32, A_NUMBER_64 } kind;
    uint64_t value; /* A place among the step's buffers or sizes or the module's views, or a number's bits. */
} argument;

typedef struct {
    int kernel;
    int number, first_argument; /* Both are counted through the whole module. */
    int argument_count;
    const argument *arguments;
    int dimensions, grid; /* The grid's place among the step's sizes. */
    size_t work_group[3];
} dispatch;

typedef struct {
    gpuacc_type type;
    int rank, shape; /* The shape's place among the step's sizes. */
    int buffer;
    int is_copy; /* Whether this output is copied from the buffer of another tensor. */
} port;

typedef struct {
    enum { KERNELS, READ, BRANCH, REPEAT } kind;
    int input_count, output_count;
    const int *inputs, *outputs;
    /* Kernels have a port for each input and output, and their first sizes are their scratch
       buffers'. A loop has a port for an item of each stack. */
    sizes_function *evaluate;
    int size_count, buffer_count, dispatch_count, fault_count;
    const buffer *buffers;
    const port *ports;
    const dispatch *dispatches;
    const char *const *faults; /* The message of each check of the data. */
    const int64_t *first_symbols; /* The values for a first launch, or null in a self-test. */
    /* A branch's two functions and the first one's arguments; or a body and its carried values. */
    int functions[2], split;
    int bind_count;
    const int *binds, *ranks;
    guard_function *holds;
} step;

typedef struct {
    int argument_count, symbol_count, value_count, step_count, result_count;
    const int *ranks, *results;
    guard_function *holds;
    const step *steps;
} variant;

typedef struct {
    int outer, variant_count; /* It takes its caller's first `outer` symbols. */
    const variant *variants;
} function;

/* Sizes that the model itself does not take. */
typedef struct {
    guard_function *applies;
    const char *reason;
} refusal;

/* A tensor in the weights: a first state, or what the self-test feeds or expects. */
typedef struct {
    gpuacc_type type;
    int rank;
    const int64_t *shape;
    size_t offset;
    double tolerance;
} stored_tensor;

typedef struct {
    const char *name;
    int function, input_count, output_count;
    const stored_tensor *tensors;
} self_test;

/* What the kernels ask of a device. */
typedef struct {
    bitfield type;
    int version; /* 12 for OpenCL 1.2. */
    size_t work_items, work_group[3];
    uint64_t local_bytes;
    int images, exact_division;
    int instructions; /* Bits of processor_instructions(). */
    const char *const *extensions; /* The list ends with null. */
} needs;

typedef struct {
    const gpuacc_description *description;
    needs needs;
    uint64_t checksum;
    int constant_count, view_count, program_count, kernel_count, most_scratch, state_count, test_count;
    int function_count, refusal_count, dispatch_count, argument_count, flush_every;
    const constant *constants;
    const view *views;
    const program *programs;
    const kernel *kernels;
    const function *functions; /* The first is the model. */
    const refusal *refusals;
    const stored_tensor *state;
    const self_test *tests;
} module;

/* Sizes may come from a model's inputs, so their arithmetic saturates and never traps. */
static inline int64_t saturated(double estimate, uint64_t exact) {
    return estimate > 4e18 ? INT64_MAX / 2 : estimate < -4e18 ? -(INT64_MAX / 2) : (int64_t)exact;
}
static inline int64_t sum_of(int64_t a, int64_t b) {
    return saturated((double)a + (double)b, (uint64_t)a + (uint64_t)b);
}
static inline int64_t product(int64_t a, int64_t b) {
    return saturated((double)a * (double)b, (uint64_t)a * (uint64_t)b);
}
static inline int64_t floor_quotient(int64_t a, int64_t b) {
    return b == 0 || b == -1 ? product(a, b) : a / b - (a % b != 0 && (a < 0) != (b < 0));
}
static inline int64_t float32_product(int64_t a, int64_t b) {
    const float rounded = (float)a * (float)b;
    return rounded > 4e18 || rounded < -4e18 ? saturated(rounded, 0) : (int64_t)rounded;
}
static inline int64_t minimum(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t maximum(int64_t a, int64_t b) { return a > b ? a : b; }
