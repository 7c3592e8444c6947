// The command line: finds the command, reads its flags, and turns its outcome into one message and a status.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "comm/launch.h"
#include "orchestrator/cli/commands.h"
#include "orchestrator/cli/console.h"
#include "orchestrator/cli/run_model.h"
#include "orchestrator/job/job.h"

static Error *run_command(const Arguments *arguments) {
    if (!arguments->output) return error_input("tutti run needs --output DIR");
    return run_model(arguments->subject, arguments->inputs.items, arguments->inputs.count, arguments->output);
}

typedef struct Command {
    const char *name, *subject, *flags, *help;
    CommandFunction *run;
    bool on_every_rank, takes_several;
} Command;

static const Command commands[] = {
    {.name = "train",
     .subject = "JOB.cfg",
     .flags = "[--resume | --overwrite] [--set KEY=VALUE]...",
     .help = "Trains, and fills the job's output.dir.",
     .run = train_command,
     .on_every_rank = true},
    {.name = "eval",
     .subject = "JOB.cfg|RUN_DIR",
     .flags = "[--set KEY=VALUE]...",
     .help = "Scores the eval files, and writes eval.json.",
     .run = eval_command,
     .on_every_rank = true},
    {.name = "predict",
     .subject = "JOB.cfg|RUN_DIR",
     .flags = "[--set KEY=VALUE]...",
     .help = "Runs the eval files, and writes predictions/NAME.npy.",
     .run = predict_command,
     .on_every_rank = true},
    {.name = "export",
     .subject = "RUN_DIR",
     .flags = "--output DIR [--best] [--with-scaling] [--set KEY=VALUE]...",
     .help = "Writes model.onnx and weights.safetensors from the run's newest or best weights. Works on a live run.",
     .run = export_command},
    {.name = "verify",
     .subject = "RUN_DIR",
     .flags = "[--set KEY=VALUE]...",
     .help = "Takes the run's last steps again, and checks that every bit agrees.",
     .run = verify_command,
     .on_every_rank = true},
    {.name = "plan",
     .subject = "JOB.cfg",
     .flags =
         "[--ranks N] [--ranks-per-host N] [--host-memory GB] [--json] [--program] [--dot FILE] [--set KEY=VALUE]...",
     .help = "Checks the job, shows what N ranks would do, and finds their fastest layout that fits.",
     .run = plan_command},
    {.name = "inspect",
     .subject = "MODEL.onnx",
     .flags = "[--json | --cfg]",
     .help = "Shows what would be trained and what the export damaged, or a starter job.",
     .run = inspect_command},
    {.name = "run",
     .subject = "MODEL.onnx",
     .flags = "[--input NAME=FILE]... --output DIR",
     .help = "One forward pass on .npy or .pb tensors.",
     .run = run_command},
    {.name = "report",
     .subject = "RUN_DIR...",
     .flags = "[--output FILE]",
     .help = "Writes report.html, and prints its digest. Compares several runs. Works on live ones.",
     .run = report_command,
     .takes_several = true},
};

typedef enum FlagKind { FLAG_SWITCH, FLAG_VALUE, FLAG_LIST } FlagKind;

// A command takes the flags that its line above names.
static const struct Flag {
    const char *name;
    FlagKind kind;
    size_t offset;
} flags[] = {
    {"--best", FLAG_SWITCH, offsetof(Arguments, best)},
    {"--cfg", FLAG_SWITCH, offsetof(Arguments, cfg)},
    {"--dot", FLAG_VALUE, offsetof(Arguments, dot)},
    {"--host-memory", FLAG_VALUE, offsetof(Arguments, host_memory)},
    {"--input", FLAG_LIST, offsetof(Arguments, inputs)},
    {"--json", FLAG_SWITCH, offsetof(Arguments, json)},
    {"--output", FLAG_VALUE, offsetof(Arguments, output)},
    {"--overwrite", FLAG_SWITCH, offsetof(Arguments, overwrite)},
    {"--program", FLAG_SWITCH, offsetof(Arguments, program)},
    {"--ranks", FLAG_VALUE, offsetof(Arguments, ranks)},
    {"--ranks-per-host", FLAG_VALUE, offsetof(Arguments, ranks_per_host)},
    {"--resume", FLAG_SWITCH, offsetof(Arguments, resume)},
    {"--set", FLAG_LIST, offsetof(Arguments, overrides)},
    {"--with-scaling", FLAG_SWITCH, offsetof(Arguments, with_scaling)},
};

static void print_help(const Command *only) {
    if (!only) puts("tutti trains ONNX models, alone or under `mpirun -n N`, with the same bits on every layout.\n");
    for (const Command *command = commands; command < commands + COUNT_OF(commands); command++)
        if (!only || only == command)
            printf("  tutti %s %s %s\n      %s\n", command->name, command->subject, command->flags, command->help);
    Text keys = {0};
    if (only && strstr(only->flags, "--set")) job_describe_keys(false, &keys);
    printf(
        "\n%s",
        only ? text_chars(&keys)
             : "`tutti train --help` lists the job file's keys, and `tutti --version` names the release.\n"
               "Exit status: 0 done, 2 bad input, 1 failure while running, 75 stopped on request with a checkpoint.\n");
    text_free(&keys);
}

