/* What refract-client has in place of libjpeg and libpng. */
#include "formats/image.h"

static rf_status refuse(const char *kind, rf_error *err)
{
    return rf_fail(err, RF_EINVAL,
                   "refract-client reads no %s; save the images as NumPy "
                   "arrays or BMP, or use `refract client`",
                   kind);
}

rf_status rf_jpeg_decode(rf_image *image, const uint8_t *bytes, size_t length,
                         rf_error *err)
{
    return refuse("JPEG", err);
}

rf_status rf_png_decode(rf_image *image, const uint8_t *bytes, size_t length,
                        rf_error *err)
{
    return refuse("PNG", err);
}
