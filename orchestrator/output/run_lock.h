// orchestrator/output/run_lock.h: keeps a second job out of a run folder. The lock's file says who holds it.
#pragma once

#include "base/error.h"

// Closing the descriptor releases the lock. It is -1 if the file could not be opened.
Error *run_lock_take(const char *folder, int *descriptor);
