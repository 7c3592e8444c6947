// Every key of the job file. A group's "kind" comes before the keys that depend on it.
#include <float.h>

#include "orchestrator/job/keys.h"

// clang-format off
#define JOB(field) offsetof(Job, field)
#define STREAM(field) offsetof(StreamSpec, field)
#define CHOICES(names) {names, COUNT_OF(names)}
#define BIT(kind) (1U << (kind))

#define POSITIVE {1, INT32_MAX}
#define NOT_NEGATIVE {0, FLT_MAX}
#define ANY_FLOAT {-FLT_MAX, FLT_MAX}
#define ANY_INTEGER {-0x1p63, 0x1p63}
#define BELOW_ONE {0, 1, .excludes_most = true}
#define LENGTH_FROM(least) {least, 1e15}

#define ADAM_FAMILY (BIT(OPTIMIZER_ADAM) | BIT(OPTIMIZER_ADAMW) | BIT(OPTIMIZER_LAMB))
#define DECAYING (BIT(RATE_LINEAR) | BIT(RATE_COSINE) | BIT(RATE_WSD) | BIT(RATE_EXPONENTIAL))

static const char *const token_types[] = {[DTYPE_U8] = "uint8", [DTYPE_U16] = "uint16", [DTYPE_U32] = "uint32"};
static const char *const losses[] = {
    [LOSS_CROSS_ENTROPY] = "cross_entropy", [LOSS_BINARY_CROSS_ENTROPY] = "binary_cross_entropy",
    [LOSS_MSE] = "mse", [LOSS_L1] = "l1", [LOSS_OUTPUT] = "output", [LOSS_HUBER] = "huber",
    [LOSS_RELATIVE_L2] = "relative_l2"};
static const char *const optimizers[] = {
    [OPTIMIZER_SGD] = "sgd", [OPTIMIZER_ADAM] = "adam", [OPTIMIZER_ADAMW] = "adamw",
    [OPTIMIZER_LAMB] = "lamb", [OPTIMIZER_RMSPROP] = "rmsprop", [OPTIMIZER_ADAGRAD] = "adagrad",
    [OPTIMIZER_MUON] = "muon"};
static const char *const rates[] = {
    [RATE_CONSTANT] = "constant", [RATE_LINEAR] = "linear", [RATE_COSINE] = "cosine", [RATE_WSD] = "wsd",
    [RATE_EXPONENTIAL] = "exponential", [RATE_PLATEAU] = "plateau"};
static const char *const precisions[] = {[PRECISION_FP32] = "fp32", [PRECISION_BF16] = "bf16"};
static const char *const schedules[] = {
    [SCHEDULE_1F1B] = "1f1b", [SCHEDULE_GPIPE] = "gpipe",
    [SCHEDULE_ZERO_BUBBLE] = "zero_bubble", [SCHEDULE_SEQUENTIAL] = "sequential"};
static const char *const anchor_kinds[] = {
    [ANCHOR_ALL] = "all", [ANCHOR_FINAL] = "final", [ANCHOR_EVERY] = "every", [ANCHOR_SUM] = "sum"};

static const Key grouped_keys[] = {
    {"name", KEY_STRING, offsetof(GroupedSpec, name), "A pattern of weights.", NEED_ALWAYS},
    {"size", KEY_INTEGER, offsetof(GroupedSpec, size), "Replicas that share one copy.", NEED_ALWAYS, .range = POSITIVE},
    {"stride", KEY_INTEGER, offsetof(GroupedSpec, stride), "The distance between the replicas of a group.",
     .fallback = 1, .range = POSITIVE},
    {0}};

static const char *const batchnorm_modes[] = {[BATCHNORM_AS_EXPORTED] = "as_exported", [BATCHNORM_FROZEN] = "frozen"};
static const char *const init_kinds[] = {[INIT_NORMAL] = "normal", [INIT_UNIFORM] = "uniform", [INIT_CONSTANT] = "constant"};

