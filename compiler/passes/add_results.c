// Ends the graph with what the host is to get: the loss of each sample, or the model's outputs.
#include "compiler/onnx/import.h"
#include "compiler/ops/transfer.h"
#include "compiler/passes/loss_term.h"
#include "compiler/passes/passes.h"

const char LOSS_NODE[] = "(loss)";

// Prediction leaves out the outputs that tutti cannot compute, unless that leaves none.
static void store_outputs(Builder *b, Compiled *compiled) {
    const Model *model = compiled->model;
    bool any_computed = false;
    for (int i = 0; i < model->outputs.count; i++) any_computed |= !import_refusal(b->graph, model->outputs.items[i]);
    for (int i = 0; i < model->outputs.count; i++) {
        const char *name = model->outputs.items[i], *reason = import_refusal(b->graph, name);
        if (reason && any_computed && compiled->request.mode == MODE_PREDICT)
            table_put(&compiled->arena, &compiled->refused_outputs, name, arena_format(&compiled->arena, "%s", reason));
        else
            emit_host_store(b, import_lookup(b, name), RESULT_OUTPUT, i);
    }
}

static void emit_term(Builder *b, void *context) {
    Term *term = context;
    emit_term_losses(b, term);
    if (term->compiled->request.mode == MODE_EVALUATE) emit_term_scores(b, term);
}

void add_results(Builder *b, void *model_work) {
    ModelWork *work = model_work;
    Mode mode = work->compiled->request.mode;
    b->origin.name = LOSS_NODE;
    if (mode != MODE_TRAIN && mode != MODE_EVALUATE) {
        store_outputs(b, work->compiled);
        return;
    }
    int terms = work->compiled->request.loss_count;
    work->losses = BUILDER_NEW(b, Tensor *, terms);
    for (int term = 0; term < terms; term++) {
        Term emitted = {.compiled = work->compiled,
                        .index = term,
                        .spec = &work->compiled->request.losses[term],
                        .use = &work->compiled->terms[term]};
        Error *error = builder_try(b, b->graph, emit_term, &emitted);
        builder_check(b, emitted.spec->name ? error_wrap(error, "the loss's term \"%s\"", emitted.spec->name) : error);
        work->losses[term] = emitted.sums;
    }
}
