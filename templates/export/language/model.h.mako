/* A language model that gpuacc ${version} exported. It needs only an OpenCL driver.

   A model holds one text of up to ${most_tokens} tokens, whose ids are 0 to ${vocabulary - 1}.
   Tokenizing is the app's.
   A call that fails leaves the text as it was.

   One thread at a time may use a model. Several models may run at once. */
#ifndef ${name.upper()}_MODEL_H
#define ${name.upper()}_MODEL_H

#include "gpuacc_language.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ${name}_model ${name}_model;

/* Gives the vocabulary's size, the context, the end tokens and the model's sampling settings. */
extern const gpuacc_language ${name}_language;

/* Gives the device that the model was exported for, the size of its weights, and the decoder's
   tensors, which the library feeds and keeps by itself:

<%include file="/export/tensors.mako"/>\
*/
extern const gpuacc_description ${name}_description;

/* Checks the weights, finds a device that meets the kernels' needs and passes the self-test, and
   compiles all the kernels. The text starts empty. If it fails, *model is null. */
gpuacc_status ${name}_create(
    const gpuacc_options *options, ${name}_model **model, gpuacc_error *error);

/* Appends tokens to the text, and runs the model on them. A long prompt is read in pieces. */
gpuacc_status ${name}_feed(
    ${name}_model *model, const int32_t *tokens, size_t count, gpuacc_error *error);

/* Points *logits at those of the token after the text, one for each id.
   They belong to the model, and last until the text changes. */
gpuacc_status ${name}_logits(${name}_model *model, const float **logits, gpuacc_error *error);

/* Chooses a token to follow the text, but does not append it.
   A null `sampling` means the model's own. */
gpuacc_status ${name}_sample(
    ${name}_model *model, const gpuacc_sampling *sampling, int32_t *token, gpuacc_error *error);

/* Makes the samples that follow repeatable. Without a seed, each model draws differently. */
void ${name}_seed(${name}_model *model, uint64_t seed);

/* Returns whether a token is one of those that end an answer. */
int ${name}_is_end(int32_t token);

/* Returns how many tokens the text has. */
size_t ${name}_length(const ${name}_model *model);

/* Keeps only the text's first `length` tokens. The cache keeps its memory. */
gpuacc_status ${name}_rewind(${name}_model *model, size_t length, gpuacc_error *error);

/* Empties the text, and frees the cache's memory. */
void ${name}_reset(${name}_model *model);

/* Frees the model, which may be null. */
void ${name}_destroy(${name}_model *model);

#ifdef __cplusplus
}
#endif
#endif