static const Key init_keys[] = {
    {"weights", KEY_STRINGS, offsetof(InitSpec, weights), "Patterns of weights.", NEED_ALWAYS},
    {"kind", KEY_CHOICE, offsetof(InitSpec, kind), "Their distribution, around 0.", NEED_ALWAYS, .choices = CHOICES(init_kinds)},
    {"scale", KEY_NUMBER, offsetof(InitSpec, scale), "The deviation, the bound or the value.", NEED_ALWAYS, .range = ANY_FLOAT},
    {0}};

static const Key model_keys[] = {
    {"file", KEY_PATH, JOB(model.file), "The ONNX model.", NEED_ALWAYS},
    {"weights", KEY_FILES, JOB(model.weights),
     "Tensors that replace the weights of their names: a safetensors file, a pattern of several, or their `*.index.json`."},
    {"init", KEY_LIST, JOB(model.init), "Weights that are drawn from train.seed. The first match counts.",
     .members = init_keys, .entry_size = sizeof(InitSpec)},
    {"outputs", KEY_STRINGS, JOB(model.outputs), "The outputs that predict writes and the saved model keeps.", .derived = "all"},
    {"batchnorm", KEY_CHOICE, JOB(model.batchnorm),
     "Whether BatchNormalization is frozen, and so trains with its running statistics and leaves them alone.", .choices = CHOICES(batchnorm_modes)},
    {"frozen", KEY_STRINGS, JOB(model.frozen), "Patterns of weights that are not trained."},
    {"trainable", KEY_STRINGS, JOB(model.trainable), "Patterns of weights that are trained.",
     .derived = "all that the loss depends on"},
    {"stop_gradient", KEY_STRINGS, JOB(model.stop_gradient),
     "Patterns of tensors through which no gradient flows back, as after PyTorch's detach()."},
    {"ignore_detach", KEY_BOOL, JOB(model.ignore_detach), "Lets gradients pass each detach and padding_idx that the export recorded."},
    {"rules", KEY_INTEGER, JOB(model.rules), "The version of the rules for what is trained. 1 is for runs that began under it.",
     .fallback = 2, .range = {1, 2}},
    {"grouped", KEY_LIST, JOB(model.grouped), "Weights of which each group of replicas trains its own copy.",
     .members = grouped_keys, .entry_size = sizeof(GroupedSpec)},
    {0}};

static const char *const image_parts[] = {[IMAGE_PIXELS] = "pixels", [IMAGE_CLASS] = "class"};

static const Key augment_keys[] = {
    {"flip", KEY_BOOL, STREAM(augment.flip), "In training, mirrors half of the images left to right."},
    {"pad", KEY_INTEGER, STREAM(augment.pad), "In training, adds this many zeros all round, and crops at random.", .range = {0, 1 << 14}},
    {"crop", KEY_NUMBERS, STREAM(augment.crop), "In training, takes a random part, whose share of the area lies between these two.", .range = {0, 1}},
    {0}};

