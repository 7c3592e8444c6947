#include "orchestrator/job/syntax.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

// libconfig recurses over brackets, and takes quadratic time over the keys of a group.
enum { MOST_BYTES = 1 << 20, MOST_KEYS = 20000, MOST_DEPTH = 16, LONGEST_QUOTE = 160 };

// One pass over the text before libconfig sees it.
typedef struct Scan {
    char *next;
    char *last_token;
    int line, keys, depth;
    struct {
        char bracket;
        int line;
    } open[MOST_DEPTH];
} Scan;

static Error *skip_string(Scan *scan) {
    char *c = scan->next + 1;
    for (; *c && *c != '"' && *c != '\n'; c++)
        if (c[0] == '\\' && (c[1] == '"' || c[1] == '\\')) c++;
    if (*c != '"') return error_input("a string is not closed on this line; add the missing \"");
    scan->next = c + 1;
    return NULL;
}

static Error *skip_block_comment(Scan *scan) {
    const char *end = strstr(scan->next + 2, "*/");
    if (!end) return error_input("this /* comment is never closed; add */");
    for (; scan->next < end + 2; scan->next++) scan->line += *scan->next == '\n';
    return NULL;
}

// Skips a name or a number. libconfig would silently wrap an integer that is too large.
static Error *skip_word(Scan *scan) {
    char *word = scan->next, *end;
    while (isalnum((unsigned char)*scan->next) || (*scan->next && strchr("+-._", *scan->next))) scan->next++;
    int length = min_int((int)(scan->next - word), LONGEST_QUOTE);
    errno = 0;
    long long value = strtoll(word, &end, strncasecmp(word, "0x", 2) ? 10 : 16);
    bool is_plain = end == scan->next;
    if (errno && (is_plain || *end == 'L')) return error_input("the integer %.*s is too large", length, word);
    if (is_plain && (value < INT32_MIN || value > INT32_MAX))
        return error_input("%.*s needs more than 32 bits; if it is meant, write %.*sL", length, word, length, word);
    return NULL;
}

// Square brackets become round ones, within which libconfig lets [1, 0.5] mix integers and floats.
static Error *open_bracket(Scan *scan) {
    if (scan->depth == MOST_DEPTH) return error_input("brackets are nested more than %d deep", MOST_DEPTH);
    scan->open[scan->depth].bracket = *scan->next;
    scan->open[scan->depth++].line = scan->line;
    if (*scan->next == '[') *scan->next = '(';
    scan->next++;
    return NULL;
}

static char closer_of(char bracket) { return bracket == '{' ? '}' : bracket == '(' ? ')' : ']'; }

static Error *close_bracket(Scan *scan) {
    char bracket = *scan->next;
    if (!scan->depth) return error_input("this %c closes nothing", bracket);
    char opener = scan->open[--scan->depth].bracket;
    if (bracket != closer_of(opener))
        return error_input("found %c, but the %c of line %d needs its %c first", bracket, opener,
                           scan->open[scan->depth].line, closer_of(opener));
    if (bracket != '}' && *scan->last_token == ',') *scan->last_token = ' '; // libconfig 1.5 refuses a last comma
    if (bracket == ']') *scan->next = ')';
    scan->next++;
    return NULL;
}

static Error *scan_token(Scan *scan) {
    unsigned char c = (unsigned char)*scan->next;
    if (c == '"') return skip_string(scan);
    if (strchr("{([", c)) return open_bracket(scan);
    if (strchr("})]", c)) return close_bracket(scan);
    if (isalnum(c) || strchr("+-.", c)) return skip_word(scan);
    if (c == '@') return error_input("@include is not supported; keep the job in one file, and vary it with --set");
    if (c == '\'') return error_input("strings take double quotes, not single ones");
    if (iscntrl(c))
        return error_input(
            "the control character \\x%02X, as from a terminal's colours, stands outside a string; remove it", c);
    if (c > 127)
        return error_input("a character outside ASCII, such as a curly quote or a no-break space, stands outside a "
                           "string; retype it");
    if (strchr("=:", c) && ++scan->keys > MOST_KEYS) return error_input("a job holds at most %d keys", MOST_KEYS);
    scan->next++;
    return NULL;
}

