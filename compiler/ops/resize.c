// Resize and Upsample, one axis after another.
#include <inttypes.h>
#include <math.h>

#include "compiler/ops/families.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/resample.h"

enum { RESIZE, UPSAMPLE };

// Upsample, and Resize before opset 11, take (X, scales) and have one rule for coordinates.
static bool has_old_form(const OnnxNode *node) { return node->op->variant == UPSAMPLE || node->opset < 11; }

static Resampling read_resampling(const OnnxNode *node) {
    static const char *const filters[] = {"nearest", "linear", "cubic", NULL};
    static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", NULL};
    static const char *const alignments[] = {
        "half_pixel",    "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn",
        "align_corners", "asymmetric",           "tf_crop_and_resize", NULL};
    bool is_bilinear = node->opset < 7 && !strcmp(onnx_string(node, "mode", ""), "bilinear"); // linear's first name
    Filter filter = is_bilinear ? FILTER_LINEAR : (Filter)onnx_choice(node, "mode", filters);
    if (has_old_form(node)) return (Resampling){filter, ALIGN_ASYMMETRIC, ROUND_DOWN, .cubic_a = -0.75};
    return (Resampling){filter,
                        onnx_choice(node, "coordinate_transformation_mode", alignments),
                        onnx_choice(node, "nearest_mode", roundings),
                        .antialias = onnx_int(node, "antialias", 0),
                        .exclude_outside = onnx_int(node, "exclude_outside", 0),
                        .cubic_a = onnx_float(node, "cubic_coeff_a", -0.75F),
                        .extrapolation = onnx_float(node, "extrapolation_value", 0)};
}

// The changes of all axes, and the ones that the node lists, in its order.
typedef struct Changes {
    AxisChange all[MAX_RANK], *listed[MAX_RANK];
    int count;
} Changes;

static void list_axes(const OnnxNode *node, Shape shape, Changes *changes) {
    Integers axes = onnx_ints(node, "axes");
    changes->count = onnx_axes(node, axes, shape.rank) ? axes.count : (int)shape.rank;
    for (int i = 0; i < shape.rank; i++) changes->all[i] = (AxisChange){shape.dims[i], shape.dims[i], 1, 0, 1};
    for (int i = 0; i < changes->count; i++)
        changes->listed[i] = &changes->all[axes.count ? onnx_axis(node, axes.items[i], shape.rank) : i];
}

static const double *known_numbers(Builder *b, Tensor *tensor, const char *what, int count) {
    REQUIRE(b, tensor_count(tensor) == count, "%s has %" PRId64 " entries where %d are needed", what,
            tensor_count(tensor), count);
    double *numbers = BUILDER_NEW(b, double, count);
    dtype_convert(numbers, DTYPE_F64, builder_value(b, tensor, what), tensor->dtype, count);
    for (int i = 0; i < count; i++) REQUIRE(b, isfinite(numbers[i]), "%s holds %g", what, numbers[i]);
    return numbers;
}

static void set_size(Builder *b, AxisChange *change, double size, double scale) {
    REQUIRE(b, size >= 0 && size <= LONGEST_TABLE, "an axis would have %.0f entries; tutti allows 0 to %d", size,
            LONGEST_TABLE);
    change->to = (int64_t)size;
    change->scale = scale;
}

// The product is a float, as in ONNX's shape inference, so that 10 * 0.7 is 7.
static void apply_scales(Builder *b, Tensor *tensor, Changes *changes) {
    const double *scales = known_numbers(b, tensor, "scales", changes->count);
    for (int i = 0; i < changes->count; i++) {
        REQUIRE(b, scales[i] > 0, "a scale is %g; it must be above 0", scales[i]);
        AxisChange *change = changes->listed[i];
        if (scales[i] != 1) set_size(b, change, floorf((float)change->from * (float)scales[i]), scales[i]);
    }
}

