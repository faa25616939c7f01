/* The types that all language models exported by gpuacc share. */
#ifndef GPUACC_LANGUAGE_H
#define GPUACC_LANGUAGE_H

#include "gpuacc.h"

/* How a token is chosen. The meanings and the order are those of transformers. A zero turns a setting off. */
typedef struct {
    double repetition_penalty; /* Lowers the logits of the tokens that the text has. 1 changes nothing. */
    double temperature;        /* 0 picks the likeliest token, and the settings below then do nothing. */
    int32_t top_k;             /* Keeps this many of the likeliest tokens, and those that tie with the last. */
    double top_p;              /* Keeps the likeliest tokens whose probabilities first reach this sum. */
    double min_p;              /* Keeps the tokens that have this share of the best one's probability. */
} gpuacc_sampling;

typedef struct {
    size_t vocabulary;    /* Token ids are below this, and there is a logit for each. */
    size_t context;       /* The most tokens that the text may have. */
    size_t answer_tokens; /* The most tokens that the model's config gives an answer, or else 512. */
    size_t end_token_count;
    const int32_t *end_tokens; /* Each of these ends an answer. */
    gpuacc_sampling sampling;  /* The settings that the model's authors chose. */
} gpuacc_language;

#endif
