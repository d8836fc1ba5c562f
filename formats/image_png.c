#include <png.h>
#include <string.h>

#include "core/memory.h"
#include "formats/image.h"

typedef struct {
    const uint8_t *next;
    size_t left;
} input;

static void read_bytes(png_structp png, png_bytep out, size_t count)
{
    input *in = png_get_io_ptr(png);
    if (count > in->left)
        png_error(png, "the file ends early");
    memcpy(out, in->next, count);
    in->next += count;
    in->left -= count;
}

static void on_error(png_structp png, png_const_charp why)
{
    rf_error_set(png_get_error_ptr(png), "damaged or truncated PNG: %s", why);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, png_const_charp why)
{
}

/* The stored values are used as they are, with no gamma correction, as other
 * training tools do. */
static rf_status read_pixels(rf_image *image, png_structp png, png_infop info,
                             rf_error *err)
{
    size_t file_bytes = ((const input *)png_get_io_ptr(png))->left;
    /* Skips text and colour profiles, which are compressed and can be huge. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_read_info(png, info);
    png_set_expand(png);
    png_set_scale_16(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    RF_TRY(rf_image_reserve(image, png_get_image_height(png, info),
                            png_get_image_width(png, info), 3, file_bytes,
                            err));
    for (int pass = 0; pass < passes; pass++)
        for (size_t y = 0; y < image->height; y++)
            png_read_row(png, image->rgb + 3 * y * image->width, NULL);
    return RF_OK;
}

static rf_status read_or_catch(rf_image *image, png_structp png, png_infop info,
                               rf_error *err)
{
    if (setjmp(png_jmpbuf(png)))
        return RF_EINVAL;
    return read_pixels(image, png, info, err);
}

rf_status rf_png_decode(rf_image *image, const uint8_t *bytes, size_t length,
                        rf_error *err)
{
    input in = {bytes, length};
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, err,
                                             on_error, on_warning);
    png_infop info = png_create_info_struct(png);
    png_set_read_fn(png, &in, read_bytes);
    rf_status st =
        info ? read_or_catch(image, png, info, err) : rf_fail_nomem(err);
    png_destroy_read_struct(&png, &info, NULL);
    return st;
}