static const Key stream_keys[] = {
    {"name", KEY_STRING, STREAM(name), "An input of the model, or a target or the weights of the loss.", NEED_ALWAYS},
    {"train", KEY_FILES, STREAM(files[SPLIT_TRAIN]), "A file, or a pattern whose matches are read in sorted order."},
    {"eval", KEY_FILES, STREAM(files[SPLIT_EVAL]), "The same, for evaluation and prediction."},
    {"key", KEY_ARRAYS, 0, "The array of an .npz, HDF5 or Zarr file. A list of them is stacked along a new first axis.",
     .derived = "the stream's name, or the only array"},
    {"columns", KEY_STRINGS, STREAM(columns), "The columns of a .csv or .tsv file, by their names in the header."},
    {"transpose", KEY_NUMBERS, STREAM(transpose), "Reorders a sample's axes: [2, 0, 1] moves channels to the front.",
     .range = {0, MAX_RANK - 1}},
    {"scale", KEY_NUMBERS, STREAM(scale), "Multiplies each value; a list goes along the sample's first axis.",
     .derived = "1", .range = ANY_FLOAT},
    {"shift", KEY_NUMBERS, STREAM(shift), "Is added after scaling; a list goes along the sample's first axis.",
     .derived = "0", .range = ANY_FLOAT},
    {"offset", KEY_INTEGER, STREAM(offset), "Reads that many rows, or tokens, further on: next-step targets.",
     .range = LENGTH_FROM(0)},
    {"window", KEY_INTEGER, STREAM(window), "Reads the file as raw tokens, this many to a sample.", .range = POSITIVE},
    {"dtype", KEY_CHOICE, STREAM(token_dtype), "The type of raw tokens.",
     .fallback = DTYPE_U8, .derived = "uint8, which is plain text", .choices = CHOICES(token_types)},
    {"fill", KEY_FILL, 0, "Stands in for a file: a number; \"positions\" for 0, 1, 2, ...; or \"mask\" for 1 on real rows and 0 on padding.", .range = ANY_FLOAT},
    {"like", KEY_STRING, STREAM(like), "The stream with lengths whose rows this one fills."},
    {"lengths", KEY_STRING, STREAM(lengths), "For samples of different sizes, stored end to end: the file's array of their numbers of rows."},
    {"pad", KEY_NUMBER, STREAM(pad), "Fills the rows past a sample's length.", .range = ANY_FLOAT},
    {"steps", KEY_NUMBERS, STREAM(steps), "Rows that a sample stacks along a new first axis: with [0, 1], sample i has the rows i and i + 1.", .range = LENGTH_FROM(0)},
    {"whole", KEY_BOOL, STREAM(whole), "The whole array is every sample, as for a land mask."},
    {"normalize", KEY_BOOL, STREAM(normalize), "Sets scale and shift to give the training data mean 0 and deviation 1."},
    {"missing", KEY_MISSING, 0, "Stands in for missing values: a number or, in a target, \"skip\" to leave them out.", .range = ANY_FLOAT},
    {"categories", KEY_BOOL, STREAM(categories), "Numbers a table's text cells, in the bytewise order of each column's values."},
    {"image", KEY_CHOICE, STREAM(image), "Reads a folder of images, with a subfolder for each class.", .derived = "no images",
     .choices = CHOICES(image_parts)},
    {"augment", KEY_GROUP, .members = augment_keys},
    {0}};

static const Key data_keys[] = {
    {"streams", KEY_LIST, JOB(data.streams), "One for each input of the model, and one for each that only the loss reads.", NEED_ALWAYS,
     .members = stream_keys, .entry_size = sizeof(StreamSpec)},
    {"shuffle", KEY_BOOL, JOB(data.shuffle), "Gives each epoch a new order, drawn from train.seed.", .fallback = true},
    {"drop_last", KEY_BOOL, JOB(data.drop_last), "With false, an epoch ends with a short step over what is left.",
     .fallback = true},
    {"eval_fraction", KEY_NUMBER, JOB(data.eval_fraction),
     "Holds out this share of the training samples, where there are no eval files: the last ones, or evenly spaced images.", .range = BELOW_ONE},
    {"buckets", KEY_NUMBERS, JOB(data.buckets), "The sizes that samples with lengths are padded to.", .derived = "chosen from the data", .range = POSITIVE},
    {0}};

