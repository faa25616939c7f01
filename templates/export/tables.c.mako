## The start of every model's source: the runtime, and the compiled module.
/* Written by gpuacc ${version}: the compiled module as tables, and the functions of ${name}.h. */
#define _POSIX_C_SOURCE 200809L
#define _CRT_SECURE_NO_WARNINGS 1
#include "${name}.h"

#define MOST_AXES ${t.most_axes + 1}

#include "gpuacc_system.h"
#include "gpuacc_opencl.h"
#include "gpuacc_module.h"
#include "gpuacc_device.h"
#include "gpuacc_executor.h"
#include "gpuacc_model.h"

% for definition in t.definitions:
${definition}

% endfor
const gpuacc_description ${name}_description = ${description};

static const module whole = ${module};
