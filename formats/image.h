/* Decoding JPEG, PNG and BMP files, recognised by their contents. */
#ifndef RF_FORMATS_IMAGE_H
#define RF_FORMATS_IMAGE_H

#include "formats/dataset.h"

#define RF_MAX_IMAGE_BYTES ((size_t)256 << 20)
#define RF_MAX_IMAGE_PIXELS ((size_t)1 << 27)

typedef struct {
    size_t height, width;
    uint8_t *rgb; /* (height, width, 3), to be freed */
} rf_image;

/* Turns a photograph as its EXIF orientation says, and drops transparency. */
rf_status rf_image_read(rf_image *out, const char *path, rf_error *err);

/* Whether a file begins as one of these images does. */
rf_status rf_image_detect(bool *out, const char *path, rf_error *err);

bool rf_image_is_grey(const rf_image *image);

/* Fills `out` (height, width, 1 or 3 channels), stretching the image to fit
 * with a triangle filter, which averages when it shrinks. */
void rf_image_fit(uint8_t *out, rf_extent extent, const rf_image *image);

/* For the decoders. They leave `image->rgb` to the caller even on failure. */
rf_status rf_image_reserve(rf_image *image, size_t height, size_t width,
                           size_t bytes_per_pixel, size_t file_bytes,
                           rf_error *err);
rf_status rf_jpeg_decode(rf_image *image, const uint8_t *bytes, size_t length,
                         rf_error *err);
rf_status rf_png_decode(rf_image *image, const uint8_t *bytes, size_t length,
                        rf_error *err);
rf_status rf_bmp_decode(rf_image *image, const uint8_t *bytes, size_t length,
                        rf_error *err);

#endif