static const Command *find_command(const char *name) {
    for (int i = 0; i < COUNT_OF(commands); i++)
        if (!strcmp(name, commands[i].name)) return &commands[i];
    return NULL;
}

static bool takes_flag(const Command *command, const char *name) {
    for (const char *at = strstr(command->flags, name); at; at = strstr(at + 1, name))
        if (strchr(" ]", at[strlen(name)])) return true;
    return false;
}

// Takes the flag at **next, as "--flag VALUE" or "--flag=VALUE".
static Error *read_flag(const Command *command, char ***next, Arguments *arguments) {
    const char *typed = *(*next)++, *value = strchr(typed, '=');
    Nearest nearest = {.typed = arena_format(&arguments->arena, "%.*s", (int)strcspn(typed, "="), typed)};
    for (const struct Flag *flag = flags; flag < flags + COUNT_OF(flags); flag++) {
        void *field = (char *)arguments + flag->offset;
        if (!takes_flag(command, flag->name)) continue;
        nearest_offer(&nearest, flag->name);
        if (strcmp(nearest.typed, flag->name) != 0) continue;
        if (flag->kind == FLAG_SWITCH) {
            *(bool *)field = true;
            return value ? error_input("%s takes no value", flag->name) : NULL;
        }
        if (!value && !**next)
            return error_input("%s needs a value: tutti %s %s %s", flag->name, command->name, command->subject,
                               command->flags);
        value = value ? value + 1 : *(*next)++;
        if (flag->kind == FLAG_VALUE) *(const char **)field = value;
        if (flag->kind == FLAG_LIST) LIST_PUSH(&arguments->arena, *(Strings *)field, value);
        return NULL;
    }
    nearest_offer(&nearest, "--help");
    return error_input("tutti %s has no flag %s%s", command->name, nearest.typed, nearest_hint(&nearest).chars);
}

static Error *read_arguments(char **words, const Command *command, Arguments *arguments) {
    if (!command) {
        if (!*words) return error_input("no command is given; `tutti --help` lists them");
        Nearest nearest = {.typed = *words};
        for (int i = 0; i < COUNT_OF(commands); i++) nearest_offer(&nearest, commands[i].name);
        return error_input("there is no command \"%s\"%s; `tutti --help` lists them all", *words,
                           nearest.is_near ? nearest_hint(&nearest).chars : "");
    }
    for (char **next = words + 1; *next;) {
        if (**next == '-')
            TRY(read_flag(command, &next, arguments));
        else if (arguments->subjects.count && !command->takes_several)
            return error_input("\"%s\" is one word too many: tutti %s %s %s", *next, command->name, command->subject,
                               command->flags);
        else
            LIST_PUSH(&arguments->arena, arguments->subjects, *next++);
    }
    if (arguments->subjects.count) arguments->subject = arguments->subjects.items[0];
    if (arguments->resume && arguments->overwrite) return error_input("give --resume or --overwrite, not both");
    return arguments->subject ? NULL
                              : error_input("%s is missing: tutti %s %s %s", command->subject, command->name,
                                            command->subject, command->flags);
}

static bool asks(char **words, const char *long_form, const char *short_form) {
    for (; *words; words++)
        if (!strcmp(*words, long_form) || !strcmp(*words, short_form)) return true;
    return false;
}

static void end_all_ranks(const char *message) {
    print_error(message);
    comm_abort();
}

int main(int argc, char **argv) {
    char **words = argc > 0 ? argv + 1 : argv;
    const Command *command = *words ? find_command(*words) : NULL;
    bool wants_help = asks(words, "--help", "-h") || (*words && !strcmp(*words, "help"));
    bool wants_version = asks(words, "--version", "-V");
    // A step of Slurm can start MPI only once, so what one rank can do starts none, and the other ranks just leave.
    bool is_for_every_rank = command && command->on_every_rank && !wants_help && !wants_version;
    if (!is_for_every_rank && comm_launched_rank() > 0) return STATUS_OK;
    if (wants_help) {
        print_help(command);
        return STATUS_OK;
    }
    if (wants_version) {
        puts("tutti " TUTTI_VERSION);
        return fflush(stdout) ? STATUS_FAILURE : STATUS_OK;
    }
    tutti_on_fatal(end_all_ranks);
    outlive_closed_streams();
    setenv("HDF5_USE_FILE_LOCKING", "FALSE", 0); // the only way to open a virtual data set's sources with no lock
    signal(SIGXFSZ, SIG_IGN);                    // a file that may not grow is an error like a full disk
    if (command && command->run == train_command) catch_stop_signals();

    Arguments arguments = {0};
    Error *error = read_arguments(words, command, &arguments);
    Group *world = NULL;
    if (is_for_every_rank && (!error || comm_was_launched())) error = error_first(error, comm_join(&world));
    arguments.world = world;
    bool speaks = !world || !group_rank(world);
    if (world) error = group_agree(world, error);
    if (!error && command) error = command->run(&arguments);
    if (world) error = group_agree(world, error);
    int status = error ? (int)error->status : STATUS_OK;
    if (status == STATUS_STOPPED && speaks) puts(error->message);
    if (error && status != STATUS_STOPPED && speaks) print_error(error->message);
    fflush(NULL); // mpirun ends the other ranks soon after one has left with a status
    error_free(error);
    arena_free(&arguments.arena);
    if (world) comm_stop(world);
    return status;
}
