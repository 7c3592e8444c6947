#include "orchestrator/train/identity.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "base/folder.h"
#include "orchestrator/data/axes.h"
#include "orchestrator/job/metric_names.h"
#include "orchestrator/job/schedule.h"
#include "orchestrator/plan/stage_plan.h"

static uint64_t mix(uint64_t hash, const void *data, size_t bytes) { return XXH3_64bits_withSeed(data, bytes, hash); }
static uint64_t mix_text(uint64_t hash, const char *text) { return mix(hash, text, strlen(text) + 1); }
static uint64_t mix_number(uint64_t hash, int64_t number) { return mix(hash, &number, sizeof number); }

static uint64_t mix_shape(uint64_t hash, Shape shape) {
    return mix(hash, shape.dims, (size_t)shape.rank * sizeof *shape.dims);
}

static uint64_t mix_node(uint64_t hash, const Onnx__NodeProto *node) {
    hash = mix_text(hash, node->op_type);
    for (size_t i = 0; i < node->n_input; i++) hash = mix_text(hash, node->input[i]);
    for (size_t i = 0; i < node->n_output; i++) hash = mix_text(hash, node->output[i]);
    for (size_t i = 0; i < node->n_attribute; i++) {
        const Onnx__AttributeProto *a = node->attribute[i];
        hash = mix(mix_number(mix_text(hash, a->name), a->i), &a->f, sizeof a->f);
        hash = mix(mix(hash, a->ints, a->n_ints * sizeof *a->ints), a->s.data, a->s.len);
        if (a->t) hash = mix(hash, a->t->raw_data.data, a->t->raw_data.len);
        for (size_t j = 0; a->g && j < a->g->n_node; j++) hash = mix_node(hash, a->g->node[j]);
    }
    return hash;
}

// Stored checkpoints hold this hash, so what goes into it cannot change. constants.c covers what it leaves out.
static Error *hash_model(const Blueprint *blueprint, uint64_t *result) {
    enum { SAMPLED = 256 };
    const Onnx__ModelProto *model = blueprint->model.file->model;
    uint64_t hash = 0;
    for (size_t i = 0; i < model->graph->n_node; i++) hash = mix_node(hash, model->graph->node[i]);
    for (size_t i = 0; i < model->n_functions; i++)
        for (size_t j = 0; j < model->functions[i]->n_node; j++) hash = mix_node(hash, model->functions[i]->node[j]);
    for (const Weight *w = blueprint->weights; w < blueprint->weights + blueprint->weight_count; w++) {
        float values[SAMPLED] = {0};
        // The keys model.init and train.seed stand for drawn values, so that a refusal names the one that changed.
        if (!w->start.drawing) TRY(tensor_ref_read(&w->start, 0, min64(w->count, SAMPLED), DTYPE_F32, values));
        hash = mix(mix_shape(mix_text(hash, w->name), w->shape), values, sizeof values);
    }
    *result = hash;
    return NULL;
}

static void put(json_t *object, const char *key, const char *format, ...) PRINTF_LIKE(3, 4);
static void put(json_t *object, const char *key, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    json_object_set_new(object, key, json_vsprintf(format, arguments));
    va_end(arguments);
}

// Files may move between runs, so data is known by some of its samples and not by its paths.
static Error *hash_stream(const Blueprint *blueprint, int stream, uint64_t *sum) {
    enum { SAMPLED = 64 };
    const StreamUse *use = &blueprint_main(blueprint)->streams[stream];
    size_t bytes = use->used ? (size_t)(shape_span(use->shape, 1, use->shape.rank) * dtype_size(use->dtype)) : 0;
    if (!bytes || dataset_feed_buffer(blueprint->data[SPLIT_TRAIN], stream)) return NULL;
    const char *name = blueprint->job->data.streams.items[stream].name;
    void *values = allocate(bytes, 1);
    Error *error = NULL;
    for (int64_t k = 0; k < SAMPLED && !error; k++) {
        int64_t sample = (blueprint->samples[SPLIT_TRAIN] - 1) * k / (SAMPLED - 1);
        error = dataset_read_to_hash(blueprint->data[SPLIT_TRAIN], stream, sample, values);
        if (!error) *sum += mix(mix_text((uint64_t)k, name), values, bytes);
        error = only_failure(error); // the step that meets a bad sample will tell
    }
    free(values);
    return error;
}

