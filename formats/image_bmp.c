/* Uncompressed Windows bitmaps. libjpeg-turbo's reader refuses the V4 and V5
 * headers that today's editors write, hence this one. */
#include <string.h>

#include "core/memory.h"
#include "formats/image.h"

enum { FILE_HEADER = 14, INFO_HEADER = 40, PLAIN = 0, BIT_FIELDS = 3 };

static uint32_t little_endian(const uint8_t *bytes, size_t size)
{
    uint32_t value = 0;
    memcpy(&value, bytes, size);
    return value;
}

typedef struct {
    unsigned bits;
    uint32_t masks[3];      /* of red, green and blue, above 8 bits */
    const uint8_t *palette; /* of blue, green, red and a spare byte */
    size_t colours;
} pixel_format;

static bool decode_pixel(uint8_t rgb[3], const pixel_format *f,
                         const uint8_t *row, size_t x)
{
    size_t bit = x * f->bits;
    if (f->bits <= 8) {
        size_t byte = row[bit / 8];
        size_t colour = byte >> (8 - f->bits - bit % 8) & ((1U << f->bits) - 1);
        for (size_t c = 0; c < 3 && colour < f->colours; c++)
            rgb[c] = f->palette[4 * colour + 2 - c];
        return colour < f->colours;
    }
    uint32_t pixel = little_endian(row + bit / 8, f->bits / 8);
    for (size_t c = 0; c < 3; c++) {
        uint64_t mask = f->masks[c];
        rgb[c] = (uint8_t)(mask ? (pixel & mask) * 255 / mask : 0);
    }
    return true;
}

rf_status rf_bmp_decode(rf_image *image, const uint8_t *bytes, size_t length,
                        rf_error *err)
{
    if (length < FILE_HEADER + INFO_HEADER)
        return rf_fail(err, RF_EINVAL, "truncated BMP");
    uint64_t start = little_endian(bytes + 10, 4),
             header = little_endian(bytes + 14, 4);
    uint64_t width = little_endian(bytes + 18, 4);
    int64_t height = (int32_t)little_endian(bytes + 22, 4); /* < 0: top down */
    uint32_t compression = little_endian(bytes + 30, 4);
    pixel_format f = {.bits = little_endian(bytes + 28, 2)};
    bool known_depth = f.bits == 1 || f.bits == 4 ||
                       (f.bits > 0 && f.bits <= 32 && f.bits % 8 == 0);
    if (header < INFO_HEADER || !known_depth ||
        (compression != PLAIN && compression != BIT_FIELDS))
        return rf_fail(err, RF_EINVAL,
                       "this kind of BMP (compressed, or from OS/2) is not "
                       "supported; save it as PNG");

    uint64_t rows = (uint64_t)(height < 0 ? -height : height),
             pitch = (width * f.bits + 31) / 32 * 4;
    size_t masks_end =
        FILE_HEADER + INFO_HEADER + (compression == BIT_FIELDS ? 12 : 0);
    if (start > length || start < FILE_HEADER + header || start < masks_end ||
        (pitch && rows > (length - start) / pitch))
        return rf_fail(err, RF_EINVAL, "damaged or truncated BMP");
    f.palette = bytes + FILE_HEADER + header;
    f.colours = (size_t)(start - FILE_HEADER - header) / 4;
    for (size_t c = 0; c < 3; c++) {
        uint32_t usual = f.bits == 16 ? 0x7C00U >> 5 * c : 0xFF0000U >> 8 * c;
        f.masks[c] =
            compression == BIT_FIELDS
                ? little_endian(bytes + FILE_HEADER + INFO_HEADER + 4 * c, 4)
                : usual;
    }

    RF_TRY(
        rf_image_reserve(image, (size_t)rows, (size_t)width, 3, length, err));
    for (size_t y = 0; y < rows; y++) {
        const uint8_t *row =
            bytes + start + (height < 0 ? y : rows - 1 - y) * pitch;
        for (size_t x = 0; x < width; x++)
            if (!decode_pixel(image->rgb + 3 * (y * width + x), &f, row, x))
                return rf_fail(
                    err, RF_EINVAL,
                    "damaged BMP: a pixel's colour is not in the palette");
    }
    return RF_OK;
}
