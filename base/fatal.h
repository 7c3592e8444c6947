// base/fatal.h: trouble that no function can return. Whoever owns the process decides what becomes of it.
#pragma once

typedef void FatalHandler(const char *message);

// NULL unless the program has set one. It is not expected to return.
extern FatalHandler *fatal_handler;
