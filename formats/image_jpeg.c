#include <libexif/exif-data.h>
#include <string.h>
#include <turbojpeg.h>

#include "core/memory.h"
#include "formats/image.h"

/* Adobe's CMYK is stored inverted, so each colour is its ink times black's. */
static void cmyk_to_rgb(rf_image *image)
{
    for (size_t i = 0; i < image->height * image->width; i++) {
        uint8_t cmyk[4];
        memcpy(cmyk, image->rgb + 4 * i, 4);
        for (size_t c = 0; c < 3; c++)
            image->rgb[3 * i + c] = (uint8_t)((cmyk[c] * cmyk[3] + 127) / 255);
    }
}

static unsigned orientation_of(const uint8_t *bytes, size_t length)
{
    if (!memmem(bytes, rf_min(length, 65536), "Exif", 5))
        return 1;
    ExifData *exif = exif_data_new_from_data(bytes, (unsigned)length);
    if (!exif)
        return 1;
    const ExifEntry *entry =
        exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    unsigned orientation =
        entry && entry->size >= 2
            ? exif_get_short(entry->data, exif_data_get_byte_order(exif))
            : 1;
    exif_data_unref(exif);
    return orientation;
}

static rf_status turn_upright(rf_image *image, unsigned orientation,
                              rf_error *err)
{
    if (orientation < 2 || orientation > 8)
        return RF_OK;
    bool transposed = orientation >= 5;
    bool mirror_x = orientation == 2 || orientation == 3 || orientation >= 7;
    bool mirror_y = orientation == 3 || orientation == 4 || orientation == 6 ||
                    orientation == 7;

    rf_image upright;
    RF_TRY(rf_image_reserve(&upright, transposed ? image->width : image->height,
                            transposed ? image->height : image->width, 3, err));
    for (size_t y = 0; y < image->height; y++)
        for (size_t x = 0; x < image->width; x++) {
            size_t row = mirror_y ? image->height - 1 - y : y,
                   col = mirror_x ? image->width - 1 - x : x;
            size_t to = transposed ? col * upright.width + row
                                   : row * upright.width + col;
            memcpy(upright.rgb + 3 * to,
                   image->rgb + 3 * (y * image->width + x), 3);
        }
    free(image->rgb);
    *image = upright;
    return RF_OK;
}

/* Of the decoder's warnings, only those about lost pixels matter: cameras often
 * write stray bytes between markers. */
static rf_status judge(int result, tjhandle decoder, rf_error *err)
{
    if (result == 0)
        return RF_OK;
    const char *why = tjGetErrorStr2(decoder);
    bool harmless = tjGetErrorCode(decoder) == TJERR_WARNING &&
                    !strcasestr(why, "premature") && !strstr(why, "bad ");
    return harmless
               ? RF_OK
               : rf_fail(err, RF_EINVAL, "damaged or truncated JPEG: %s", why);
}

static rf_status decode(rf_image *image, tjhandle decoder, const uint8_t *bytes,
                        size_t length, rf_error *err)
{
    int width = 0, height = 0, subsampling, space = 0;
    RF_TRY(judge(tjDecompressHeader3(decoder, bytes, length, &width, &height,
                                     &subsampling, &space),
                 decoder, err));
    bool cmyk = space == TJCS_CMYK || space == TJCS_YCCK;
    RF_TRY(rf_image_reserve(image, (size_t)height, (size_t)width, cmyk ? 4 : 3,
                            err));
    RF_TRY(judge(tjDecompress2(decoder, bytes, length, image->rgb, width, 0,
                               height, cmyk ? TJPF_CMYK : TJPF_RGB,
                               TJFLAG_ACCURATEDCT | TJFLAG_LIMITSCANS),
                 decoder, err));
    if (cmyk)
        cmyk_to_rgb(image);
    return turn_upright(image, orientation_of(bytes, length), err);
}

rf_status rf_jpeg_decode(rf_image *image, const uint8_t *bytes, size_t length,
                         rf_error *err)
{
    tjhandle decoder = tjInitDecompress();
    if (!decoder)
        return rf_fail_nomem(err);
    rf_status st = decode(image, decoder, bytes, length, err);
    tjDestroy(decoder);
    return st;
}
