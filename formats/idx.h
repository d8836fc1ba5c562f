/* IDX, the format of MNIST and its relatives: a file of images, and beside it
 * a file of labels whose name has "labels" in place of "images". */
#ifndef RF_FORMATS_IDX_H
#define RF_FORMATS_IDX_H

#include "core/file.h"
#include "formats/dataset.h"

/* Whether a file's name is that of an IDX file of images. */
bool rf_idx_names_images(const char *name);

/* The companion of the file at `path` whose name begins with `start`, in any
 * letter case; an empty path if there is none. */
rf_status rf_idx_find_beside(rf_path *out, const char *path, const char *start,
                             rf_error *err);

/* The classes are the labels that occur, in numeric order. */
rf_status rf_idx_read(rf_dataset **out, const char *images_path, rf_error *err);

#endif
