// ONNX files: opened, then compiled for running and for training, with small inputs.
#include "compiler/compiler.h"
#include "tests/fuzz/harness.h"

enum { OPEN_DIMENSION = 2, LARGEST_INPUT = 1 << 16 };

// One for each input and one for the target. NULL where an input is large.
static StreamInput *small_streams(Arena *arena, const Model *model) {
    StreamInput *streams = ARENA_NEW(arena, StreamInput, model->inputs.count + 1);
    for (int i = 0; i < model->inputs.count; i++) {
        const ModelInput *input = &model->inputs.items[i];
        Shape shape = input->has_shape ? input->shape : SHAPE(OPEN_DIMENSION);
        for (int axis = 0; axis < shape.rank; axis++)
            if (shape.dims[axis] < 0) shape.dims[axis] = OPEN_DIMENSION;
        if (!shape_is_valid(shape) || shape_count(shape) > LARGEST_INPUT) return NULL;
        streams[i] = (StreamInput){input->name, shape};
    }
    streams[model->inputs.count] = (StreamInput){"(target)"};
    return streams;
}

static void compile(const Model *model, const GraphRequest *request) {
    Compiled compiled;
    Stage stage = {0};
    Error *error = compile_model(model, request, &compiled);
    if (!error) error = compile_place(&compiled, &(Placement){.stages = 1});
    if (!error) error = compile_stage(&compiled, &(StageOptions){.in_place = true, .outline = true}, &stage);
    error_free(error);
    stage_free(&stage);
    compiled_free(&compiled);
}

static void compile_both_ways(Arena *arena, const Model *model) {
    static const LossSpec loss = {LOSS_MSE, .target = "(target)", .weight = 1};
    const StreamInput *streams = small_streams(arena, model);
    if (!streams) return;
    bool *trainable = ARENA_NEW(arena, bool, model->parameters.count);
    for (int i = 0; i < model->parameters.count; i++) trainable[i] = true;
    compile(model, &(GraphRequest){MODE_RUN, 1, streams, model->inputs.count});
    compile(model, &(GraphRequest){MODE_TRAIN, model->fixed_batch ? model->fixed_batch : OPEN_DIMENSION, streams,
                                   model->inputs.count + 1, .losses = &loss, .loss_count = 1, .trainable = trainable});
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Arena arena = {0};
    Model model;
    Error *error = model_open(fuzz_file("input.onnx", data, size), &model);
    if (!error) compile_both_ways(&arena, &model);
    error_free(error);
    model_close(&model);
    arena_free(&arena);
    return 0;
}
