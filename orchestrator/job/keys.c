#include "orchestrator/job/keys.h"

#include <string.h>
#include <strings.h>

const Key *key_member(const Key *group, const char *name) {
    for (const Key *key = group->members; key->name; key++)
        if (!strcmp(key->name, name)) return key;
    return NULL;
}

int key_chosen_kind(const Key *group, const void *record) {
    const Key *kind = key_member(group, "kind");
    return kind ? *(const int *)((const char *)record + kind->offset) : 0;
}

bool key_has_default(const Key *key) {
    bool is_scalar =
        key->type == KEY_BOOL || key->type == KEY_INTEGER || key->type == KEY_NUMBER || key->type == KEY_CHOICE;
    return is_scalar && !key->need && !key->derived && key->fallback >= key->range.least;
}

void key_add_choices(const Key *key, unsigned among, Text *text) {
    int left = 0;
    for (int i = 0; i < key->choices.count; i++) left += key->choices.names[i] && (among >> i & 1);
    for (int i = 0; i < key->choices.count; i++) {
        if (!key->choices.names[i] || !(among >> i & 1)) continue;
        left--;
        text_add(text, "\"%s\"%s", key->choices.names[i], left > 1 ? ", " : left ? " or " : "");
    }
}

const char *key_path(Arena *arena, const char *path, const char *name) {
    return arena_format(arena, "%s%s%s", path, path[0] ? "." : "", name);
}

// The dotted name of a key that is called `name`, in `group` or the groups within it.
static const char *find_anywhere(Arena *arena, const Key *group, const char *path, const char *name) {
    const char *found = NULL;
    for (const Key *key = group->members; key->name && !found; key++) {
        if (!strcasecmp(key->name, name))
            found = key_path(arena, path, key->name);
        else if (key->type == KEY_GROUP)
            found = find_anywhere(arena, key, key_path(arena, path, key->name), name);
    }
    return found;
}

// What PyTorch, Keras, Lightning and Hugging Face call tutti's keys.
static const struct {
    const char *key, *names[6];
} foreign_names[] = {
    {"model.weights", {"pretrained", "state_dict"}},
    {"model.frozen", {"freeze"}},
    {"data", {"dataset", "datasets", "dataloader"}},
    {"data.eval_fraction", {"validation_split", "val_split", "test_size"}},
    {"loss", {"criterion", "loss_fn"}},
    {"loss.label_smoothing", {"label_smoothing_factor"}},
    {"optimizer", {"optim"}},
    {"optimizer.lr", {"learning_rate", "base_lr"}},
    {"optimizer.weight_decay", {"wd"}},
    {"optimizer.eps", {"epsilon", "adam_epsilon"}},
    {"optimizer.clip_norm", {"max_grad_norm", "grad_clip", "gradient_clip_val", "global_clipnorm"}},
    {"optimizer.schedule", {"scheduler", "lr_scheduler", "lr_schedule", "lr_scheduler_type"}},
    {"optimizer.schedule.warmup", {"warmup_steps", "num_warmup_steps", "warmup_iters"}},
    {"optimizer.schedule.min_lr", {"eta_min"}},
    {"batch.global", {"batch_size", "global_batch_size", "train_batch_size"}},
    {"batch.micro", {"micro_batch_size", "per_device_train_batch_size"}},
    {"train", {"training", "trainer"}},
    {"train.steps", {"steps", "max_steps", "num_steps", "max_iters", "iterations"}},
    {"train.epochs", {"num_epochs", "n_epochs", "max_epochs", "num_train_epochs"}},
    {"train.seed", {"random_seed", "random_state"}},
    {"train.eval_every", {"eval_steps", "eval_interval", "val_check_interval"}},
    {"parallel.threads", {"num_threads"}},
    {"parallel.shards", {"tensor_parallel", "tensor_parallel_size", "tp"}},
    {"parallel.shard_weights", {"fsdp", "zero"}},
    {"parallel.device", {"accelerator", "gpu", "gpus", "use_cuda"}},
    {"parallel.recompute", {"gradient_checkpointing"}},
    {"output.dir", {"output_dir", "out_dir", "save_dir", "log_dir"}},
    {"output.checkpoint_every", {"save_steps", "save_every", "save_interval"}},
    {"output.keep_checkpoints", {"save_total_limit", "max_to_keep"}},
};

static const char *find_foreign(const char *name) {
    for (int i = 0; i < COUNT_OF(foreign_names); i++)
        for (const char *const *foreign = foreign_names[i].names; *foreign; foreign++)
            if (!strcasecmp(*foreign, name)) return foreign_names[i].key;
    return NULL;
}

// NULL where any guess would be a wild one.
static const char *guess_key(Arena *arena, const char *path, const Nearest *nearest) {
    const char *sibling = nearest->is_near ? key_path(arena, path, nearest->best) : NULL;
    if (sibling && nearest->edits <= 1) return sibling;
    // Another framework's name, or the right name in the wrong group, is likelier than a slip of several letters.
    const char *meant = find_foreign(nearest->typed);
    bool is_in_many_groups = !strcasecmp(nearest->typed, "kind");
    if (!meant && !is_in_many_groups) meant = find_anywhere(arena, &job_root, "", nearest->typed);
    return meant ? meant : sibling;
}

Error *key_unknown(const Key *group, const char *path, const char *typed) {
    Arena arena = {0};
    Text known = {0};
    Nearest nearest = {typed};
    for (const Key *key = group->members; key->name; key++) {
        nearest_offer(&nearest, key->name);
        if (key_member(group, key->name) == key) text_add(&known, "%s%s", known.length ? ", " : "", key->name);
    }
    const char *meant = guess_key(&arena, path, &nearest);
    const char *guess = meant ? arena_format(&arena, "; did you mean %s?", meant) : ".";
    Error *error = error_input("unknown key%s The keys %s%s are %s", guess, path[0] ? "of " : "at the top", path,
                               text_chars(&known));
    text_free(&known);
    arena_free(&arena);
    return error;
}
