/* IDX, the format of MNIST and its relatives: a file of images, and beside it
 * a file of labels whose name has "labels" in place of "images". */
#ifndef RF_FORMATS_IDX_H
#define RF_FORMATS_IDX_H

#include "formats/dataset.h"

/* Whether a file's name is that of an IDX file of images. */
bool rf_idx_names_images(const char *name);

/* The classes are the labels that occur, in numeric order. */
rf_status rf_idx_read(rf_dataset **out, const char *images_path, rf_error *err);

#endif
