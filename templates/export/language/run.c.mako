/* Continues a text of token ids, and prints the ids that the model writes. */
<%include file="/export/program.c.mako"/>
#include <errno.h>

static const char usage[] =
    "usage: run [OPTION VALUE]... TOKEN...\n"
    "Continues the token ids, and prints the answer's.\n"
    "With - for the tokens, it reads them from standard input.\n"
    "  --max-tokens COUNT  default: ${answer_tokens}\n"
    "  --temperature T     0 picks the likeliest token; this and the next four\n"
    "                      default to the model's own\n"
    "  --top-k K, --top-p P, --min-p P, --repetition-penalty R\n"
    "  --seed NUMBER       makes sampling repeatable\n"
    "  --weights FILE      default: ${name}.weights beside this program\n"
    "  --cache FOLDER      keeps the compiled programs there\n"
    "  --device NAME       a part of the name of a device or a platform\n";

static ${name}_model *model;
static int32_t *prompt;
static size_t prompt_count, prompt_room;

static uint64_t whole_number(const char *word, uint64_t most) {
    errno = 0;
    const unsigned long long number = strtoull(word, NULL, 10);
    if (!*word || word[strspn(word, "0123456789")]) quit("not a whole number from 0 on: ", word);
    if (errno || number > most) quit("too large a number: ", word);
    return number;
}

static double real_number(const char *word) {
    char *rest;
    const double number = strtod(word, &rest);
    if (rest == word || *rest) quit("not a number: ", word);
    return number;
}

static void add_token(const char *word) {
    if (prompt_count == prompt_room) {
        prompt_room = 2 * prompt_room + 256;
        prompt = realloc(prompt, prompt_room * sizeof *prompt);
        if (!prompt) quit("out of memory for ", "the prompt");
    }
    prompt[prompt_count++] = (int32_t)whole_number(word, INT32_MAX);
}

/* Commas and brackets part the ids as spaces do, so a list in JSON serves. */
static void read_tokens(FILE *file) {
    char word[32];
    size_t length = 0;
    for (int letter = 0; letter != EOF;) {
        letter = getc(file);
        const int ends_word = letter == EOF || strchr(" \t\r\n,[]", letter);
        if (!ends_word) word[length++] = (char)letter;
        word[length] = 0;
        if (length == sizeof word - 1) quit("not a token id: ", word);
        if (ends_word && length) add_token(word);
        if (ends_word) length = 0;
    }
    if (ferror(file)) quit("cannot read ", "standard input");
}

/* Prints tokens up to an end token, and returns how many of them the model has read. */
static size_t answer(const gpuacc_sampling *sampling, size_t most) {
    gpuacc_error error;
    for (size_t written = 0; written < most; ++written) {
        int32_t token;
        if (${name}_sample(model, sampling, &token, &error)) quit("", error.message);
        if (${name}_is_end(token)) break;
        printf("%s%ld", written ? " " : "", (long)token);
        fflush(stdout);
        if (written + 1 == most) break;
        const gpuacc_status status = ${name}_feed(model, &token, 1, &error);
        if (status == GPUACC_CONTEXT_FULL) break;
        if (status) quit("", error.message);
    }
    printf("\n");
    if (fflush(stdout) || ferror(stdout)) quit("cannot write ", "standard output");
    return ${name}_length(model) - prompt_count;
}

int main(int count, char **words) {
    gpuacc_options options = {weights_beside(program_path(words[0])), NULL, 0, NULL, NULL, NULL};
    gpuacc_sampling sampling = ${name}_language.sampling;
    gpuacc_error error;
    size_t most = ${name}_language.answer_tokens;
    const char *seed = NULL;
    for (++words, --count; count >= 2 && !strncmp(words[0], "--", 2); words += 2, count -= 2) {
        if (!strcmp(words[0], "--max-tokens")) most = (size_t)whole_number(words[1], INT32_MAX);
        else if (!strcmp(words[0], "--temperature")) sampling.temperature = real_number(words[1]);
        else if (!strcmp(words[0], "--top-k"))
            sampling.top_k = (int32_t)whole_number(words[1], INT32_MAX);
        else if (!strcmp(words[0], "--top-p")) sampling.top_p = real_number(words[1]);
        else if (!strcmp(words[0], "--min-p")) sampling.min_p = real_number(words[1]);
        else if (!strcmp(words[0], "--repetition-penalty"))
            sampling.repetition_penalty = real_number(words[1]);
        else if (!strcmp(words[0], "--seed")) seed = words[1];
        else if (!strcmp(words[0], "--weights")) options.weights_path = words[1];
        else if (!strcmp(words[0], "--cache")) options.cache_folder = words[1];
        else if (!strcmp(words[0], "--device")) options.device = words[1];
        else quit("unknown option ", words[0]);
    }
    if (count < 1 || !strncmp(words[0], "--", 2)) quit("", usage);
    if (count == 1 && !strcmp(words[0], "-")) read_tokens(stdin);
    else for (int i = 0; i < count; ++i) add_token(words[i]);
    if (!prompt_count) quit("the prompt is empty", "");
    const uint64_t seed_number = seed ? whole_number(seed, UINT64_MAX) : 0;

    if (${name}_create(&options, &model, &error)) quit("", error.message);
    if (seed) ${name}_seed(model, seed_number);
    const double started = milliseconds();
    if (${name}_feed(model, prompt, prompt_count, &error)) quit("", error.message);
    const double prompted = milliseconds();
    const size_t fed = answer(&sampling, most);
    fprintf(stderr, "a prompt of %zu tokens: %.3f ms\n", prompt_count, prompted - started);
    if (fed) {
        const double each = (milliseconds() - prompted) / (double)fed;
        fprintf(stderr, "each of %zu more: %.3f ms\n", fed, each);
    }
    if (${name}_length(model) == ${name}_language.context) fprintf(stderr, "the context is full\n");
    ${name}_destroy(model);
    free(prompt);
    return 0;
}
