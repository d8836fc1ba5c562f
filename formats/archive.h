/* Data that come as an archive: tar (plain, gzip, bzip2, xz or Zstandard) or
 * zip. They are unpacked for as long as it takes to read them. */
#ifndef RF_FORMATS_ARCHIVE_H
#define RF_FORMATS_ARCHIVE_H

#include "core/file.h"

#define RF_MAX_UNPACKED_FILES ((size_t)4 << 20) /* folders count too */
#define RF_MAX_UNPACKED_BYTES ((uint64_t)64 << 30)

/* Judges by content. A folder, a pipe, an .npz, a PyTorch file and one file
 * under gzip are no archives. */
rf_status rf_unpack_detect(bool *is_archive, const char *path, rf_error *err);

typedef struct rf_unpacked rf_unpacked;

/* Unpacks into an rf_temp_folder. It refuses links, devices, names that would
 * lead out of that folder, and an archive past the limit of expansion.h. */
rf_status rf_unpack_open(rf_unpacked **out, const char *path, rf_error *err);

/* Removes the folder. Accepts NULL. */
void rf_unpack_close(rf_unpacked *unpacked);

const char *rf_unpack_folder(const rf_unpacked *unpacked);

/* Puts the archive's path in place of the folder's throughout a message, as
 * the folder will be gone by the time that anyone reads it. */
void rf_unpack_reword(rf_error *err, const rf_unpacked *unpacked);

#endif
