// The model's outputs for the eval split, a row for each sample: into files, or into the caller's memory.
#include <inttypes.h>
#include <string.h>

#include "base/tensor_files.h"
#include "comm/message.h"
#include "orchestrator/output/prediction_file.h"
#include "orchestrator/plan/output_rows.h"
#include "orchestrator/train/collect.h"
#include "orchestrator/train/parts.h"

// The first replica of an output's stage writes its file, so that a pipeline never waits for its first stage.
typedef struct Prediction {
    int stage;
    OutputRows rows;
    DType stored;
    PredictionFile file;
    void *received, *converted;
} Prediction;

// A model may list an output twice, and then the first counts.
static bool is_written(const Blueprint *blueprint, int output, OutputRows *rows) {
    int first = -1;
    error_free(model_find_output(&blueprint->model, blueprint->model.outputs.items[output], &first));
    return output == first && output_find_rows(blueprint, output, rows);
}

static Error *open_prediction(Trainer *trainer, Arena *arena, const char *path, int index, Prediction *prediction) {
    Rank *rank = &trainer->rank;
    const Result *result = compiled_result(blueprint_main(rank->blueprint), RESULT_OUTPUT, index);
    prediction->stage = result->stage;
    prediction->stored = result->dtype == DTYPE_F32 ? DTYPE_F32 : result->declared;
    if (rank->facts.rank != rank_of(rank->layout, 0, result->stage)) return NULL;
    prediction->received = ARENA_NEW(arena, char, shape_count(result->shape) * dtype_size(result->dtype));
    prediction->converted = ARENA_NEW(arena, char, shape_count(result->shape) * dtype_size(prediction->stored));
    return prediction_file_open(&prediction->file, arena, path, prediction->stored, prediction->rows.row,
                                prediction->rows.stream >= 0);
}

// Leaves the padding out.
static Error *write_converted(const Blueprint *blueprint, Prediction *prediction, MicroBatch micro) {
    int stream = prediction->rows.stream;
    if (stream < 0) return prediction_file_add(&prediction->file, prediction->converted, micro.samples);
    int64_t sample_bytes =
        micro.variant->rows[stream] * shape_count(prediction->rows.row) * dtype_size(prediction->stored);
    for (int64_t i = 0; i < micro.samples; i++)
        TRY(prediction_file_add(&prediction->file, (char *)prediction->converted + i * sample_bytes,
                                dataset_length(blueprint->data[SPLIT_EVAL], stream, micro.first + i)));
    return NULL;
}

static void pass_on(Trainer *trainer, Prediction *prediction, int index, MicroBatch micro, int from) {
    Rank *rank = &trainer->rank;
    const Result *result = compiled_result(&micro.variant->compiled, RESULT_OUTPUT, index);
    int64_t count = shape_count(result->shape) / micro.variant->samples * micro.samples,
            bytes = count * dtype_size(result->dtype);
    const void *values = from ? prediction->received : share_results(&trainer->share, 0) + result->offset;
    if (from && from == rank->facts.replica)
        message_send(rank->replicas, 0, TAG_COLLECT, share_results(&trainer->share, 0) + result->offset, bytes);
    if (rank->facts.replica) return;
    if (from) message_receive(rank->replicas, from, TAG_COLLECT, prediction->received, bytes);
    dtype_convert(prediction->converted, prediction->stored, values, result->dtype, count);
    if (!rank->pending_error) rank_defer_error(rank, write_converted(rank->blueprint, prediction, micro));
}

static Error *predict_all(Trainer *trainer, Prediction *predictions, int count) {
    Rank *rank = &trainer->rank;
    Batch batch = begin_pass(trainer);
    for (int64_t m = 0; m < batch.micro_batches; m++) {
        MicroBatch micro = blueprint_micro_batch(rank->blueprint, &batch, m);
        int from = (int)(m % rank->layout.replicas);
        if (from == rank->facts.replica) run_forward(trainer, &batch, m);
        for (int i = 0; i < count; i++)
            if (predictions[i].stage == rank->facts.stage && rank->facts.shard == 0)
                pass_on(trainer, &predictions[i], i, micro, from);
    }
    end_pass(trainer, &batch);
    return rank_agree(rank);
}