static Error *scan_text(Scan *scan) {
    while (*scan->next) {
        char *start = scan->next;
        if (isspace((unsigned char)*start)) {
            scan->line += *scan->next++ == '\n';
        } else if (*start == '#' || !strncmp(start, "//", 2)) {
            scan->next = strchrnul(start, '\n');
        } else if (!strncmp(start, "/*", 2)) {
            TRY(skip_block_comment(scan));
        } else {
            TRY(scan_token(scan));
            scan->last_token = start;
        }
    }
    if (!scan->depth) return NULL;
    char opener = scan->open[scan->depth - 1].bracket;
    scan->line = scan->open[scan->depth - 1].line;
    return error_input("the %c on this line is never closed; add the missing %c", opener, closer_of(opener));
}

// On an error, `line` is the one at fault.
static Error *parse(Arena *arena, const char *text, config_t *config, int *line) {
    char *copy = arena_format(arena, "%s\n", text); // libconfig needs a newline after a last comment
    Scan scan = {.next = copy, .last_token = copy, .line = 1};
    Error *error = scan_text(&scan);
    *line = scan.line;
    TRY(error);
    locale_t own = uselocale((locale_t)0);
    bool parsed = config_read_string(config, copy);
    uselocale(own); // libconfig leaves the thread in the process's locale, which may write decimal commas
    if (parsed) return NULL;
    *line = config_error_line(config);
    if (strstr(config_error_text(config), "duplicate")) return error_input("a key is given twice; remove one");
    return error_input("%s; keys look like this: group = { number = 0.5; text = \"quoted\"; list = [1, 2]; };",
                       config_error_text(config));
}

static Error *read_text(Arena *arena, const InputFile *file, char **text) {
    if (file->size > MOST_BYTES)
        return error_input("%s has %" PRId64 " bytes, and a job file at most %d; is this the job?", file->path,
                           file->size, MOST_BYTES);
    *text = arena_allocate(arena, (size_t)file->size + 1);
    TRY(input_read(file, 0, file->size, *text));
    if (strlen(*text) < (size_t)file->size)
        return error_input("%s is binary or UTF-16, but a job file is text; save it as UTF-8", file->path);
    if (!strncmp(*text, "\xEF\xBB\xBF", 3)) *text += 3;
    for (char *c = *text; (c = strchr(c, '\r')); c++) *c = c[1] == '\n' ? ' ' : '\n';
    return NULL;
}

static const char *line_of(Arena *arena, const char *text, int line) {
    for (; line > 1 && *text; text++) line -= *text == '\n';
    text += strspn(text, " \t");
    int length = 0;
    while (length < LONGEST_QUOTE && text[length] && (text[length] == '\t' || !iscntrl((unsigned char)text[length])))
        length++;
    while (length && ((unsigned char)text[length] & 0xC0) == 0x80) length--; // keeps UTF-8 whole
    return arena_format(arena, "%.*s", length, text);
}

Error *syntax_parse_file(Arena *arena, const char *path, config_t *config) {
    InputFile file;
    TRY(input_open(&file, path));
    char *text = "";
    Error *error = read_text(arena, &file, &text);
    input_close(&file);
    if (error) return error;
    int line;
    Error *fault = parse(arena, text, config, &line);
    if (!fault) return NULL;
    error = error_input("%s:%d: %s\n    %s", path, line, fault->message, line_of(arena, text, line));
    return error_first(error, fault);
}

Error *syntax_parse_value(Arena *arena, const char *value, config_t *config) {
    int line;
    Error *error = parse(arena, arena_format(arena, "value = %s", value), config, &line);
    if (!error && config_setting_length(config_root_setting(config)) != 1)
        error = error_input("this is more than one value; use one --set for each key");
    return error_wrap(error, "cannot read %.*s", LONGEST_QUOTE, value);
}