Error *identity_find(const Blueprint *blueprint, Identity *identity) {
    *identity = (Identity){0};
    TRY(hash_model(blueprint, &identity->model));
    if (!blueprint->data[SPLIT_TRAIN]) return NULL;
    for (int i = 0; i < blueprint->job->data.streams.count; i++) TRY(hash_stream(blueprint, i, &identity->data));
    return NULL;
}

static void put_trained(json_t *fixed, const Blueprint *blueprint) {
    uint64_t trained = 0, anchors = 0;
    int count = 0, copies = 0;
    for (const Weight *w = blueprint->weights; w < blueprint->weights + blueprint->weight_count; w++) {
        if (!weight_is_trained(w)) continue;
        trained = mix_text(trained, w->name);
        count++;
        copies += !weight_is_grouped(w) ? 0 : w->copies;
    }
    put(fixed, "model.frozen", "%d trained weights (%016" PRIx64 ")", count, trained);
    put(fixed, "model.grouped", "%d copies", copies);
    for (int i = 0; i < blueprint->job->anchors.count; i++) {
        const AnchorSpec *anchor = &blueprint->job->anchors.items[i];
        anchors = mix_number(mix_number(mix_text(anchors, anchor->name), anchor->kind), anchor->every);
    }
    put(fixed, "anchors", "%d anchors (%016" PRIx64 ")", blueprint->job->anchors.count, anchors);
}

static void put_stopped(json_t *fixed, Strings patterns) {
    uint64_t hash = 0;
    for (int i = 0; i < patterns.count; i++) hash += mix_text(0, patterns.items[i]); // in any order
    put(fixed, "model.stop_gradient", "%d patterns (%016" PRIx64 ")", patterns.count, hash);
}

static void put_init(json_t *fixed, const Job *job) {
    uint64_t hash = 0;
    for (int i = 0; i < job->model.init.count; i++) {
        const InitSpec *spec = &job->model.init.items[i];
        for (int j = 0; j < spec->weights.count; j++) hash = mix_text(hash, spec->weights.items[j]);
        hash = mix(mix_number(hash, spec->kind), &spec->scale, sizeof spec->scale);
    }
    put(fixed, "model.init", "%d entries (%016" PRIx64 ")", job->model.init.count, hash);
}

// What a checkpoint had that was written before the key existed, or NULL where that cannot be told.
static const char *value_before(const char *key) {
    if (!fnmatch("data.streams.*.transpose", key, 0)) return "none";
    if (!fnmatch("data.streams.*.augment", key, 0)) return "none";
    if (!fnmatch("data.streams.*.steps", key, 0) || !fnmatch("data.streams.*.missing", key, 0)) return "none";
    if (!fnmatch("data.streams.*.whole", key, 0)) return "false";
    if (!fnmatch("data.streams.*.normalize", key, 0) || !fnmatch("data.streams.*.categories", key, 0)) return "false";
    if (!strcmp(key, "model.batchnorm")) return "as_exported";
    if (!strcmp(key, "model.init")) return "0 entries (0000000000000000)";
    if (!strcmp(key, "loss.shift")) return "0";
    if (!strcmp(key, "train.best")) return "eval_loss";
    if (NAME_IS(key, "data.buckets", "loss.weights", "loss.terms", "optimizer.groups", "optimizer.ema")) return "none";
    return !strcmp(key, "model.stop_gradient") ? "0 patterns (0000000000000000)" : NULL;
}

static void put_transposes(json_t *fixed, const Job *job) {
    for (int i = 0; i < job->data.streams.count; i++) {
        const StreamSpec *stream = &job->data.streams.items[i];
        AxisOrder order = axes_of_stream(stream);
        Text key = {0};
        text_add(&key, "data.streams.%s.transpose", stream->name);
        put(fixed, key.chars, "%s", axes_move(order) ? axes_text(order, stream->transpose.count).chars : "none");
        text_free(&key);
    }
}