// The keys of a LossSpec that lies at that offset.
#define LOSS_KEYS(at) \
    {"kind", KEY_CHOICE, (at) + offsetof(LossSpec, kind), "Both cross entropies take logits; with \"output\" the model computes it.", \
     NEED_TO_SCORE, .choices = CHOICES(losses)}, \
    {"output", KEY_STRING, (at) + offsetof(LossSpec, output), "The tensor that is scored: an output, or any other of the model.", \
     .derived = "the first output"}, \
    {"target", KEY_STRING, (at) + offsetof(LossSpec, target), "The stream that it is compared with.", NEED_TO_SCORE, \
     .kinds = ~BIT(LOSS_OUTPUT)}, \
    {"axis", KEY_INTEGER, (at) + offsetof(LossSpec, axis), "The output's axis of classes.", \
     .fallback = -1, .range = {-INT32_MAX, INT32_MAX}, .kinds = BIT(LOSS_CROSS_ENTROPY)}, \
    {"ignore_index", KEY_INTEGER, (at) + offsetof(LossSpec, ignore_index), "Targets of this value are not counted.", \
     .fallback = -100, .range = ANY_INTEGER, .kinds = BIT(LOSS_CROSS_ENTROPY)}, \
    {"shift", KEY_INTEGER, (at) + offsetof(LossSpec, shift), \
     "Scores position t of the output against position t + shift of the target: 1 for a language model's labels.", \
     .range = {0, INT32_MAX}, .kinds = BIT(LOSS_CROSS_ENTROPY)}, \
    {"label_smoothing", KEY_NUMBER, (at) + offsetof(LossSpec, label_smoothing), "The share of a target that is spread over all classes.", \
     .range = {0, 1}, .kinds = BIT(LOSS_CROSS_ENTROPY)}, \
    {"class_weights", KEY_NUMBERS, (at) + offsetof(LossSpec, class_weights), "A weight for each class, as in PyTorch.", \
     .range = NOT_NEGATIVE, .kinds = BIT(LOSS_CROSS_ENTROPY)}, \
    {"delta", KEY_NUMBER, (at) + offsetof(LossSpec, delta), "The error at which the loss turns from a square into a line.", \
     .fallback = 1, .range = {FLT_MIN, FLT_MAX}, .kinds = BIT(LOSS_HUBER)}, \
    {"weights", KEY_STRING, (at) + offsetof(LossSpec, weights), "A stream that weighs the elements' losses, such as a mask."}

static const Key term_keys[] = {
    {"name", KEY_STRING, offsetof(LossSpec, name), "Its name in the metrics.", NEED_ALWAYS},
    {"weight", KEY_NUMBER, offsetof(LossSpec, weight), "Its factor in the sum. With 0 it is only reported.",
     .fallback = 1, .range = ANY_FLOAT},
    LOSS_KEYS(0),
    {0}};

static const Key loss_keys[] = {
    LOSS_KEYS(JOB(loss.plain)),
    {"terms", KEY_LIST, JOB(loss.terms), "In place of the keys above: several losses, each of which takes those keys.",
     .members = term_keys, .entry_size = sizeof(LossSpec), .is_shared_with_parent = true},
    {0}};

static const Key rate_keys[] = {
    {"kind", KEY_CHOICE, JOB(optimizer.schedule.kind), "The rate's course after the warm-up.",
     .choices = CHOICES(rates)},
    {"warmup", KEY_INTEGER, JOB(optimizer.schedule.warmup), "Steps over which the rate climbs to optimizer.lr.",
     .range = LENGTH_FROM(0)},
    {"min_lr", KEY_NUMBER, JOB(optimizer.schedule.min_lr), "The rate that the decay ends at.",
     .range = NOT_NEGATIVE, .kinds = DECAYING | BIT(RATE_PLATEAU)},
    {"steps", KEY_INTEGER, JOB(optimizer.schedule.steps), "The schedule's length, warm-up included.",
     .derived = "the run's", .range = LENGTH_FROM(1), .kinds = DECAYING},
    {"decay", KEY_INTEGER, JOB(optimizer.schedule.decay), "The last steps, over which the rate falls in a line.", NEED_ALWAYS,
     .range = LENGTH_FROM(1), .kinds = BIT(RATE_WSD)},
    {"patience", KEY_INTEGER, JOB(optimizer.schedule.patience), "Evaluations in a row with no new best that lower the rate.",
     .fallback = 10, .range = POSITIVE, .kinds = BIT(RATE_PLATEAU)},
    {"factor", KEY_NUMBER, JOB(optimizer.schedule.factor), "What the rate is then multiplied by.",
     .fallback = 0.1, .range = BELOW_ONE, .kinds = BIT(RATE_PLATEAU)},
    {0}};