static void warn_of_unwritten(const Blueprint *blueprint, int output, Warnings *warnings) {
    const char *name = blueprint->model.outputs.items[output], *reason = output_refusal(blueprint, output);
    if (reason)
        warnings_add(warnings, WARNING_UNWRITTEN_OUTPUT, "the output \"%s\" is not written: %s", name, reason);
    else
        warnings_add(warnings, WARNING_UNWRITTEN_OUTPUT,
                     "the output \"%s\" has no row for each sample, and is not written", name);
}

// As paths from the run folder, for the outputs that are written.
static Strings name_files(const Blueprint *blueprint, Arena *arena) {
    Strings names = {0};
    LIST(bool) has_lengths = {0};
    for (int i = 0; i < blueprint->model.outputs.count; i++) {
        OutputRows rows;
        if (!is_written(blueprint, i, &rows)) continue;
        LIST_PUSH(arena, names, blueprint->model.outputs.items[i]);
        LIST_PUSH(arena, has_lengths, rows.stream >= 0);
    }
    const char **files = paths_for_tensors(arena, "predictions", names.items, names.count);
    for (int i = 0; i < names.count; i++)
        names.items[i] = has_lengths.items[i]
                             ? arena_format(arena, "%.*s.npz", (int)(strlen(files[i]) - strlen(".npy")), files[i])
                             : files[i];
    return names;
}

static Error *write_predictions(Trainer *trainer, Arena *arena, Strings files) {
    Rank *rank = &trainer->rank;
    int count = rank->blueprint->model.outputs.count, opened = 0;
    Prediction *predictions = ARENA_NEW(arena, Prediction, count);
    for (int i = 0; i < count; i++) {
        predictions[i].stage = -1;
        if (!is_written(rank->blueprint, i, &predictions[i].rows)) continue;
        const char *path = path_join(arena, rank->job->output.dir, files.items[opened++]);
        rank_defer_error(rank, open_prediction(trainer, arena, path, i, &predictions[i]));
    }
    if (!files.count)
        rank_defer_error(rank, error_input("%s: no output has a row for each sample", rank->job->model.file));
    Error *error = rank_agree(rank);
    if (!error) {
        for (int i = 0; i < count; i++)
            if (predictions[i].stage < 0) warn_of_unwritten(rank->blueprint, i, rank->warnings);
        error = predict_all(trainer, predictions, count);
    }
    for (int i = 0; i < count; i++) error = prediction_file_close(&predictions[i].file, error);
    return group_agree(rank->world, error);
}

Error *trainer_predict(Trainer *trainer, Arena *for_names, Strings *written) {
    Arena arena = {0};
    *written = name_files(&trainer->blueprint, for_names);
    Error *error = write_predictions(trainer, &arena, *written);
    arena_free(&arena);
    return error;
}

static Error *find_output(const Blueprint *blueprint, const char *name, Span samples, int *output, Readout *readout) {
    TRY(model_find_output(&blueprint->model, name, output));
    const char *reason = output_refusal(blueprint, *output);
    if (reason) return error_input("the output \"%s\" cannot be computed: %s", name, reason);
    OutputRows rows;
    if (!output_find_rows(blueprint, *output, &rows))
        return error_input("the output \"%s\" has no row for each sample", name);
    if (rows.stream >= 0)
        return error_input("the output \"%s\" differs in size from sample to sample; tutti_predict writes it", name);
    int64_t all = blueprint->samples[SPLIT_EVAL];
    if (samples.first < 0 || samples.count < 0 || samples.count > all - samples.first)
        return error_input("%" PRId64 " rows from row %" PRId64 " are asked for, but there are %" PRId64
                           " eval samples",
                           samples.count, samples.first, all);
    return readout_reserve(readout, compiled_result(blueprint_main(blueprint), RESULT_OUTPUT, *output)->dtype,
                           samples.count, rows.row);
}