static void put_augmentations(json_t *fixed, const Job *job) {
    for (int i = 0; i < job->data.streams.count; i++) {
        const StreamSpec *stream = &job->data.streams.items[i];
        const Numbers *crop = &stream->augment.crop;
        Text key = {0}, keys = {0};
        text_add(&key, "data.streams.%s.augment", stream->name);
        if (stream->augment.flip) text_add(&keys, " flip = true;");
        if (stream->augment.pad) text_add(&keys, " pad = %" PRId64 ";", stream->augment.pad);
        if (crop->count)
            text_add(&keys, " crop = [%s, %s];", number_text(crop->items[0]).chars, number_text(crop->items[1]).chars);
        if (keys.length)
            put(fixed, key.chars, "{%s }", keys.chars);
        else
            put(fixed, key.chars, "none");
        text_free(&key);
        text_free(&keys);
    }
}

static void put_measured(json_t *fixed, const char *key, uint64_t hash) {
    put(fixed, key, "false");
    if (hash) put(fixed, key, "true, with measurements of the hash %016" PRIx64, hash);
}

// The hash of the data sees only some samples, and could not name the key.
static void put_archive_keys(json_t *fixed, const Measured *measured, const StreamSpec *stream) {
    Arena arena = {0};
    const char *path = arena_format(&arena, "data.streams.%s", stream->name), *missing = "none";
    Text steps = {0};
    for (int i = 0; i < stream->steps.count; i++) text_add(&steps, "%s%.0f", i ? ", " : "[", stream->steps.items[i]);
    text_add(&steps, "%s", steps.length ? "]" : "none");
    if (stream->missing == MISSING_SKIP) missing = "\"skip\"";
    if (stream->missing == MISSING_NUMBER)
        missing = arena_format(&arena, "%s", number_text(stream->missing_number).chars);
    put(fixed, arena_format(&arena, "%s.steps", path), "%s", steps.chars);
    put(fixed, arena_format(&arena, "%s.whole", path), "%s", stream->whole ? "true" : "false");
    put(fixed, arena_format(&arena, "%s.missing", path), "%s", missing);
    put_measured(fixed, arena_format(&arena, "%s.normalize", path),
                 measured_hash(measured->normalization, stream->name));
    put_measured(fixed, arena_format(&arena, "%s.categories", path), measured_hash(measured->categories, stream->name));
    text_free(&steps);
    arena_free(&arena);
}

static void put_buckets(json_t *fixed, const Buckets *buckets) {
    Text sizes = {0};
    buckets_describe(buckets, &sizes);
    put(fixed, "data.buckets", "%s", sizes.length ? sizes.chars : "none");
    text_free(&sizes);
}

static int count_undecayed(const Blueprint *blueprint) {
    int count = 0;
    for (int i = 0; i < blueprint->weight_count; i++) count += !blueprint->weights[i].decays;
    return count;
}

static void put_term(json_t *fixed, json_t *changeable, const Blueprint *blueprint, const LossSpec *term) {
    Arena arena = {0};
    Text class_weights = {0};
    for (int i = 0; i < term->class_weights.count; i++) text_add(&class_weights, "%g ", term->class_weights.items[i]);
    put(fixed, loss_key(&arena, term, "kind"), "%s", loss_kind_name(term->kind));
    put(fixed, loss_key(&arena, term, "output"), "%s", scored_name(&blueprint->model, term));
    put(fixed, loss_key(&arena, term, "target"), "%s", term->target ? term->target : "none");
    put(fixed, loss_key(&arena, term, "weights"), "%s", term->weights ? term->weights : "none");
    put(fixed, loss_key(&arena, term, "shift"), "%" PRId64, term->shift);
    put(fixed, loss_key(&arena, term, "ignore_index"), "%" PRId64, term->ignore_index);
    put(changeable, loss_key(&arena, term, "axis"), "%" PRId64, term->axis);
    put(changeable, loss_key(&arena, term, "label_smoothing"), "%g", term->label_smoothing);
    put(changeable, loss_key(&arena, term, "delta"), "%g", term->delta);
    put(changeable, loss_key(&arena, term, "class_weights"), "%d numbers (%016" PRIx64 ")", term->class_weights.count,
        mix_text(0, text_chars(&class_weights)));
    if (term->name) put(changeable, loss_key(&arena, term, "weight"), "%g", term->weight);
    text_free(&class_weights);
    arena_free(&arena);
}