// The keys of an UpdateRule that lies at that offset.
#define RULE_KEYS(at, kind_need) \
    {"kind", KEY_CHOICE, (at) + offsetof(UpdateRule, kind), "The update rule, with PyTorch's formulas.", kind_need, \
     .choices = CHOICES(optimizers)}, \
    {"lr", KEY_NUMBER, (at) + offsetof(UpdateRule, lr), "The learning rate.", \
     .fallback = 1e-3, .range = NOT_NEGATIVE, .kinds = BIT(OPTIMIZER_SGD) | ADAM_FAMILY | BIT(OPTIMIZER_MUON)}, \
    {"lr", KEY_NUMBER, (at) + offsetof(UpdateRule, lr), "The learning rate.", \
     .fallback = 1e-2, .range = NOT_NEGATIVE, .kinds = BIT(OPTIMIZER_RMSPROP) | BIT(OPTIMIZER_ADAGRAD)}, \
    {"weight_decay", KEY_NUMBER, (at) + offsetof(UpdateRule, weight_decay), \
     "Times the weight, joins the gradient; in adamw, lamb and muon, the update. Unlike in PyTorch, adamw has none by default.", .range = NOT_NEGATIVE}, \
    {"momentum", KEY_NUMBER, (at) + offsetof(UpdateRule, momentum), "The share of the last update that is kept.", \
     .range = {0, 1}, .kinds = BIT(OPTIMIZER_SGD)}, \
    {"momentum", KEY_NUMBER, (at) + offsetof(UpdateRule, momentum), "The decay of the gradient's running mean.", \
     .fallback = 0.95, .range = {0, 1}, .kinds = BIT(OPTIMIZER_MUON)}, \
    {"nesterov", KEY_BOOL, (at) + offsetof(UpdateRule, nesterov), "Uses Nesterov's momentum.", .kinds = BIT(OPTIMIZER_SGD)}, \
    {"beta1", KEY_NUMBER, (at) + offsetof(UpdateRule, beta1), "The decay of the gradient's running mean.", \
     .fallback = 0.9, .range = BELOW_ONE, .kinds = ADAM_FAMILY}, \
    {"beta2", KEY_NUMBER, (at) + offsetof(UpdateRule, beta2), "The decay of the squared gradient's running mean.", \
     .fallback = 0.999, .range = BELOW_ONE, .kinds = ADAM_FAMILY}, \
    {"alpha", KEY_NUMBER, (at) + offsetof(UpdateRule, alpha), "The decay of the squared gradient's running mean.", \
     .fallback = 0.99, .range = BELOW_ONE, .kinds = BIT(OPTIMIZER_RMSPROP)}, \
    {"eps", KEY_NUMBER, (at) + offsetof(UpdateRule, eps), "Is added to the update's denominator.", \
     .fallback = 1e-8, .range = NOT_NEGATIVE, .kinds = ADAM_FAMILY | BIT(OPTIMIZER_RMSPROP)}, \
    {"eps", KEY_NUMBER, (at) + offsetof(UpdateRule, eps), "Is added to the update's denominator.", \
     .fallback = 1e-10, .range = NOT_NEGATIVE, .kinds = BIT(OPTIMIZER_ADAGRAD)}

static const Key group_keys[] = {
    {"weights", KEY_STRINGS, offsetof(UpdateRule, weights), "Patterns of weights. The first group that matches counts.", NEED_ALWAYS},
    RULE_KEYS(0, NEED_NEVER),
    {0}};

