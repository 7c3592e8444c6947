// `tutti inspect`: what a model takes, gives and would train, and what its export has done to it.
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>

#include "compiler/onnx/coverage.h"
#include "compiler/onnx/diagnosis.h"
#include "compiler/onnx/message.h"
#include "orchestrator/cli/commands.h"
#include "orchestrator/cli/console.h"
#include "orchestrator/cli/starter_job.h"

typedef struct OperatorCount {
    const char *name;
    int count;
} OperatorCount;

typedef LIST(const Onnx__ValueInfoProto *) Values;

typedef struct Inspection {
    const Model *model;
    Arena *arena;
    Values inputs, outputs;
    LIST(OperatorCount *) operators; // in order of first use
    Table operators_by_name;
    LIST(Parameter) floats; // the parameters, then the constants
    Findings findings;
    Error *refusal; // why no job could train it, other than its operators
} Inspection;

static Error *count_operator(void *message, void *context) {
    const Onnx__NodeProto *node = message;
    Inspection *in = context;
    OperatorCount *entry = table_get(&in->operators_by_name, node->op_type);
    if (!entry) {
        entry = arena_copy(in->arena, &(OperatorCount){node->op_type}, sizeof *entry);
        table_put(in->arena, &in->operators_by_name, entry->name, entry);
        LIST_PUSH(in->arena, in->operators, entry);
    }
    entry->count++;
    return NULL;
}

static const char *status_of(const Inspection *in, const Parameter *tensor) {
    const Initializer *initializer = table_get(&in->model->clues.initializers, tensor->name);
    if (tensor->role == ROLE_STATISTIC) return "statistic";
    if (role_is_fixed(tensor->role)) return "fixed";
    if (tensor->role != ROLE_WEIGHT) return "constant";
    return initializer->is_read && shape_count(tensor->value.shape) ? "trained" : "unused";
}

static bool is_trained(const Inspection *in, const Parameter *tensor) {
    return !strcmp(status_of(in, tensor), "trained");
}

// As the file declares it: "float32[batch,3,?]".
static const char *type_text(Arena *arena, const Onnx__ValueInfoProto *value) {
    const Onnx__TypeProto__Tensor *type = value->type ? value->type->tensor_type : NULL;
    DType dtype;
    Error *unknown = onnx_dtype(type ? type->elem_type : 0, &dtype);
    Text text = {0};
    text_add(&text, "%s", unknown ? "?" : dtype_name(dtype));
    error_free(unknown);
    for (size_t i = 0; type && type->shape && i < type->shape->n_dim; i++) {
        const Onnx__TensorShapeProto__Dimension *dim = type->shape->dim[i];
        text_add(&text, i ? "," : "[");
        if (dim->has_dim_value)
            text_add(&text, "%" PRId64, dim->dim_value);
        else
            text_add(&text, "%s", dim->dim_param[0] ? dim->dim_param : "?");
        if (i + 1 == type->shape->n_dim) text_add(&text, "]");
    }
    return arena_take_text(arena, &text);
}

// JSON must be UTF-8, which the names in a damaged file need not be.
static json_t *json_text(const char *text) {
    json_t *string = json_string(text);
    return string ? string : json_string("(not UTF-8)");
}

static json_t *values_as_json(Arena *arena, const Values *values) {
    json_t *list = json_array();
    for (int i = 0; i < values->count; i++)
        json_array_append_new(list, json_pack("{s:o, s:o}", "name", json_text(values->items[i]->name), "type",
                                              json_text(type_text(arena, values->items[i]))));
    return list;
}

static json_t *weight_as_json(const Inspection *in, const Parameter *tensor) {
    json_t *shape = json_array();
    for (int i = 0; i < tensor->value.shape.rank; i++)
        json_array_append_new(shape, json_integer(tensor->value.shape.dims[i]));
    return json_pack("{s:o, s:o, s:b, s:s}", "name", json_text(tensor->name), "shape", shape, "trained",
                     is_trained(in, tensor), "status", status_of(in, tensor));
}

static void print_json(const Inspection *in) {
    json_t *operators = json_object(), *unsupported = json_array(), *weights = json_array(), *warnings = json_array();
    for (int i = 0; i < in->operators.count; i++)
        json_object_set_new(operators, in->operators.items[i]->name, json_integer(in->operators.items[i]->count));
    for (int i = 0; i < in->model->missing.count; i++)
        json_array_append_new(unsupported, json_text(in->model->missing.items[i].name));
    for (int i = 0; i < in->floats.count; i++) json_array_append_new(weights, weight_as_json(in, &in->floats.items[i]));
    for (int i = 0; i < in->findings.count; i++)
        json_array_append_new(warnings, json_pack("{s:s, s:o}", "kind", warning_kind_name(in->findings.items[i].kind),
                                                  "message", json_text(in->findings.items[i].message)));
    json_t *report = json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o?}", "inputs", values_as_json(in->arena, &in->inputs),
                               "outputs", values_as_json(in->arena, &in->outputs), "operators", operators,
                               "unsupported", unsupported, "weights", weights, "warnings", warnings, "refusal",
                               in->refusal ? json_text(in->refusal->message) : NULL);
    json_object_set_new(report, "exporter", json_string(exporter_name(in->model->clues.exporter)));
    json_dumpf(report, stdout, JSON_INDENT(1));
    putchar('\n');
    json_decref(report);
}

