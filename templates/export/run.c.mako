/* Runs the model on raw files: one for each input, and then one for each output. */
<%include file="/export/program.c.mako"/>
enum { INPUTS = ${len(inputs)}, OUTPUTS = ${len(outputs)}, MOST_AXES = ${t.most_axes + 1} };

static gpuacc_tensor inputs[INPUTS + 1];
static int64_t shapes[INPUTS + 1][MOST_AXES];
static ${name}_model *model;

static const char usage[] =
    "usage: run [OPTION VALUE]... INPUT... OUTPUT...\n"
    "The model has ${len(inputs)} input(s) and ${len(outputs)} output(s), which ${name}.h lists.\n"
    "Files hold bare elements.\n"
    "  --shape 0=1,128  the shape of an input; needed if more than a batch\n"
    "                   and one size may change\n"
    "  --weights FILE   default: ${name}.weights beside this program\n"
    "  --cache FOLDER   keeps the compiled programs there\n"
    "  --device NAME    a part of the name of a device or a platform\n"
    "  --runs COUNT     runs so often, with the state carried over, and prints the median time\n";

static void read_shape(const char *option) {
    char *rest;
    const long number = strtol(option, &rest, 10);
    if (rest == option || *rest != '=' || number < 0 || number >= INPUTS) {
        quit("not an input's shape: ", option);
    }
    inputs[number].shape = shapes[number];
    inputs[number].rank = 0;
    do {
        const char *size = rest + 1;
        if (inputs[number].rank == MOST_AXES) quit("too many axes: ", option);
        shapes[number][inputs[number].rank++] = strtoll(size, &rest, 10);
        if (rest == size || (*rest && *rest != ',')) quit("not an input's shape: ", option);
    } while (*rest);
}

/* The last size that may change follows from the file's length, and a first axis before it is 1. */
static void infer_shape(int number, const char *path) {
    const gpuacc_info *info = &${name}_description.inputs[number];
    size_t unit = gpuacc_type_bytes(info->type);
    int open = -1;
    for (int axis = 0; axis < info->rank; ++axis) {
        if (info->shape[axis] < 0 && open > 0) {
            quit("give --shape, since several sizes may change for ", path);
        }
        open = info->shape[axis] < 0 ? axis : open;
        unit *= (size_t)(shapes[number][axis] = info->shape[axis] < 0 ? 1 : info->shape[axis]);
    }
    if (open >= 0 && unit) shapes[number][open] = (int64_t)(inputs[number].bytes / unit);
    inputs[number].shape = shapes[number];
    inputs[number].rank = info->rank;
}

static void read_input(int number, const char *path) {
    FILE *file = fopen(path, "rb");
    char *data = NULL;
    size_t bytes = 0;
    for (size_t room = 4096; file && !feof(file) && !ferror(file); room *= 2) {
        if (!(inputs[number].data = data = realloc(data, room))) quit("out of memory for ", path);
        bytes += fread(data + bytes, 1, room - bytes, file);
    }
    if (!file || ferror(file) || fclose(file)) quit("cannot read ", path);
    inputs[number].bytes = bytes;
    if (!inputs[number].shape) infer_shape(number, path);
}

static void write_output(int number, const gpuacc_tensor *output, const char *path) {
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(output->data, 1, output->bytes, file) != output->bytes || fclose(file)) {
        quit("cannot write ", path);
    }
    printf("output %d: [", number);
    for (int axis = 0; axis < output->rank; ++axis) {
        printf("%s%lld", axis ? ", " : "", (long long)output->shape[axis]);
    }
    printf("]\n");
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int count, char **words) {
    enum { MOST_RUNS = 100000 };
    static double times[MOST_RUNS];
    gpuacc_options options = {weights_beside(program_path(words[0])), NULL, 0, NULL, NULL, NULL};
    gpuacc_error error;
    const gpuacc_tensor *outputs = NULL;
    long runs = 1;
    for (++words, --count; count >= 2 && !strncmp(words[0], "--", 2); words += 2, count -= 2) {
        if (!strcmp(words[0], "--shape")) read_shape(words[1]);
        else if (!strcmp(words[0], "--weights")) options.weights_path = words[1];
        else if (!strcmp(words[0], "--cache")) options.cache_folder = words[1];
        else if (!strcmp(words[0], "--device")) options.device = words[1];
        else if (!strcmp(words[0], "--runs")) runs = strtol(words[1], NULL, 10);
        else quit("unknown option ", words[0]);
    }
    if (count != INPUTS + OUTPUTS || runs < 1 || runs > MOST_RUNS || !strncmp(words[0], "--", 2)) {
        quit("", usage);
    }
    for (int i = 0; i < INPUTS; ++i) read_input(i, words[i]);
    if (${name}_create(&options, &model, &error)) quit("", error.message);
    for (long i = 0; i < runs; ++i) {
        const double started = milliseconds();
        if (${name}_run(model, inputs, &outputs, &error)) quit("", error.message);
        times[i] = milliseconds() - started;
    }
    for (int i = 0; i < OUTPUTS; ++i) write_output(i, &outputs[i], words[INPUTS + i]);
    qsort(times, (size_t)runs, sizeof *times, ascending);
    if (runs > 1) printf("median of %ld runs: %.3f ms\n", runs, times[runs / 2]);
    ${name}_destroy(model);
    for (int i = 0; i < INPUTS; ++i) free((void *)inputs[i].data);
    return 0;
}
