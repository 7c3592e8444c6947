// orchestrator/data/hdf5_parts.h: the parts of the reader of HDF5, and of NetCDF-4, which is HDF5 with conventions.
#pragma once

#include <hdf5.h>

#include "orchestrator/data/formats.h"

// hdf5_library.c. Every call to the library, and to anything below, lies between these two.
void hdf5_enter(void);
void hdf5_leave(void);
// Call it straight after the failure: the next call to the library forgets the reason.
Error *hdf5_error(const char *path);
// For reading, with no lock.
Error *hdf5_open_file(const char *path, hid_t *file);
// Follows external links with no lock either. The caller closes these properties.
hid_t hdf5_data_access(void);
// The path of the file that holds the object, which may be the end of an external link.
const char *hdf5_holder(Arena *arena, hid_t object);

// hdf5_names.c. Finds the name of the data set that the stream means.
Error *hdf5_choose_data_set(const Source *source, hid_t file, const SourceContext *context, const char **name);

// hdf5_storage.c. The library reads whatever is absent as a fill value. This refuses a data set whose values lie in
// files that are missing, warns of parts that were never written, and stamps each file that holds a part.
Error *hdf5_check_storage(Source *source, hid_t data, const char *name, const SourceContext *context);

// hdf5_attributes.c. Sets source->conventions, and the sign of source->array.dtype.
Error *hdf5_read_conventions(Source *source, hid_t data, const char *name, const SourceContext *context);
// Whether the data set only stands for a NetCDF dimension, and so has no values.
bool hdf5_is_bare_dimension(hid_t data);
