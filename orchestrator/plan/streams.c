#include "orchestrator/plan/streams.h"

#include <inttypes.h>
#include <string.h>

#include "orchestrator/data/axes.h"

static const char *key_of(Blueprint *blueprint, int stream) {
    return arena_format(&blueprint->arena, "data.streams.%s", blueprint->job->data.streams.items[stream].name);
}

static const char *input_names(Blueprint *blueprint) {
    Text names = {0};
    for (int i = 0; i < blueprint->model.inputs.count; i++)
        text_add(&names, "%s\"%s\"", i ? ", " : "", blueprint->model.inputs.items[i].name);
    return arena_take_text(&blueprint->arena, &names);
}

Error *streams_check_names(Blueprint *blueprint) {
    const Job *job = blueprint->job;
    const Model *model = &blueprint->model;
    for (int i = 0; i < job->data.streams.count; i++)
        if (!job_loss_reads(job, job->data.streams.items[i].name) &&
            model_input(model, job->data.streams.items[i].name) < 0)
            return job_error(
                job, key_of(blueprint, i),
                "\"%s\" is neither loss.target, loss.weights nor an input of the model, whose inputs are %s",
                job->data.streams.items[i].name, input_names(blueprint));
    for (int i = 0; i < job->data.streams.count; i++) {
        const StreamSpec *stream = &job->data.streams.items[i];
        if (stream->missing == MISSING_SKIP && model_input(model, stream->name) >= 0)
            return job_error(job, arena_format(&blueprint->arena, "%s.missing", key_of(blueprint, i)),
                             "is \"skip\", but the model reads \"%s\" too; give the target a stream of its own, and "
                             "this one a number",
                             stream->name);
    }
    for (int i = 0; i < model->inputs.count; i++)
        if (job_stream(job, model->inputs.items[i].name) < 0)
            return job_error(job, "data.streams", "the model's input \"%s\" has no stream; add one with that name",
                             model->inputs.items[i].name);
    return NULL;
}

// Fills the open dimensions of a sample: axis by axis where the ranks agree, or else a lone one by element count.
static bool fit_sample(Shape *sample, Shape stored) {
    int64_t fixed = 1, open = 0;
    for (int i = 0; i < sample->rank; i++) {
        open += sample->dims[i] < 0;
        fixed *= min64(llabs(sample->dims[i]), MAX_ELEMENTS / max64(fixed, 1));
    }
    int64_t added = sample->rank - stored.rank;
    bool by_axis = added == 0 || (open > 1 && added > 0); // as in [1, ?, ?] for a grey image
    for (int i = 0; i < sample->rank; i++) {
        if (sample->dims[i] >= 0) continue;
        if (by_axis)
            sample->dims[i] = i >= added ? stored.dims[i - added] : 1;
        else if (open == 1 && fixed && shape_count(stored) % fixed == 0)
            sample->dims[i] = shape_count(stored) / fixed;
        else
            return false;
    }
    return true;
}

// A `fill` stream has no shape of its own, so it borrows from the first stream of the same rank, as a mask would.
static bool borrow_sample(const Blueprint *blueprint, Split split, Shape *sample) {
    for (int i = 0; i < blueprint->job->data.streams.count; i++) {
        DType dtype;
        Shape stored;
        bool is_input = model_input(&blueprint->model, blueprint->job->data.streams.items[i].name) >= 0;
        if (is_input && dataset_stored_as(blueprint->data[split], i, &dtype, &stored) && stored.rank == sample->rank)
            return fit_sample(sample, stored);
    }
    return shape_is_valid(*sample);
}

static Error *no_batch_axis(Blueprint *blueprint, int stream, const ModelInput *input) {
    return job_error(
        blueprint->job, key_of(blueprint, stream),
        "the model's input \"%s\" is %s, which is one sample and has no batch axis; export the model with a "
        "first axis that counts the samples",
        input->name, shape_text(input->shape).chars);
}

// Whether a stored sample is the whole of the input, and not one entry of its first axis.
static bool is_whole_input(Shape input, Shape stored) {
    Shape entry = shape_remove(input, 0);
    bool fits_entry = fit_sample(&entry, stored) && shape_is_valid(entry) && shape_count(entry) == shape_count(stored);
    return !fits_entry && axes_line_up(stored, input);
}

// As dataset_stored_as, with an axis for the rows of a sample that is padded.
static bool stored_as(const Blueprint *blueprint, Split split, int stream, int64_t rows, DType *dtype, Shape *shape) {
    bool has_file = dataset_stored_as(blueprint->data[split], stream, dtype, shape);
    if (rows && shape->rank < MAX_RANK) *shape = shape_insert(*shape, 0, rows);
    return has_file;
}

