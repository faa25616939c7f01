/* A model that gpuacc ${version} exported. It needs only an OpenCL driver.

<%include file="/export/tensors.mako"/>\

   One thread at a time may use a model. Several models may run at once. */
#ifndef ${name.upper()}_MODEL_H
#define ${name.upper()}_MODEL_H

#include "gpuacc.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ${name}_model ${name}_model;

/* Lists the inputs and the outputs, in the model's order. */
extern const gpuacc_description ${name}_description;

/* Checks the weights, finds a device that meets the kernels' needs and passes the self-test, and
   compiles all the kernels. If it fails, *model is null. */
gpuacc_status ${name}_create(
    const gpuacc_options *options, ${name}_model **model, gpuacc_error *error);

/* Takes a tensor for each input, and points *outputs at one for each output. Those belong to the
   model, and last until its next run. A run that fails leaves the state as it was. */
gpuacc_status ${name}_run(
    ${name}_model *model, const gpuacc_tensor *inputs, const gpuacc_tensor **outputs,
    gpuacc_error *error);

/* Keeps an output on the device from now on: a run gives its shape, and null for its data. A later
   run feeds that output to `input` if the input's data and shape are null. A key-value cache then
   grows in place. */
gpuacc_status ${name}_keep(${name}_model *model, int output, int input, gpuacc_error *error);

/* Clears variable tensors and kept outputs, which otherwise carry over from one run to the next. */
void ${name}_reset_state(${name}_model *model);

/* Frees the model, which may be null. */
void ${name}_destroy(${name}_model *model);

#ifdef __cplusplus
}
#endif
#endif
