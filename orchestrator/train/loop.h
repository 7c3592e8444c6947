// orchestrator/train/loop.h: the body of the training loop. `tutti train` calls it, through tutti_step, until the last
// step is done.
#pragma once

#include "orchestrator/train/recorder.h"

// Collective: one step, and the logging, evaluation and checkpoint that are due after it. A failure leaves a checkpoint
// of the last whole step. So does a request to stop on any rank, which gives STATUS_STOPPED unless the step was the
// last.
Error *loop_once(Trainer *trainer, Recorder *recorder, bool stop_requested);

// Collective: the step alone, which changes the weights and the anchors' files. After an error the weights are those of
// the step before. Every rank's `flags` ride along with the step's own messages, so ranks can agree on things for free.
Error *loop_take_step(Trainer *trainer, uint64_t flags, StepReport *report);