static void put_loss(json_t *fixed, json_t *changeable, const Blueprint *blueprint) {
    Text names = {0};
    for (int i = 0; i < blueprint->terms.count; i++) {
        const LossSpec *term = blueprint->terms.items[i].spec;
        if (term->name) text_add(&names, "%s\"%s\"", i ? ", " : "", term->name);
    }
    put(fixed, "loss.terms", "%s", names.length ? names.chars : "none");
    for (int i = 0; i < blueprint->terms.count; i++)
        put_term(fixed, changeable, blueprint, blueprint->terms.items[i].spec);
    text_free(&names);
}

// A weight's kind and its states are fixed. So a group that only gives other numbers may come and go.
static void put_groups(json_t *fixed, json_t *changeable, const Blueprint *blueprint) {
    const UpdateRule *base = &blueprint->job->optimizer.base;
    uint64_t kinds = 0, numbers = 0;
    int of_other_kind = 0, in_groups = 0;
    for (const Weight *w = blueprint->weights; w < blueprint->weights + blueprint->weight_count; w++) {
        const UpdateRule *rule = w->rule;
        if (!weight_is_trained(w) || rule == base) continue;
        double values[] = {rule->lr,    rule->weight_decay, rule->momentum, rule->beta1,
                           rule->beta2, rule->eps,          rule->alpha};
        numbers = mix_number(mix(mix_text(numbers, w->name), values, sizeof values), rule->nesterov);
        in_groups++;
        if (rule->kind == base->kind && optimizer_states_of(w) == optimizer_states_of(&(Weight){.rule = base}))
            continue;
        kinds = mix_number(mix_number(mix_text(kinds, w->name), rule->kind), optimizer_states_of(w));
        of_other_kind++;
    }
    put(fixed, "optimizer.groups", "none");
    if (of_other_kind)
        put(fixed, "optimizer.groups", "%d weights of other kinds (%016" PRIx64 ")", of_other_kind, kinds);
    put(changeable, "optimizer.groups", "%d weights in groups (%016" PRIx64 ")", in_groups, numbers);
}

