<%include file="/export/tables.c.mako"/>
#include <math.h>
#include <time.h>

#include "gpuacc_caches.h"
#include "gpuacc_reader.h"
#include "gpuacc_random.h"
#include "gpuacc_sampler.h"

static const protocol feeding = ${protocol};

/* C has no empty array, so the list ends with an id that no token has. */
static const int32_t end_tokens[] = {${", ".join(map(str, [*end_tokens, -1]))}};

const gpuacc_language ${name}_language = {
    .vocabulary = ${vocabulary},
    .context = ${most_tokens},
    .answer_tokens = ${answer_tokens},
    .end_token_count = ${len(end_tokens)},
    .end_tokens = end_tokens,
    .sampling = ${sampling},
};

struct ${name}_model {
    reader text;
    sampler sampler;
};

static gpuacc_status reported(
    const ${name}_model *model, gpuacc_status status, gpuacc_error *error) {
    return report(status, model->text.runtime->error.message, error);
}

gpuacc_status ${name}_create(
    const gpuacc_options *options, ${name}_model **model, gpuacc_error *error) {
    runtime *r;
    if (!model) return report(GPUACC_BAD_ARGUMENT, "there is no place for the model", error);
    *model = NULL;
    TRY(create(&whole, options, &r, error));
    ${name}_model *made = calloc(1, sizeof *made);
    if (!made) {
        destroy(r);
        return report(GPUACC_OUT_OF_MEMORY, "the host is out of memory", error);
    }
    made->text = (reader){.runtime = r, .language = &${name}_language, .protocol = &feeding};
    gpuacc_status status = start_reader(&made->text);
    if (!status) status = start_sampler(r, &made->sampler, ${name}_language.vocabulary);
    reported(made, status, error);
    if (status) ${name}_destroy(made);
    else *model = made;
    return status;
}

gpuacc_status ${name}_feed(
    ${name}_model *model, const int32_t *tokens, size_t count, gpuacc_error *error) {
    if (!model) return report(GPUACC_BAD_ARGUMENT, "the model is null", error);
    return reported(model, feed(&model->text, tokens, count), error);
}

gpuacc_status ${name}_logits(${name}_model *model, const float **logits, gpuacc_error *error) {
    if (!model || !logits) {
        return report(GPUACC_BAD_ARGUMENT, "the model or the place for the logits is null", error);
    }
    const gpuacc_status status = logits_on_demand(&model->text);
    *logits = status ? NULL : model->text.logits;
    return reported(model, status, error);
}

gpuacc_status ${name}_sample(
    ${name}_model *model, const gpuacc_sampling *sampling, int32_t *token, gpuacc_error *error) {
    if (!model || !token) {
        return report(GPUACC_BAD_ARGUMENT, "the model or the place for the token is null", error);
    }
    const gpuacc_sampling *how = sampling ? sampling : &${name}_language.sampling;
    return reported(model, sample(&model->sampler, &model->text, how, token), error);
}

void ${name}_seed(${name}_model *model, uint64_t seed) {
    if (model) seed_generator(&model->sampler.random, seed);
}

int ${name}_is_end(int32_t token) {
    for (const int32_t *end = end_tokens; *end >= 0; ++end)
        if (*end == token) return 1;
    return 0;
}

size_t ${name}_length(const ${name}_model *model) {
    return model ? (size_t)model->text.length : 0;
}

gpuacc_status ${name}_rewind(${name}_model *model, size_t length, gpuacc_error *error) {
    if (!model) return report(GPUACC_BAD_ARGUMENT, "the model is null", error);
    return reported(model, rewind_to(&model->text, length), error);
}

void ${name}_reset(${name}_model *model) {
    if (model) reset_reader(&model->text);
}

void ${name}_destroy(${name}_model *model) {
    if (!model) return;
    destroy(model->text.runtime);
    free_reader(&model->text);
    free_sampler(&model->sampler);
    free(model);
}