static void print_values(Arena *arena, const char *title, const Values *values) {
    puts(title);
    for (int i = 0; i < values->count; i++)
        printf("  %s  %s\n", values->items[i]->name, type_text(arena, values->items[i]));
}

static void print_weights(const Inspection *in) {
    double trained = 0;
    puts("float initializers:");
    for (int i = 0; i < in->floats.count; i++) {
        const Parameter *tensor = &in->floats.items[i];
        printf("  %-9s  %s  %s%s\n", status_of(in, tensor), tensor->name, dtype_name(tensor->value.dtype),
               shape_text(tensor->value.shape).chars);
        trained += is_trained(in, tensor) ? (double)shape_count(tensor->value.shape) : 0;
    }
    printf("%s parameters would be trained\n", brief_count(trained).chars);
}

static void print_missing(const Model *model) {
    const Onnx__NodeProto *node = model->missing.items[0].first;
    Error *refusal = coverage_refusal(model, node);
    const char *verdict = coverage_blocks_every_output(model) ? "cannot be trained" : "can be computed only in part";
    printf("\n%s: node \"%s\": %s\n", verdict, node_label(node), refusal->message);
    error_free(refusal);
    for (int i = 0; i < model->outputs.count; i++)
        if (table_get(&model->blocked, model->outputs.items[i]))
            printf("  the output %s needs a missing operator\n", model->outputs.items[i]);
}

static void print_text(const Inspection *in) {
    printf("exporter: %s\n", exporter_name(in->model->clues.exporter));
    print_values(in->arena, "inputs:", &in->inputs);
    print_values(in->arena, "outputs:", &in->outputs);
    printf("operators:");
    for (int i = 0; i < in->operators.count; i++)
        printf("%s %s %d", i ? "," : "", in->operators.items[i]->name, in->operators.items[i]->count);
    putchar('\n');
    print_weights(in);
    for (int i = 0; i < in->findings.count; i++)
        printf("\nwarning: %s: %s\n", warning_kind_name(in->findings.items[i].kind), in->findings.items[i].message);
    if (in->model->missing.count) print_missing(in->model);
    if (in->refusal) printf("\ncannot be trained: %s\n", in->refusal->message);
}

// Some exporters list the initializers among the inputs.
static void list_inputs_and_outputs(Inspection *in) {
    const Onnx__GraphProto *graph = in->model->file->model->graph;
    for (size_t i = 0; i < graph->n_input; i++)
        if (!table_get(&in->model->clues.initializers, graph->input[i]->name))
            LIST_PUSH(in->arena, in->inputs, graph->input[i]);
    for (size_t i = 0; i < graph->n_output; i++) LIST_PUSH(in->arena, in->outputs, graph->output[i]);
}

static void print_report(const Model *model, bool as_json) {
    Inspection in = {model, &model->file->arena, .findings = model_diagnose(model, NULL),
                     .refusal = model_check_no_cache(model)};
    list_inputs_and_outputs(&in);
    message_visit(&model->file->model->base, &onnx__node_proto__descriptor, count_operator, &in);
    for (int i = 0; i < model->parameters.count; i++) LIST_PUSH(in.arena, in.floats, model->parameters.items[i]);
    for (int i = 0; i < model->constants.count; i++) LIST_PUSH(in.arena, in.floats, model->constants.items[i]);
    (as_json ? print_json : print_text)(&in);
    error_free(in.refusal);
}

static void print_starter_job(const Model *model) {
    Text job = {0};
    starter_job_write(model, &job);
    fputs(job.chars, stdout);
    text_free(&job);
}

Error *inspect_command(const Arguments *arguments) {
    if (arguments->json && arguments->cfg) return error_input("give --json or --cfg, not both");
    Model model;
    Error *error = model_open(arguments->subject, &model);
    if (!error && starter_job_takes_output_as_loss(&model)) model_fix_loss_factors(&model, model.outputs.items[0]);
    if (!error && arguments->cfg) print_starter_job(&model);
    if (!error && !arguments->cfg) print_report(&model, arguments->json);
    model_close(&model);
    return error;
}