// Its one open axis is that of the rows.
static Error *shape_like(Blueprint *blueprint, int stream, int64_t rows, Shape *sample) {
    int open = 0;
    for (int i = 0; i < sample->rank; i++) {
        if (sample->dims[i] >= 0) continue;
        sample->dims[i] = rows;
        open++;
    }
    return open <= 1
               ? NULL
               : job_error(blueprint->job, key_of(blueprint, stream),
                           "`like` gives the size of one axis, but the model's input has %d open ones beside the batch",
                           open);
}

static Error *shape_of_sample(Blueprint *blueprint, Split split, int stream, int64_t rows, const ModelInput *input,
                              Shape *sample) {
    const Job *job = blueprint->job;
    DType dtype;
    Shape stored = {0};
    bool has_file = stored_as(blueprint, split, stream, rows, &dtype, &stored);
    if (input->has_shape && (!input->shape.rank || (has_file && is_whole_input(input->shape, stored))))
        return no_batch_axis(blueprint, stream, input);
    if (input->has_shape && input->shape.dims[0] > 0 && input->shape.dims[0] != job->batch.micro)
        return job_error(job, key_of(blueprint, stream),
                         "the model's input is %s, so its first axis cannot hold %" PRId64
                         " samples; each input needs the same batch axis first",
                         shape_text(input->shape).chars, job->batch.micro);
    *sample = input->has_shape ? shape_remove(input->shape, 0) : stored;
    if (rows && !has_file) return shape_like(blueprint, stream, rows, sample);
    if (!has_file && !shape_is_valid(*sample) && blueprint->buckets[split].axis_count)
        return job_error(job, key_of(blueprint, stream),
                         "the model leaves the size of %s open, and samples differ in size; name the stream that it "
                         "follows in `like`",
                         shape_text(input->shape).chars);
    if (sample->rank < MAX_RANK && (has_file ? fit_sample(sample, stored) : borrow_sample(blueprint, split, sample)))
        return NULL;
    if (!has_file)
        return job_error(job, key_of(blueprint, stream),
                         "the model leaves the size of %s open, and no other stream of that rank gives it; use a file",
                         shape_text(input->shape).chars);
    return job_error(job, key_of(blueprint, stream),
                     "samples of %s do not fit the model's input %s, where -1 is any size", shape_text(stored).chars,
                     shape_text(input->shape).chars);
}

// For a stream that only the loss reads, and that predicting may not have opened.
static Error *describe_stored(Blueprint *blueprint, Split split, int index, int64_t samples, int64_t rows,
                              StreamInput *stream) {
    DType dtype = DTYPE_U8;
    Shape sample = {0};
    if (blueprint->purpose != PURPOSE_PREDICT) stored_as(blueprint, split, index, rows, &dtype, &sample);
    if (sample.rank == MAX_RANK)
        return job_error(blueprint->job, key_of(blueprint, index), "a sample has %d axes, and the most is %d", MAX_RANK,
                         MAX_RANK - 1);
    stream->shape = shape_insert(sample, 0, samples);
    stream->holds_floats = dtype_is_float(dtype);
    return NULL;
}

Error *streams_shape(Blueprint *blueprint, Split split, int64_t samples, const int64_t *rows,
                     const StreamInput **result) {
    StreamInput *streams = ARENA_NEW(&blueprint->arena, StreamInput, blueprint->job->data.streams.count);
    for (int i = 0; i < blueprint->job->data.streams.count; i++) {
        streams[i].name = blueprint->job->data.streams.items[i].name;
        streams[i].marks_rows = blueprint->job->data.streams.items[i].like != NULL;
        int input = model_input(&blueprint->model, streams[i].name);
        if (input < 0) {
            TRY(describe_stored(blueprint, split, i, samples, rows[i], &streams[i]));
            continue;
        }
        TRY(shape_of_sample(blueprint, split, i, rows[i], &blueprint->model.inputs.items[input], &streams[i].shape));
        streams[i].shape = shape_insert(streams[i].shape, 0, samples);
    }
    *result = streams;
    return NULL;
}

