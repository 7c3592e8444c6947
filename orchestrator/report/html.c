#include "orchestrator/report/html.h"

#include <string.h>

void html_add_text(Text *html, const char *text) {
    while (*text) {
        int plain = (int)strcspn(text, "&<>\"'");
        text_add(html, "%.*s", plain, text);
        text += plain;
        if (*text) text_add(html, "&#%d;", *text++);
    }
}

void html_add_element(Text *html, const char *tag, const char *text) {
    text_add(html, "<%s>", tag);
    html_add_text(html, text);
    text_add(html, "</%s>", tag);
}
