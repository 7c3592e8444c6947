// orchestrator/report/html.h: plain text inside HTML and SVG. Everything that comes from a user passes through here.
#pragma once

#include "base/text.h"

void html_add_text(Text *html, const char *text);
// <tag>text</tag>
void html_add_element(Text *html, const char *tag, const char *text);