// Moves what a rank has asked for of micro-batch m. `made` has the maker's own micro-batches, one after another.
static void hand_over(const Rank *rank, int64_t m, int from, int to, const char *made, Span asked, Readout *readout) {
    int64_t micro = rank->job->batch.micro, bytes = shape_count(readout->row) * dtype_size(readout->dtype);
    int64_t first = max64(m * micro, asked.first), count = min64((m + 1) * micro, asked.first + asked.count) - first;
    if (count <= 0) return;
    int own = rank->facts.rank;
    const char *source = from == own ? made + (m / rank->layout.replicas * micro + first % micro) * bytes : NULL;
    char *target = to == own ? (char *)readout->values.data + (first - asked.first) * bytes : NULL;
    move_bytes(rank, from, to, source, target, count * bytes);
}

// Every rank goes through the micro-batches in one order, so sends that block cannot wait for each other.
static void hand_out(const Rank *rank, int stage, const char *made, const Span *asked, Readout *readout) {
    const Blueprint *blueprint = rank->blueprint;
    int own = rank->facts.rank;
    for (int64_t m = 0; m * rank->job->batch.micro < blueprint->samples[SPLIT_EVAL]; m++) {
        int from = rank_of(blueprint->layout, (int)(m % blueprint->layout.replicas), stage);
        if (from != own)
            hand_over(rank, m, from, own, made, asked[own], readout);
        else
            for (int to = 0; to < rank->facts.ranks; to++) hand_over(rank, m, own, to, made, asked[to], readout);
    }
}

// The rows stay where they are made until the pass is over, since a pipeline must not wait for its readers.
static void make_rows(Trainer *trainer, int output, int64_t row_bytes, char *made) {
    Rank *rank = &trainer->rank;
    Batch batch = begin_pass(trainer);
    for (int64_t m = rank->facts.replica; m < batch.micro_batches; m += rank->layout.replicas) {
        MicroBatch micro = blueprint_micro_batch(rank->blueprint, &batch, m);
        const Result *result = compiled_result(&micro.variant->compiled, RESULT_OUTPUT, output);
        run_forward(trainer, &batch, m);
        if (result->stage != rank->facts.stage) continue;
        memcpy(made, share_results(&trainer->share, 0) + result->offset, (size_t)(micro.samples * row_bytes));
        made += micro.samples * row_bytes;
    }
    end_pass(trainer, &batch);
}

Error *trainer_read_output(Trainer *trainer, const char *name, Span samples, Readout *readout) {
    Rank *rank = &trainer->rank;
    const Blueprint *blueprint = rank->blueprint;
    int output;
    TRY(group_agree(rank->world, find_output(blueprint, name, samples, &output, readout)));
    int64_t row_bytes = shape_count(readout->row) * dtype_size(readout->dtype);
    int64_t most_rows = blueprint->samples[SPLIT_EVAL] / blueprint->layout.replicas + rank->job->batch.micro;
    Pages made = {0};
    Error *error = group_agree(rank->world, pages_reserve(&made, (size_t)(most_rows * row_bytes)));
    if (!error) {
        Span *asked = allocate((size_t)rank->facts.ranks, sizeof *asked);
        asked[rank->facts.rank] = samples;
        group_merge(rank->world, asked, rank->facts.ranks * (int64_t)sizeof *asked);
        make_rows(trainer, output, row_bytes, made.data);
        hand_out(rank, compiled_result(blueprint_main(blueprint), RESULT_OUTPUT, output)->stage, made.data, asked,
                 readout);
        free(asked);
        error = rank_agree(rank);
    }
    pages_release(&made);
    return error;
}