static const Key optimizer_keys[] = {
    RULE_KEYS(JOB(optimizer.base), NEED_TO_TRAIN),
    {"groups", KEY_LIST, JOB(optimizer.groups), "Weights with their own values of the keys above. What a group leaves out comes from there.",
     .members = group_keys, .entry_size = sizeof(UpdateRule), .is_shared_with_parent = true},
    {"no_decay", KEY_STRINGS, JOB(optimizer.no_decay), "Patterns of weights that do not decay."},
    {"clip_norm", KEY_NUMBER, JOB(optimizer.clip_norm), "Scales the gradients down to this joint norm; 0 never does.",
     .range = NOT_NEGATIVE},
    {"ema", KEY_NUMBER, JOB(optimizer.ema), "The decay of a running average of the weights, which is evaluated and saved; 0 keeps none.",
     .range = BELOW_ONE},
    {"schedule", KEY_GROUP, .members = rate_keys},
    {0}};

static const Key batch_keys[] = {
    {"global", KEY_INTEGER, JOB(batch.global), "Samples in an optimizer step, over all replicas; at most 2^20 micro-batches.", NEED_TO_TRAIN,
     .range = POSITIVE},
    {"micro", KEY_INTEGER, JOB(batch.micro), "Samples in one pass. Divides batch.global; a fixed-size model fixes it.",
     .derived = "up to 32, or more for a light model; at most global / 4", .range = POSITIVE},
    {"lanes", KEY_INTEGER, JOB(batch.lanes), "The most replicas that the job has work for. Fewer lanes need less memory.",
     .derived = "global / micro", .range = POSITIVE},
    {0}};

static const Key train_keys[] = {
    {"steps", KEY_INTEGER, JOB(train.steps), "The run's length in steps. Give this or train.epochs.",
     .range = LENGTH_FROM(1)},
    {"epochs", KEY_INTEGER, JOB(train.epochs), "The run's length in passes over the data.", .range = POSITIVE},
    {"seed", KEY_INTEGER, JOB(train.seed), "Decides the order of samples, and all random numbers.", .range = ANY_INTEGER},
    {"precision", KEY_CHOICE, JOB(train.precision), "Of products; sums, weights and the optimizer stay in fp32.",
     .choices = CHOICES(precisions)},
    {"eval_every", KEY_INTEGER, JOB(train.eval_every), "Steps between evaluations.",
     .derived = "each epoch's end and the last step", .range = LENGTH_FROM(1)},
    {"metrics", KEY_STRINGS, JOB(train.metrics), "More scores for each evaluation: any of top5, f1, auc, mae and rmse."},
    {"best", KEY_STRING, JOB(train.best), "The field of an evaluation that chooses best.safetensors.", .derived = "eval_loss"},
    {"patience", KEY_INTEGER, JOB(train.patience), "Ends the run after this many evaluations in a row with no new best.",
     .derived = "no early end", .range = POSITIVE},
    {0}};

static const Key placement_keys[] = {
    {"nodes", KEY_STRING, offsetof(PlacementRule, nodes), "A pattern of node names.", NEED_ALWAYS},
    {"stage", KEY_INTEGER, offsetof(PlacementRule, stage), "Their stage, from 0.", NEED_ALWAYS,
     .range = {0, INT32_MAX}},
    {0}};

