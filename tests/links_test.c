// Every relative link of the manual leads to a file, and every #anchor to a heading.
#include <ctype.h>
#include <glob.h>
#include <string.h>

#include "base/file.h"
#include "tests/support/support.h"

TestSuite(links, .timeout = 60);

// The page's lines, with those of fenced code left empty.
static char *prose_of(const char *path) {
    Text prose = {0};
    bool is_code = false;
    for (char *rest = test_read(path, NULL); rest;) {
        const char *line = strsep(&rest, "\n");
        is_code ^= !strncmp(line, "```", 3);
        text_add(&prose, "%s\n", is_code ? "" : line);
    }
    return arena_take_text(test_arena(), &prose);
}

// As GitHub makes it: in lower case, with hyphens for spaces, and without other punctuation.
static const char *anchor_of(const char *heading) {
    char *anchor = arena_allocate(test_arena(), strlen(heading) + 1), *end = anchor;
    for (const char *c = heading + strspn(heading, "# "); *c; c++)
        if (isalnum((unsigned char)*c) || strchr(" -_", *c)) *end++ = (char)(*c == ' ' ? '-' : tolower(*c));
    *end = '\0';
    return anchor;
}

static bool leads_somewhere(const char *page, const char *link) {
    if (strstr(link, "://")) return true;
    char *anchor = arena_format(test_arena(), "%s", link);
    const char *file = strsep(&anchor, "#");
    const char *path = *file ? path_join(test_arena(), path_folder(test_arena(), page), file) : page;
    if (!file_exists(path)) return false;
    for (char *rest = anchor ? prose_of(path) : NULL; rest;) {
        const char *line = strsep(&rest, "\n");
        if (line[0] == '#' && !strcmp(anchor_of(line), anchor)) return true;
    }
    return !anchor;
}

// Returns the broken ones, each followed by a space.
static const char *broken_links(const char *page, int *links) {
    const char *broken = "";
    for (char *rest = prose_of(page); rest && (rest = strstr(rest, "](")); ++*links) {
        rest += 2;
        const char *link = strsep(&rest, ")");
        if (!leads_somewhere(page, link)) broken = arena_format(test_arena(), "%s%s ", broken, link);
    }
    return broken;
}

Test(links, of_the_manual_lead_somewhere) {
    glob_t pages;
    int links = 0;
    cr_assert_eq(glob(TUTTI_SOURCE_DIR "/{README,docs/*,{configs,examples}/{*,*/*}}.md", GLOB_BRACE, NULL, &pages), 0);
    for (size_t i = 0; i < pages.gl_pathc; i++) {
        const char *broken = broken_links(pages.gl_pathv[i], &links);
        cr_expect_str_empty(broken, "%s: these lead nowhere: %s", pages.gl_pathv[i], broken);
    }
    cr_expect_gt(links, 50, "the search missed the pages");
    globfree(&pages);
}

Test(links, broken_ones_are_found) {
    test_text_file("b.md", "# B\n\n## `tutti plan`, and more\n\n```\n# comment\n```\n");
    const char *page = test_text_file("a.md", "# Top\n[1](b.md) [2](c.md) [3](#top) [4](#b) [5](b.md#comment)\n"
                                              "[6](b.md#tutti-plan-and-more) [7](https://example.org/c.md)\n"
                                              "```\ncalls[0](x)\n```\n");
    int links = 0;
    cr_expect_str_eq(broken_links(page, &links), "c.md #b b.md#comment ");
    cr_expect_eq(links, 7);
}
