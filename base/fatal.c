#include "base/fatal.h"

FatalHandler *fatal_handler;
