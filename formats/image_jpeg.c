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

enum {
    RESTART_FIRST = 0xD0,
    IMAGE_START = 0xD8,
    IMAGE_END = 0xD9,
    APP1 = 0xE1
};

typedef struct {
    const uint8_t *bytes;
    size_t length;
} segment;

/* Follows the markers, noting the EXIF segment, and returns whether they reach
 * the image's end. The decoder cannot be asked: it keeps only its first
 * warning, so a harmless one would hide a truncation. */
static bool walk_markers(segment *exif, const uint8_t *bytes, size_t length)
{
    for (size_t at = 0; at + 1 < length; at++) {
        unsigned marker = bytes[at + 1];
        if (bytes[at] != 0xFF || marker < 0xC0 || marker == 0xFF ||
            (marker >= RESTART_FIRST && marker <= IMAGE_START))
            continue;
        if (marker == IMAGE_END)
            return true;
        if (at + 4 > length)
            break;
        size_t size = (size_t)bytes[at + 2] << 8 | bytes[at + 3];
        if (marker == APP1 && !exif->bytes && size > 8 &&
            at + 2 + size <= length && memcmp(bytes + at + 4, "Exif", 5) == 0)
            *exif = (segment){bytes + at + 4, size - 2};
        at += 1 + size;
    }
    return false;
}

static unsigned orientation_of(segment tags)
{
    ExifData *exif =
        tags.bytes ? exif_data_new_from_data(tags.bytes, (unsigned)tags.length)
                   : NULL;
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
                              size_t file_bytes, rf_error *err)
{
    if (orientation < 2 || orientation > 8)
        return RF_OK;
    bool transposed = orientation >= 5;
    bool mirror_x = orientation == 2 || orientation == 3 || orientation >= 7;
    bool mirror_y = orientation == 3 || orientation == 4 || orientation == 6 ||
                    orientation == 7;

    rf_image upright;
    RF_TRY(rf_image_reserve(&upright, transposed ? image->width : image->height,
                            transposed ? image->height : image->width, 3,
                            file_bytes, err));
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

/* Cameras and editors often write files that draw these warnings, and no pixel
 * is lost to them. A later error takes the place of their text. */
static bool is_harmless(const char *why)
{
    static const char *const warnings[] = {"extraneous bytes", "JFIF revision",
                                           "Adobe color transform",
                                           "Invalid SOS parameters"};
    for (size_t i = 0; i < RF_COUNT(warnings); i++)
        if (strstr(why, warnings[i]))
            return true;
    return false;
}

static rf_status damaged(const char *why, rf_error *err)
{
    return rf_fail(err, RF_EINVAL, "damaged or truncated JPEG: %s", why);
}

static rf_status decode(rf_image *image, tjhandle decoder, const uint8_t *bytes,
                        size_t length, rf_error *err)
{
    segment exif = {0};
    if (!walk_markers(&exif, bytes, length))
        return damaged("the file ends early", err);

    /* This also fails on subsampling that it has no name for, yet can decode.
     * If it found a size, any real fault will show again below. */
    int width = 0, height = 0, subsampling, space = 0;
    if (tjDecompressHeader3(decoder, bytes, length, &width, &height,
                            &subsampling, &space) != 0 &&
        width == 0)
        return damaged(tjGetErrorStr2(decoder), err);
    bool cmyk = space == TJCS_CMYK || space == TJCS_YCCK;
    RF_TRY(rf_image_reserve(image, (size_t)height, (size_t)width, cmyk ? 4 : 3,
                            length, err));
    if (tjDecompress2(decoder, bytes, length, image->rgb, width, 0, height,
                      cmyk ? TJPF_CMYK : TJPF_RGB,
                      TJFLAG_ACCURATEDCT | TJFLAG_LIMITSCANS) != 0) {
        const char *why = tjGetErrorStr2(decoder);
        if (!is_harmless(why))
            return damaged(why, err);
    }
    if (cmyk)
        cmyk_to_rgb(image);
    return turn_upright(image, orientation_of(exif), length, err);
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
