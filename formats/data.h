/* Finds the training and test sets at a path, in whatever format they are. */
#ifndef RF_FORMATS_DATA_H
#define RF_FORMATS_DATA_H

#include "core/file.h"
#include "core/pool.h"
#include "formats/dataset.h"

/* Each is an IDX file of images or a folder of class folders. With only one
 * set, both name it and `split` is false. */
typedef struct {
    rf_path train, test;
    bool split;
} rf_data_location;

rf_status rf_data_locate(rf_data_location *out, const char *path,
                         rf_error *err);

/* Reads one located set. Unless `extent` is zero its examples must have, or as
 * images are given, that shape; unless `classes` is NULL or empty they are
 * numbered by it. */
rf_status rf_data_read(rf_dataset **out, const char *path, rf_extent extent,
                       const rf_strings *classes, rf_pool *pool, rf_error *err);

#endif