static const Key parallel_keys[] = {
    {"stages", KEY_INTEGER, JOB(parallel.stages), "Ranks that share one replica's model.",
     .fallback = 1, .range = POSITIVE},
    {"shards", KEY_INTEGER, JOB(parallel.shards), "Ranks that share each large operator and weight of a stage.",
     .fallback = 1, .range = POSITIVE},
    {"replicas", KEY_INTEGER, JOB(parallel.replicas), "If given, must agree with the launch.",
     .derived = "ranks / (stages * shards)", .range = POSITIVE},
    {"schedule", KEY_CHOICE, JOB(parallel.schedule), "The order of the stages' passes.", .choices = CHOICES(schedules)},
    {"placement", KEY_LIST, JOB(parallel.placement), "Puts nodes on stages; the other nodes inherit.",
     .derived = "automatic", .members = placement_keys, .entry_size = sizeof(PlacementRule)},
    {"threads", KEY_INTEGER, JOB(parallel.threads), "Threads of each rank.",
     .derived = "the rank's share of its host's allowed cores", .range = {1, 1024}},
    {"device", KEY_CHOICE, JOB(parallel.device), "What computes. A host's ranks take its GPUs in turn.",
     .choices = CHOICES(device_kind_names)},
    {"shard_optimizer", KEY_BOOL, JOB(parallel.shard_optimizer),
     "Each replica keeps and updates only its slice of the optimizer's state.", .fallback = true},
    {"shard_weights", KEY_BOOL, JOB(parallel.shard_weights),
     "Each replica keeps only its slice of the weights and gradients, and fetches a weight while it needs it."},
    {"recompute", KEY_BOOL, JOB(parallel.recompute), "Recomputes activations in the backward pass to save memory."},
    {"timeout", KEY_NUMBER, JOB(parallel.timeout), "Seconds without a sign of life before a rank is named as stuck.",
     .fallback = 600, .range = {1e-3, 1e9}},
    {0}};

static const Key compiler_keys[] = {
    {"inplace", KEY_BOOL, JOB(compiler.inplace),
     "Saves memory by overwriting inputs and repeating cheap operations. For diagnosis.", .fallback = true},
    {"outline", KEY_BOOL, JOB(compiler.outline), "Lets repeated parts share one program. For diagnosis.",
     .fallback = true},
    {0}};

static const Key anchor_keys[] = {
    {"name", KEY_STRING, offsetof(AnchorSpec, name), "A tensor of the model, or grad:NAME for its gradient.",
     NEED_ALWAYS},
    {"kind", KEY_CHOICE, offsetof(AnchorSpec, kind), "Which steps are kept, or their sum.", NEED_ALWAYS,
     .choices = CHOICES(anchor_kinds)},
    {"every", KEY_INTEGER, offsetof(AnchorSpec, every), "Keeps the steps that are multiples of this.", NEED_ALWAYS,
     .range = LENGTH_FROM(1), .kinds = BIT(ANCHOR_EVERY)},
    {0}};

static const Key output_keys[] = {
    {"dir", KEY_PATH, JOB(output.dir), "The run folder.", NEED_ALWAYS},
    {"tensorboard", KEY_BOOL, JOB(output.tensorboard), "Writes event files for TensorBoard."},
    {"profile", KEY_BOOL, JOB(output.profile), "Writes a trace of all ranks, and a table of time by operator."},
    {"checkpoint_every", KEY_INTEGER, JOB(output.checkpoint_every), "Steps between checkpoints. The last step always has one.",
     .derived = "every 10 minutes", .range = LENGTH_FROM(1)},
    {"keep_checkpoints", KEY_INTEGER, JOB(output.keep_checkpoints), "How many of the newest checkpoints are kept.",
     .fallback = 2, .range = POSITIVE},
    {"ignore_warnings", KEY_STRINGS, JOB(output.ignore_warnings), "Kinds of warning that are logged, and not printed."},
    {0}};

static const Key top_keys[] = {
    {"model", KEY_GROUP, .members = model_keys},
    {"data", KEY_GROUP, .members = data_keys},
    {"loss", KEY_GROUP, .members = loss_keys},
    {"optimizer", KEY_GROUP, .members = optimizer_keys},
    {"batch", KEY_GROUP, .members = batch_keys},
    {"train", KEY_GROUP, .members = train_keys},
    {"parallel", KEY_GROUP, .members = parallel_keys},
    {"compiler", KEY_GROUP, .members = compiler_keys},
    {"anchors", KEY_LIST, JOB(anchors), "Tensors to record, each in anchors/NAME.npy.",
     .members = anchor_keys, .entry_size = sizeof(AnchorSpec)},
    {"output", KEY_GROUP, .members = output_keys},
    {0}};
// clang-format on

const Key job_root = {"", KEY_GROUP, .members = top_keys};
