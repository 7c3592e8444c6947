// Forward passes over the eval split. Micro-batch m goes to replica m mod R; results are combined in the order of m.
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "comm/message.h"
#include "orchestrator/train/parts.h"

static Batch begin_pass(Trainer *trainer) {
    Rank *rank = &trainer->rank;
    Batch batch = blueprint_batch(rank->blueprint, SPLIT_EVAL, 1);
    int replica = rank->facts.replica, replicas = rank->blueprint->replicas;
    store_spread_first_copies(&trainer->store);
    feeder_start(&trainer->feeders[SPLIT_EVAL], (Route){1, 1, replica, batch.micro_batches, replicas});
    pipeline_begin(&trainer->pipeline, divide_up(max64(batch.micro_batches - replica, 0), replicas), false);
    return batch;
}

// Returns the number of labels that count.
static int64_t run_forward(Trainer *trainer, MicroBatch micro) {
    const Load *load = feeder_next(&trainer->feeders[SPLIT_EVAL]);
    int64_t counted = load->counted;
    pipeline_run(&trainer->pipeline, micro.variant, PHASE_FORWARD, 0, load->streams, trainer->results.data);
    feeder_release(&trainer->feeders[SPLIT_EVAL]);
    return counted;
}

typedef struct Tally {
    double loss, hits, terms;
} Tally;

static void score_micro_batch(Trainer *trainer, MicroBatch micro, Tally *tally) {
    const Blueprint *blueprint = &trainer->blueprint;
    const Result *loss = compiled_result(&blueprint->compiled[micro.variant], RESULT_LOSS, 0);
    const Result *hits = compiled_result(&blueprint->compiled[micro.variant], RESULT_HITS, 0);
    int64_t counted = run_forward(trainer, micro);
    if (loss->stage != trainer->rank.facts.stage) return;
    // A model's own loss is a mean over its micro-batch, so it weighs as much as its samples do.
    double weight = blueprint->job->loss.kind == LOSS_OUTPUT ? (double)micro.samples : 1;
    tally->loss = weight * result_total(loss, trainer->results.data, micro.samples);
    tally->terms = weight * (double)(hits ? counted : loss_terms(blueprint, micro));
    if (hits) tally->hits = result_total(hits, trainer->results.data, micro.samples);
}

Error *trainer_evaluate(Trainer *trainer, Scores *scores) {
    Rank *rank = &trainer->rank;
    Batch batch = begin_pass(trainer);
    Tally *tallies = allocate((size_t)batch.micro_batches, sizeof *tallies), all = {0};
    for (int64_t m = rank->facts.replica; m < batch.micro_batches; m += rank->blueprint->replicas)
        score_micro_batch(trainer, blueprint_micro_batch(rank->blueprint, &batch, m), &tallies[m]);
    pipeline_end(&trainer->pipeline);
    group_merge(rank->world, tallies, batch.micro_batches * (int64_t)sizeof *tallies);
    for (int64_t m = 0; m < batch.micro_batches; m++)
        all = (Tally){all.loss + tallies[m].loss, all.hits + tallies[m].hits, all.terms + tallies[m].terms};
    free(tallies);
    double terms = all.terms > 0 ? all.terms : 1;
    *scores = (Scores){batch.samples, all.loss / terms, rank->job->loss.kind == LOSS_CROSS_ENTROPY, all.hits / terms};
    return rank_agree(rank);
}

// The first replica of an output's stage writes its file, so that a pipeline never waits for its first stage.
typedef struct Prediction {
    const char *path, *temporary;
    int stage;
    int64_t row_elements;
    DType stored;
    NpyWriter *writer;
    void *received, *converted;
} Prediction;

