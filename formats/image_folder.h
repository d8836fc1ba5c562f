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

/* Adds the names of the classes, without reading an image. A folder that cannot
 * be searched counts as one, so that its error comes when it is read. */
rf_status rf_image_folder_classes(rf_strings *classes, const char *path,
                                  rf_error *err);

/* Whether a name is one that operating systems and file servers leave about. */
bool rf_image_folder_ignores(const char *name);

#endif