// The term that takes its labels from that stream, or NULL. Terms that share labels must ignore the same one.
static Error *find_labelled_term(Blueprint *blueprint, const Compiled *compiled, int stream, const LossSpec **found) {
    *found = NULL;
    for (int i = 0; i < blueprint->terms.count; i++) {
        const LossTerm *term = &blueprint->terms.items[i];
        if (term->target != stream || !compiled->terms[i].has_labels) continue;
        if (*found && (*found)->ignore_index != term->spec->ignore_index)
            return job_error(blueprint->job, loss_key(&blueprint->arena, term->spec, "ignore_index"),
                             "differs from %s, though both terms have one target; give each a stream of its own",
                             loss_key(&blueprint->arena, *found, "ignore_index"));
        *found = term->spec;
    }
    return NULL;
}

static int64_t sample_elements(const Variant *variant, int stream) {
    return shape_count(variant->compiled.streams[stream].shape) / variant->samples;
}

// Rows are padded at the end, so theirs must be the first axis that is longer than 1.
static bool has_rows_first(Shape sample, int64_t rows) {
    for (int i = 0; i < sample.rank; i++)
        if (sample.dims[i] != 1) return sample.dims[i] % rows == 0;
    return rows == 1;
}

static Error *check_size(Blueprint *blueprint, const Variant *variant, const Variant *largest, int stream) {
    const StreamUse *use = &variant->compiled.streams[stream];
    int64_t rows = variant->rows[stream];
    Shape wanted = shape_remove(use->shape, 0), stored = {0};
    DType dtype;
    if (!rows && sample_elements(variant, stream) != sample_elements(largest, stream))
        return job_error(blueprint->job, key_of(blueprint, stream),
                         "its samples have one size, but the model needs %s of it or %s, by the lengths of the other "
                         "streams; give it `lengths` too",
                         shape_text(shape_remove(largest->compiled.streams[stream].shape, 0)).chars,
                         shape_text(wanted).chars);
    if (!rows) return NULL;
    bool has_file = stored_as(blueprint, variant->split, stream, rows, &dtype, &stored);
    int64_t row_elements =
        has_file ? shape_count(stored) / rows : sample_elements(largest, stream) / largest->rows[stream];
    if (shape_count(wanted) == rows * row_elements && has_rows_first(wanted, rows)) return NULL;
    return job_error(
        blueprint->job, key_of(blueprint, stream),
        "its samples are padded to %s here, but the model needs %s; the rows must be the first axis of a sample, "
        "and a target must have the lengths of its output",
        shape_text(stored).chars, shape_text(wanted).chars);
}

// It would count the padding.
static Error *check_own_loss(Blueprint *blueprint, const Variant *variant, const Variant *largest,
                             const LossTerm *term) {
    if (term->spec->kind != LOSS_OUTPUT || term->spec->weights) return NULL;
    if (shape_count(variant->compiled.terms[term->index].losses) ==
        shape_count(largest->compiled.terms[term->index].losses))
        return NULL;
    return job_error(blueprint->job, loss_key(&blueprint->arena, term->spec, "weights"),
                     "this key is missing: the tensor that is averaged has rows for the padding too; name a stream "
                     "with fill = \"mask\"");
}

Error *streams_check_sizes(Blueprint *blueprint, const Variant *variant, const Variant *largest) {
    if (!blueprint->buckets[variant->split].axis_count) return NULL;
    for (int i = 0; i < blueprint->job->data.streams.count; i++)
        if (variant->compiled.streams[i].used) TRY(check_size(blueprint, variant, largest ? largest : variant, i));
    if (!largest) return NULL;
    for (int i = 0; i < blueprint->terms.count; i++)
        TRY(check_own_loss(blueprint, variant, largest, &blueprint->terms.items[i]));
    return NULL;
}

Error *streams_bind(Blueprint *blueprint, const Variant *variant) {
    const Compiled *compiled = &variant->compiled;
    Split split = variant->split;
    const Job *job = blueprint->job;
    for (int i = 0; i < job->data.streams.count; i++) {
        const StreamUse *use = &compiled->streams[i];
        if (!use->used) continue;
        const LossSpec *labelled;
        TRY(find_labelled_term(blueprint, compiled, i, &labelled));
        SampleFormat format = {.dtype = use->dtype,
                               .shape = shape_remove(use->shape, 0),
                               .rows = variant->rows[i],
                               .limit = use->limit,
                               .counted = use->counted,
                               .has_exception = labelled != NULL,
                               .exception = labelled ? labelled->ignore_index : 0};
        int input = model_input(&blueprint->model, job->data.streams.items[i].name);
        if (input >= 0 && blueprint->model.inputs.items[input].has_shape)
            format.declared = shape_remove(blueprint->model.inputs.items[input].shape, 0);
        TRY(dataset_bind(blueprint->data[split], i, &format));
    }
    dataset_warn(blueprint->data[split], blueprint->warnings);
    return NULL;
}