static Error *open_prediction(Trainer *trainer, const char *folder, int index, Table *taken, Prediction *prediction) {
    Rank *rank = &trainer->rank;
    const Result *result = compiled_result(blueprint_main(rank->blueprint), RESULT_OUTPUT, index);
    const char *name = rank->blueprint->model.outputs.items[index];
    int64_t micro = rank->job->batch.micro;
    *prediction = (Prediction){.stage = -1};
    if (!result->shape.rank || result->shape.dims[0] % micro) return NULL; // such as the model's own loss
    Shape row = result->shape;
    row.dims[0] /= micro;
    if (row.dims[0] == 1) row = shape_remove(row, 0);
    const Result *last = rank->blueprint->has[EVAL_SHORT]
                             ? compiled_result(&rank->blueprint->compiled[EVAL_SHORT], RESULT_OUTPUT, index)
                             : NULL;
    if (last && shape_count(last->shape) != shape_count(row) * (rank->blueprint->samples[SPLIT_EVAL] % micro))
        return NULL;
    const char *path = path_for_tensor(&rank->arena, folder, name);
    if (table_get(taken, path))
        return error_input("%s: two outputs would be written to %s", rank->job->model.file, path);
    table_put(&rank->arena, taken, path, prediction);
    *prediction = (Prediction){path, arena_format(&rank->arena, "%s.part", path), result->stage, shape_count(row),
                               result->dtype == DTYPE_F32 ? DTYPE_F32 : result->declared};
    if (rank->facts.replica || rank->facts.stage != result->stage) return NULL;
    prediction->received = ARENA_NEW(&rank->arena, char, shape_count(result->shape) * dtype_size(result->dtype));
    prediction->converted = ARENA_NEW(&rank->arena, char, shape_count(result->shape) * dtype_size(prediction->stored));
    TRY(folder_create(folder));
    return npy_writer_open(prediction->temporary, prediction->stored, row.dims, (int)row.rank, &prediction->writer);
}

static void pass_on(Trainer *trainer, Prediction *prediction, int index, MicroBatch micro, int from) {
    Rank *rank = &trainer->rank;
    const Result *result = compiled_result(&rank->blueprint->compiled[micro.variant], RESULT_OUTPUT, index);
    int64_t count = micro.samples * prediction->row_elements, bytes = count * dtype_size(result->dtype);
    const void *values = from ? prediction->received : (const char *)trainer->results.data + result->offset;
    if (from && from == rank->facts.replica)
        message_send(rank->replicas, 0, TAG_COLLECT, (char *)trainer->results.data + result->offset, bytes);
    if (rank->facts.replica) return;
    if (from) message_receive(rank->replicas, from, TAG_COLLECT, prediction->received, bytes);
    dtype_convert(prediction->converted, prediction->stored, values, result->dtype, count);
    if (!rank->trouble) rank_note(rank, npy_writer_append(prediction->writer, prediction->converted, micro.samples));
}

static Error *predict_all(Trainer *trainer, Prediction *predictions, int count) {
    Rank *rank = &trainer->rank;
    Batch batch = begin_pass(trainer);
    for (int64_t m = 0; m < batch.micro_batches; m++) {
        MicroBatch micro = blueprint_micro_batch(rank->blueprint, &batch, m);
        int from = (int)(m % rank->blueprint->replicas);
        if (from == rank->facts.replica) run_forward(trainer, micro);
        for (int i = 0; i < count; i++)
            if (predictions[i].stage == rank->facts.stage) pass_on(trainer, &predictions[i], i, micro, from);
    }
    pipeline_end(&trainer->pipeline);
    return rank_agree(rank);
}

Error *trainer_predict(Trainer *trainer, const char *folder) {
    Rank *rank = &trainer->rank;
    int count = rank->blueprint->model.outputs.count;
    Prediction *predictions = ARENA_NEW(&rank->arena, Prediction, count);
    Table taken = {0};
    for (int i = 0; i < count; i++) rank_note(rank, open_prediction(trainer, folder, i, &taken, &predictions[i]));
    if (!taken.count) rank_note(rank, error_input("%s: no output has a row for each sample", rank->job->model.file));
    Error *error = rank_agree(rank);
    for (int i = 0; i < count && !error; i++)
        if (predictions[i].stage < 0)
            blueprint_warn(&trainer->blueprint, "the output \"%s\" has no row for each sample, and is not written",
                           rank->blueprint->model.outputs.items[i]);
    if (!error) error = predict_all(trainer, predictions, count);
    for (const Prediction *p = predictions; p < predictions + count; p++) {
        if (!p->writer) continue;
        error = error_first(error, npy_writer_close(p->writer));
        if (!error && rename(p->temporary, p->path))
            error = error_failure("cannot write %s: %s", p->path, strerror(errno));
        if (error) unlink(p->temporary);
    }
    return group_agree(rank->world, error);
}