json_t *job_identity(const Blueprint *blueprint, Identity identity) {
    const Job *job = blueprint->job;
    json_t *fixed = json_object(), *changeable = json_object();
    put_init(fixed, job); // before the model, whose hash changes with it
    put(fixed, "model.batchnorm", "%s", job_choice(job, "model.batchnorm"));
    put(fixed, "model.file", "a model with the hash %016" PRIx64, identity.model);
    put(fixed, "batch.global", "%" PRId64, job->batch.global);
    put(fixed, "batch.micro", "%" PRId64, job->batch.micro);
    put(fixed, "batch.lanes", "%" PRId64, job->batch.lanes);
    put_loss(fixed, changeable, blueprint);
    put_stopped(fixed, job->model.stop_gradient);
    put_transposes(fixed, job);
    put_augmentations(fixed, job);
    for (int i = 0; i < job->data.streams.count; i++)
        put_archive_keys(fixed, &blueprint->measured, &job->data.streams.items[i]);
    put_buckets(fixed, &blueprint->buckets[SPLIT_TRAIN]);
    put(fixed, "data.streams", "%" PRId64 " samples (%016" PRIx64 ")", blueprint->samples[SPLIT_TRAIN], identity.data);
    put(fixed, "data.shuffle", "%s", job->data.shuffle ? "true" : "false");
    put(fixed, "data.drop_last", "%s", job->data.drop_last ? "true" : "false");
    put(fixed, "train.seed", "%" PRId64, job->train.seed);
    put(fixed, "optimizer.kind", "%s%s", job_choice(job, "optimizer.kind"),
        job->optimizer.base.kind == OPTIMIZER_SGD && job->optimizer.base.momentum != 0 ? " with momentum" : "");
    put_trained(fixed, blueprint);
    put_groups(fixed, changeable, blueprint);
    put(fixed, "optimizer.ema", "%s", job->optimizer.ema > 0 ? "an average" : "none");
    put(fixed, "train.best", "%s", job_best_field(job));
    put(changeable, "train.steps", "%" PRId64, blueprint->steps);
    put(changeable, "train.precision", "%s", job_choice(job, "train.precision"));
    put(changeable, "optimizer.lr", "%g", job->optimizer.base.lr);
    put(changeable, "optimizer.weight_decay", "%g", job->optimizer.base.weight_decay);
    put(changeable, "optimizer.clip_norm", "%g", job->optimizer.clip_norm);
    put(changeable, "optimizer.momentum", "%g", job->optimizer.base.momentum);
    put(changeable, "optimizer.beta1", "%g", job->optimizer.base.beta1);
    put(changeable, "optimizer.beta2", "%g", job->optimizer.base.beta2);
    put(changeable, "optimizer.alpha", "%g", job->optimizer.base.alpha);
    put(changeable, "optimizer.eps", "%g", job->optimizer.base.eps);
    put(changeable, "optimizer.schedule.warmup", "%" PRId64, job->optimizer.schedule.warmup);
    put(changeable, "optimizer.schedule.min_lr", "%g", job->optimizer.schedule.min_lr);
    put(changeable, "optimizer.nesterov", "%s", job->optimizer.base.nesterov ? "true" : "false");
    put(changeable, "optimizer.no_decay", "%d weights without decay", count_undecayed(blueprint));
    put(changeable, "optimizer.schedule.kind", "%s", job_choice(job, "optimizer.schedule.kind"));
    put(changeable, "optimizer.schedule.steps", "%" PRId64, job->optimizer.schedule.steps);
    put(changeable, "optimizer.schedule.decay", "%" PRId64, job->optimizer.schedule.decay);
    put(changeable, "optimizer.schedule.patience", "%" PRId64, job->optimizer.schedule.patience);
    put(changeable, "optimizer.schedule.factor", "%g", job->optimizer.schedule.factor);
    put(changeable, "optimizer.ema", "%g", job->optimizer.ema);
    if (job->optimizer.schedule.kind == RATE_PLATEAU)
        put(changeable, "train.eval_every", "%" PRId64, job->train.eval_every);
    return json_pack("{s:o, s:o, s:O*}", "fixed", fixed, "free", changeable, "constants", identity.constants);
}

#define WAYS_OUT "to resume, change it back, or start afresh with --overwrite or another output.dir"

// False also where the checkpoint lacks the key, as one from an older tutti may.
static bool differs(const json_t *now, const json_t *then) {
    return json_is_string(then) && strcmp(json_string_value(now), json_string_value(then)) != 0;
}

const char *identity_changed_key(const Job *job, const json_t *now, const json_t *then) {
    bool length_matters = schedule_depends_on_length(job);
    const char *key;
    json_t *value;
    json_object_foreach(json_object_get(now, "free"), key, value) {
        if (!strcmp(key, "train.steps") && !length_matters) continue;
        if (differs(value, json_object_get(json_object_get(then, "free"), key))) return key;
    }
    return NULL;
}

Error *identity_compare(const Blueprint *blueprint, const json_t *now, const json_t *then, const char *checkpoint,
                        Warnings *warnings) {
    const char *key;
    json_t *value;
    json_object_foreach(json_object_get(now, "constants"), key, value) {
        if (!differs(value, json_object_get(json_object_get(then, "constants"), key))) continue;
        return job_error(blueprint->job, "model.file", "the %s has changed since %s was written%s; " WAYS_OUT, key,
                         checkpoint, blueprint->job->model.weights ? ", here or in model.weights" : "");
    }
    json_object_foreach(json_object_get(now, "fixed"), key, value) {
        const char *was = json_string_value(json_object_get(json_object_get(then, "fixed"), key));
        if (!was) was = value_before(key);
        if (!was || !strcmp(json_string_value(value), was)) continue;
        return job_error(blueprint->job, key, "this job has %s, but %s has %s; " WAYS_OUT, json_string_value(value),
                         checkpoint, was);
    }
    json_object_foreach(json_object_get(now, "free"), key, value) {
        const json_t *was = json_object_get(json_object_get(then, "free"), key);
        if (!differs(value, was)) continue;
        warnings_add(warnings, WARNING_CHANGED_ON_RESUME, "%s was %s, and from here on is %s", key,
                     json_string_value(was), json_string_value(value));
    }
    return NULL;
}
