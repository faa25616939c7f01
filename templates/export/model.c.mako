<%include file="/export/tables.c.mako"/>
gpuacc_status ${name}_create(
    const gpuacc_options *options, ${name}_model **model, gpuacc_error *error) {
    runtime *made;
    if (!model) return report(GPUACC_BAD_ARGUMENT, "there is no place for the model", error);
    const gpuacc_status status = create(&whole, options, &made, error);
    *model = (${name}_model *)made;
    return status;
}

gpuacc_status ${name}_run(
    ${name}_model *model, const gpuacc_tensor *inputs, const gpuacc_tensor **outputs,
    gpuacc_error *error) {
    return run((runtime *)model, inputs, outputs, error);
}

gpuacc_status ${name}_keep(${name}_model *model, int output, int input, gpuacc_error *error) {
    return keep((runtime *)model, output, input, error);
}

void ${name}_reset_state(${name}_model *model) {
    if (model) reset_state((runtime *)model);
}

void ${name}_destroy(${name}_model *model) {
    destroy((runtime *)model);
}
