// orchestrator/plan/image_streams.h: what streams of images take from the model and the run, and leave in the run.
#pragma once

#include "orchestrator/plan/blueprint.h"

// Fills in `images` for each such stream of `job`, which is the blueprint's.
Error *image_streams_settle(Blueprint *blueprint, Job *job);

// These two write into the run's folder, and nothing for a job without images.
// classes.json: for each stream of classes, their names by number.
Error *image_streams_keep_classes(const Blueprint *blueprint);
// predictions/files.txt: the image of each eval sample, one to a line.
Error *image_streams_list_files(const Blueprint *blueprint);
