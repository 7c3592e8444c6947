// orchestrator/output/run_lock.h: keeps a second job out of a run folder. The lock's file says who holds it.
#pragma once

#include "base/error.h"

// Closing the descriptor releases the lock. It is -1 if the file could not be opened.
Error *run_lock_take(const char *folder, int *descriptor);

// LOCK_UNKNOWN: the lock looks free, but that proves nothing. The file system has no locks, or the last holder was on
// another host, whose locks some file systems do not show.
typedef enum LockState { LOCK_FREE, LOCK_HELD, LOCK_UNKNOWN } LockState;

// Changes no file, and keeps no job out.
LockState run_lock_look(const char *folder);