static void apply_sizes(Builder *b, const OnnxNode *node, Tensor *tensor, Changes *changes) {
    enum { STRETCH, NOT_LARGER, NOT_SMALLER };
    static const char *const policies[] = {"stretch", "not_larger", "not_smaller", NULL};
    int policy = onnx_choice(node, "keep_aspect_ratio_policy", policies);
    const double *sizes = known_numbers(b, tensor, "sizes", changes->count);
    double common = policy == NOT_LARGER ? INFINITY : 0;
    for (int i = 0; i < changes->count; i++) {
        double scale = sizes[i] / (double)max64(changes->listed[i]->from, 1);
        set_size(b, changes->listed[i], sizes[i], scale);
        common = policy == NOT_LARGER ? fmin(common, scale) : fmax(common, scale);
    }
    for (int i = 0; i < changes->count && policy != STRETCH; i++)
        set_size(b, changes->listed[i], round(common * (double)changes->listed[i]->from), common);
}

static void apply_region(Builder *b, Tensor *tensor, Changes *changes) {
    REQUIRE(b, tensor, "tf_crop_and_resize needs the input roi");
    const double *roi = known_numbers(b, tensor, "roi", 2 * changes->count);
    for (int i = 0; i < changes->count; i++) {
        changes->listed[i]->start = roi[i];
        changes->listed[i]->end = roi[changes->count + i];
    }
}

// Opset 11 writes an input that is left out as an empty tensor.
static Tensor *given(const OnnxNode *node, int index) {
    Tensor *input = onnx_optional(node, index);
    return input && tensor_count(input) ? input : NULL;
}

static Tensor *given_scales(Builder *b, const OnnxNode *node) {
    const Onnx__AttributeProto *attribute = onnx_attribute_of(node, "scales", ONNX_ATTRIBUTE_FLOATS); // before opset 9
    if (attribute) return emit_constant(b, DTYPE_F32, SHAPE((int64_t)attribute->n_floats), attribute->floats);
    if (node->opset < 7) {
        REQUIRE(b, onnx_attribute(node, "height_scale") && onnx_attribute(node, "width_scale"),
                "it needs the attributes height_scale and width_scale");
        float scales[] = {1, 1, onnx_float(node, "height_scale", 1), onnx_float(node, "width_scale", 1)};
        return emit_constant(b, DTYPE_F32, SHAPE(COUNT_OF(scales)), scales);
    }
    return given(node, has_old_form(node) ? 1 : 2);
}

// Rounds, and keeps a cubic's overshoot within a narrow type.
static Tensor *as_integers(Builder *b, Tensor *y, DType declared) {
    if (dtype_size(declared) < 8) {
        double range = ldexp(1, 8 * (int)dtype_size(declared)), lowest = dtype_holds(declared, -1) ? -range / 2 : 0;
        y = MAP(b, MIN, MAP(b, MAX, y, emit_float(b, lowest)), emit_float(b, lowest + range - 1));
    }
    return emit_cast(b, MAP(b, ROUND, y), dtype_computed(declared));
}

static void import_resize(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0), *scales = given_scales(b, node), *sizes = given(node, 3);
    Resampling how = read_resampling(node);
    Changes changes = {0};
    list_axes(node, x->shape, &changes);
    REQUIRE(b, !scales != !sizes, "it needs either scales or sizes, and has %s", scales ? "both" : "neither");
    if (scales) apply_scales(b, scales, &changes);
    if (sizes) apply_sizes(b, node, sizes, &changes);
    onnx_ignore(node, "keep_aspect_ratio_policy"); // which has no effect on scales
    Tensor *region = has_old_form(node) ? NULL : given(node, 1);
    if (how.alignment == ALIGN_CROP) apply_region(b, region, &changes);

    Tensor *y = emit_as_pixels(b, how.filter == FILTER_NEAREST ? x : emit_cast(b, x, DTYPE_F32));
    // From the last axis, so that the later passes, over more data when enlarging, move longer runs.
    for (int64_t i = x->shape.rank - 1; i >= 0; i--)
        y = emit_resample(b, y, pixel_axis(x->shape.rank, i), &how, changes.all[i]);
    y = emit_from_pixels(b, y);
    node->outputs[0] = y->dtype == x->dtype ? y : as_integers(b, y, x->declared);
}

const OnnxOp resize_operators[] = {
    {"Resize", import_resize, RESIZE, .reads = {[1] = READ_AS_SETTING, READ_AS_SETTING}},
    {"Upsample", import_resize, UPSAMPLE, .reads = {[1] = READ_AS_SETTING}},
    {0},
};
