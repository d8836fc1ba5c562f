#include "formats/image.h"

#include <math.h>
#include <string.h>

#include "core/memory.h"
#include "formats/expansion.h"
#include "formats/source.h"

rf_status rf_image_reserve(rf_image *image, size_t height, size_t width,
                           size_t bytes_per_pixel, size_t file_bytes,
                           rf_error *err)
{
    size_t pixels = rf_mul(height, width);
    if (pixels == 0 || pixels > RF_MAX_IMAGE_PIXELS)
        return rf_fail(
            err, RF_EINVAL,
            "%zu by %zu pixels is outside the limits of 1 to %zu in all", width,
            height, RF_MAX_IMAGE_PIXELS);
    if (pixels * bytes_per_pixel > rf_expansion_limit(file_bytes))
        return rf_fail_expansion(err, "the image", "save it with fewer pixels");
    *image = (rf_image){height, width, rf_malloc(pixels, bytes_per_pixel)};
    return image->rgb ? RF_OK : rf_fail_nomem(err);
}

typedef rf_status decoder(rf_image *image, const uint8_t *bytes, size_t length,
                          rf_error *err);

/* `head` ends with a 0. NULL if it begins no image. */
static decoder *decoder_for(const char *head)
{
    static const struct {
        const char *magic;
        decoder *decode;
    } formats[] = {{"\xFF\xD8\xFF", rf_jpeg_decode},
                   {"\x89PNG", rf_png_decode},
                   {"BM", rf_bmp_decode}};
    for (size_t i = 0; i < RF_COUNT(formats); i++)
        if (strncmp(head, formats[i].magic, strlen(formats[i].magic)) == 0)
            return formats[i].decode;
    return NULL;
}

rf_status rf_image_detect(bool *out, const char *path, rf_error *err)
{
    char head[8] = {0};
    size_t length;
    RF_TRY(rf_source_peek(head, &length, path, sizeof head - 1, err));
    *out = decoder_for(head) != NULL;
    return RF_OK;
}

rf_status rf_image_read(rf_image *out, const char *path, rf_error *err)
{
    char *bytes;
    size_t length;
    RF_TRY(rf_source_slurp(&bytes, &length, path, RF_MAX_IMAGE_BYTES, err));
    decoder *decode = decoder_for(bytes);
    if (!decode) {
        free(bytes);
        return rf_source_misfit(path, "a JPEG, PNG or BMP image", err);
    }
    rf_image image = {0};
    rf_status st = decode(&image, (const uint8_t *)bytes, length, err);
    free(bytes);
    if (st != RF_OK) {
        free(image.rgb);
        return rf_fail_in(err, st, "%s", path);
    }
    *out = image;
    return RF_OK;
}

bool rf_image_is_grey(const rf_image *image)
{
    const uint8_t *end = image->rgb + 3 * image->height * image->width;
    for (const uint8_t *p = image->rgb; p < end; p += 3)
        if (p[0] != p[1] || p[0] != p[2])
            return false;
    return true;
}

/* The source pixels under one output pixel's triangle, along one axis. */
typedef struct {
    size_t begin, end;
    double centre, radius;
} footprint;

static footprint footprint_of(size_t at, size_t to, size_t from)
{
    double ratio = (double)from / (double)to;
    footprint f = {.centre = ((double)at + 0.5) * ratio,
                   .radius = fmax(ratio, 1)};
    f.begin = (size_t)fmax(f.centre - f.radius + 0.5, 0);
    f.end = rf_min((size_t)(f.centre + f.radius + 0.5), from);
    return f;
}

static double weight_at(const footprint *f, size_t at)
{
    double weight = f->radius - fabs((double)at + 0.5 - f->centre);
    return weight > 0 ? weight : 0;
}

static void blend(uint8_t out[3], const rf_image *image, const footprint *down,
                  const footprint *across)
{
    double rgb[3] = {0}, total = 0;
    for (size_t y = down->begin; y < down->end; y++)
        for (size_t x = across->begin; x < across->end; x++) {
            double weight = weight_at(down, y) * weight_at(across, x);
            for (size_t c = 0; c < 3; c++)
                rgb[c] += weight * image->rgb[3 * (y * image->width + x) + c];
            total += weight;
        }
    for (size_t c = 0; c < 3; c++)
        out[c] = (uint8_t)lrint(rgb[c] / total);
}

/* By ITU-R BT.601. In integers, so that a grey keeps its value exactly. */
static uint8_t luma(const uint8_t rgb[3])
{
    return (uint8_t)((299 * rgb[0] + 587 * rgb[1] + 114 * rgb[2] + 500) / 1000);
}

void rf_image_fit(uint8_t *out, rf_extent extent, const rf_image *image)
{
    if (rf_extent_equal(extent, (rf_extent){3, image->height, image->width})) {
        memcpy(out, image->rgb, rf_extent_values(extent));
        return;
    }
    for (size_t y = 0; y < extent.height; y++) {
        footprint down = footprint_of(y, extent.height, image->height);
        for (size_t x = 0; x < extent.width; x++) {
            footprint across = footprint_of(x, extent.width, image->width);
            uint8_t rgb[3];
            blend(rgb, image, &down, &across);
            if (extent.channels == 1)
                rgb[0] = luma(rgb);
            for (size_t c = 0; c < rf_min(extent.channels, 3); c++)
                *out++ = rgb[c];
        }
    }
}
