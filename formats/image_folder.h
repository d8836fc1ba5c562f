/* A folder with one folder of images, at any depth, for each class. */
#ifndef RF_FORMATS_IMAGE_FOLDER_H
#define RF_FORMATS_IMAGE_FOLDER_H

#include "core/pool.h"
#include "formats/dataset.h"

/* The classes are the sorted names of the folders that hold images. Images are
 * stretched to `extent`. If that is zero, they get the commonest size among a
 * sample of them, and one channel if every one is grey. */
rf_status rf_image_folder_read(rf_dataset **out, const char *path,
                               rf_extent extent, rf_pool *pool, rf_error *err);

#endif
