#include "orchestrator/cli/starter_job.h"

#include <inttypes.h>
#include <string.h>

#include "base/file.h"
#include "base/tensor_files.h"
#include "orchestrator/job/literal.h"

enum { USUAL_BATCH = 32 };

// From the declared shape of the first output, where the file has one.
static const char *guess_loss(const Model *model) {
    const Onnx__TypeProto *type = model->file->model->graph->output[0]->type;
    const Onnx__TensorShapeProto *shape = type && type->tensor_type ? type->tensor_type->shape : NULL;
    bool reads_tokens = model->inputs.count && !dtype_is_float(model->inputs.items[0].dtype);
    if (!shape) return "cross_entropy";
    if (!shape->n_dim) return "output";
    if (shape->n_dim == 1 || shape->dim[shape->n_dim - 1]->dim_value == 1) return "mse";
    return shape->n_dim == 2 || reads_tokens ? "cross_entropy" : "mse";
}

bool starter_job_takes_output_as_loss(const Model *model) { return !strcmp(guess_loss(model), "output"); }

static bool takes_images(const Model *model) {
    for (int i = 0; i < model->inputs.count; i++)
        if (model->inputs.items[i].shape.rank == 4) return true;
    return false;
}

static void add_stream(Text *text, const char *name, const char *file, bool is_last) {
    text_add(text, "    { name = ");
    literal_add_string(text, name);
    if (NAME_IS(name, "position_ids", "token_type_ids")) {
        text_add(text, "; fill = %s", name[0] == 'p' ? "\"positions\"" : "0");
    } else {
        text_add(text, "; train = ");
        literal_add_string(text, file);
    }
    text_add(text, "; }%s\n", is_last ? "" : ",");
}

static bool has_open_axis(Shape shape) {
    for (int axis = 1; axis < shape.rank; axis++)
        if (shape.dims[axis] < 0) return true;
    return false;
}

static bool is_colours(int64_t size) { return size == 1 || size == 3; }

// The keys that an input's shape suggests.
static void add_hints(Text *text, const ModelInput *input) {
    Shape shape = input->shape;
    if (!input->has_shape) return;
    bool is_grid = shape.rank == 4 && dtype_is_float(input->dtype);
    if (is_grid && (is_colours(shape.dims[1]) || is_colours(shape.dims[3])))
        text_add(text,
                 "    # From a folder of pictures, with a subfolder for each class: train = \"photos\"; image = "
                 "\"pixels\";\n"
                 "    #  %s normalize = true; augment = { flip = true; }; and in the target, image = \"class\";\n",
                 is_colours(shape.dims[1]) ? "" : " transpose = [1, 2, 0];");
    else if (strstr(input->name, "mask") && has_open_axis(shape))
        text_add(text,
                 "    # Where another stream has lengths, this needs no file: fill = \"mask\"; like = \"ITS NAME\";\n");
    else if (!strcmp(input->name, "position_ids") && has_open_axis(shape))
        text_add(text, "    # Where another stream has lengths, add: like = \"ITS NAME\";\n");
    else if (has_open_axis(shape))
        text_add(text, "    # For samples of different sizes, stored end to end: train = \"data.npz\"; lengths = "
                       "\"counts\"; pad = 0;\n");
}

static void add_general_hints(Text *text) {
    text_add(text, "  # From a table: train = \"table.csv\"; columns = [\"height\", \"town\"]; categories = true;\n"
                   "  # From NetCDF, HDF5 or Zarr: train = \"year-*.nc\"; key = [\"u\", \"v\"]; steps = [0, 1];\n"
                   "  # For a field that is the same in every sample: whole = true;\n"
                   "  # For mean 0 and deviation 1: normalize = true;\n"
                   "  # For gaps in the data: missing = 0; or, in the target, missing = \"skip\";\n");
}

void starter_job_write(const Model *model, Text *text) {
    Arena *arena = &model->file->arena;
    const char *loss = guess_loss(model), *target = "target";
    bool has_target = !starter_job_takes_output_as_loss(model);
    while (model_input(model, target) >= 0) target = arena_format(arena, "%s_", target);
    text_add(text, "# Name your data files and check the loss. Paths are relative to this file.\nmodel = { file = ");
    literal_add_string(text, model->file->path);
    text_add(text, "; };\ndata = {\n");
    if (takes_images(model))
        text_add(text,
                 "  # From a folder with a subfolder for each class: train = \"photos\"; image = \"pixels\"; and in "
                 "the target, image = \"class\";\n");
    add_general_hints(text);
    text_add(text, "  streams = (\n");
    Strings names = {0};
    for (int i = 0; i < model->inputs.count; i++) LIST_PUSH(arena, names, model->inputs.items[i].name);
    if (has_target) LIST_PUSH(arena, names, target);
    const char **files = paths_for_tensors(arena, "data", names.items, names.count);
    for (int i = 0; i < names.count; i++) {
        if (i < model->inputs.count) add_hints(text, &model->inputs.items[i]);
        add_stream(text, names.items[i], files[i], i + 1 == names.count);
    }
    text_add(text, "  );\n  eval_fraction = 0.1; # the last tenth of the samples\n};\nloss = { kind = \"%s\";", loss);
    if (has_target) text_add(text, " target = \"%s\";", target);
    text_add(text, " };\noptimizer = { kind = \"adamw\"; lr = 3e-4; };\n");
    int64_t micro = min64(max64(model->fixed_batch, 1), INT32_MAX);
    text_add(text, "batch = { global = %" PRId64 "; };\n", round_up(USUAL_BATCH, micro));
    text_add(text, "train = { epochs = 1; };\noutput = { dir = \"run\"; };\n");
}
