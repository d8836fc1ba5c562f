#include <png.h>
#include <stdio.h>
#include <string.h>
#include <turbojpeg.h>
#include <zlib.h>

#include "formats/image.h"
#include "tests/support/files.h"

static rf_image load(rf_path path)
{
    rf_image image;
    CHECK_OK(rf_image_read(&image, path.text, &err));
    return image;
}

static rf_status try_read(const char *path)
{
    rf_image image = {0};
    rf_status st = rf_image_read(&image, path, &err);
    free(image.rgb);
    return st;
}

static void check_pixels(rf_path path, size_t height, size_t width,
                         const char *rgb)
{
    rf_image image = load(path);
    CHECK(image.height == height && image.width == width);
    assert_memory_equal(image.rgb, rgb, 3 * height * width);
    free(image.rgb);
}

/* The JPEGs are four flat quarters, each a whole number of blocks, so only the
 * rounding of two colour conversions and one coefficient moves a value. */
enum { HEIGHT = 32, WIDTH = 64, JPEG_ERROR = 3 };
typedef uint8_t quarters[4][4];
static const quarters colours = {
    {200, 30, 30}, {30, 200, 30}, {30, 30, 200}, {250, 250, 90}};

static file_bytes encode_jpeg(const quarters values, int format,
                              int subsampling, int flags)
{
    static uint8_t pixels[HEIGHT * WIDTH * 4];
    size_t size = (size_t)tjPixelSize[format];
    for (size_t i = 0; i < HEIGHT * WIDTH; i++)
        memcpy(pixels + i * size,
               values[2 * (i / WIDTH >= HEIGHT / 2) + (i % WIDTH >= WIDTH / 2)],
               size);
    unsigned long length = 65536;
    uint8_t *bytes = rf_malloc(length, 1);
    tjhandle encoder = tjInitCompress();
    CHECK(bytes && tjCompress2(encoder, pixels, WIDTH, 0, HEIGHT, format,
                               &bytes, &length, subsampling, 100,
                               flags | TJFLAG_NOREALLOC) == 0);
    tjDestroy(encoder);
    return (file_bytes){bytes, length};
}

/* Takes `jpeg` over, and puts `extra` after its first segment. */
static rf_path put_jpeg(file_bytes jpeg, const void *extra, size_t length)
{
    uint8_t *rest = jpeg.bytes + 4 + jpeg.bytes[5];
    memmove(rest + length, rest, jpeg.length - (size_t)(rest - jpeg.bytes));
    memcpy(rest, extra, length);
    rf_path path = put_file("photo.jpg", jpeg.bytes, jpeg.length + length);
    free(jpeg.bytes);
    return path;
}

static rf_path put_photo(const void *extra, size_t length)
{
    return put_jpeg(encode_jpeg(colours, TJPF_RGB, TJSAMP_420, 0), extra,
                    length);
}

/* `order` says which quarter is in each corner, in reading order. */
static void check_corners(rf_path path, size_t height, const quarters expected,
                          const char *order)
{
    rf_image image = load(path);
    CHECK(image.height == height && image.width == HEIGHT + WIDTH - height);
    size_t last = image.height * image.width - 1;
    size_t corners[] = {0, image.width - 1, last - (image.width - 1), last};
    for (size_t i = 0; i < 4; i++)
        for (size_t c = 0; c < 3; c++)
            CHECK_NEAR(image.rgb[3 * corners[i] + c],
                       expected[order[i] - '0'][c], JPEG_ERROR);
    free(image.rgb);
}

static void test_every_kind_of_jpeg_gives_its_colours(void **state)
{
    static const quarters greys = {
        {9, 9, 9}, {80, 80, 80}, {160, 160, 160}, {255, 255, 255}};
    static const quarters inks = {{200, 30, 30, 255},
                                  {30, 200, 30, 255},
                                  {38, 38, 255, 200},
                                  {255, 255, 92, 250}};
    static const struct {
        const quarters *stored, *seen;
        int format, subsampling, flags;
    } cases[] = {
        {&colours, &colours, TJPF_RGB, TJSAMP_444, 0},
        {&colours, &colours, TJPF_RGB, TJSAMP_420, TJFLAG_PROGRESSIVE},
        {&greys, &greys, TJPF_GRAY, TJSAMP_GRAY, 0},
        {&inks, &colours, TJPF_CMYK, TJSAMP_444, 0},
    };
    for (size_t i = 0; i < RF_COUNT(cases); i++) {
        file_bytes jpeg = encode_jpeg(*cases[i].stored, cases[i].format,
                                      cases[i].subsampling, cases[i].flags);
        check_corners(put_jpeg(jpeg, LITERAL("")), HEIGHT, *cases[i].seen,
                      "0123");
    }
}

static rf_path put_turned_photo(char orientation)
{
    char segments[] = "\xFF\xE1\0\6XMP\0"
                      "\xFF\xE1\0\x22"
                      "Exif\0\0MM\0*\0\0\0\10"
                      "\0\1\1\x12\0\3\0\0\0\1\0?\0\0\0\0\0\0";
    *(char *)memchr(segments, '?', sizeof segments) = orientation;
    return put_photo(LITERAL(segments));
}

static void test_exif_orientation_turns_a_photograph_upright(void **state)
{
    static const char *const orders[] = {"0123", "0123", "1032", "3210",
                                         "2301", "0213", "2031", "3120",
                                         "1302", "0123"};
    for (size_t i = 0; i < RF_COUNT(orders); i++)
        check_corners(put_turned_photo((char)i),
                      i >= 5 && i <= 8 ? WIDTH : HEIGHT, colours, orders[i]);
    check_survives_no_memory(try_read, put_turned_photo(6).text);
}

static void
test_stray_bytes_in_a_jpeg_are_harmless_and_hide_nothing(void **state)
{
    rf_path path = put_photo(LITERAL("stray\xFF\xFE\0\4\xFF\xD9"));
    check_corners(path, HEIGHT, colours, "0123");
    CHECK(check_survives_damage(try_read, path.text, 0, 0) == 0);

    file_bytes file = get_file(path.text);
    uint8_t *frame = memmem(file.bytes, file.length, "\xFF\xC0", 2);
    CHECK(frame);
    frame[12] = 3; /* a quantisation table that is not there */
    CHECK_FAILS(try_read(put_file("photo.jpg", file.bytes, file.length).text),
                RF_EINVAL, "Quantization table");
    free(file.bytes);
}

static void test_jpeg_may_be_followed_by_other_data(void **state)
{
    file_bytes jpeg = encode_jpeg(colours, TJPF_RGB, TJSAMP_420, 0);
    memset(jpeg.bytes + jpeg.length, 0xFF, 100);
    jpeg.length += 100;
    check_corners(put_jpeg(jpeg, LITERAL("")), HEIGHT, colours, "0123");
}

/* Two rows of two pixels, with a gamma that must not be applied. */
static rf_path put_png(int type, int depth, int interlace, const char *rows)
{
    static const png_color palette[] = {{1, 2, 3}, {4, 5, 6}, {7, 8, 9}};
    rf_path path = scratch_path("drawing.png");
    FILE *file = fopen(path.text, "wb");
    png_structp png =
        png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
    png_infop info = png_create_info_struct(png);
    CHECK(file && info);
    png_init_io(png, file);
    png_set_IHDR(png, info, 2, 2, depth, type, interlace, 0, 0);
    png_set_gAMA(png, info, 1);
    if (type == PNG_COLOR_TYPE_PALETTE) {
        png_set_PLTE(png, info, palette, RF_COUNT(palette));
        png_set_tRNS(png, info, (png_byte[]){0, 128}, 2, NULL);
    }
    png_write_info(png, info);
    png_write_image(
        png, (png_bytep[]){(png_bytep)rows,
                           (png_bytep)rows + png_get_rowbytes(png, info)});
    png_write_end(png, NULL);
    png_destroy_write_struct(&png, &info);
    CHECK(fclose(file) == 0);
    return path;
}

static void test_every_kind_of_png_gives_its_stored_values(void **state)
{
    static const struct {
        int type, depth;
        const char *rows, *rgb;
    } cases[] = {
        {PNG_COLOR_TYPE_RGB, 8, "abcdefghijkl", "abcdefghijkl"},
        {PNG_COLOR_TYPE_RGB, 16, "aabbccddeeffgghhiijjkkll", "abcdefghijkl"},
        {PNG_COLOR_TYPE_RGBA, 8, "abc\0def\1ghi\x80jkl\xFF", "abcdefghijkl"},
        {PNG_COLOR_TYPE_GRAY, 8, "abcd", "aaabbbcccddd"},
        {PNG_COLOR_TYPE_GRAY, 16, "aabbccdd", "aaabbbcccddd"},
        {PNG_COLOR_TYPE_GRAY, 4, "\x34\x56", "333DDDUUUfff"},
        {PNG_COLOR_TYPE_GRAY, 1, "\x80\0", "\xFF\xFF\xFF\0\0\0\0\0\0\0\0\0"},
        {PNG_COLOR_TYPE_GRAY_ALPHA, 8, "a\0b\1c\2d\3", "aaabbbcccddd"},
        {PNG_COLOR_TYPE_PALETTE, 8, "\0\1\2\0", "\1\2\3\4\5\6\7\10\11\1\2\3"},
        {PNG_COLOR_TYPE_PALETTE, 2, "\x10\x80", "\1\2\3\4\5\6\7\10\11\1\2\3"},
    };
    for (size_t i = 0; i < RF_COUNT(cases); i++)
        for (int interlace = 0; interlace < 2; interlace++)
            check_pixels(put_png(cases[i].type, cases[i].depth, interlace,
                                 cases[i].rows),
                         2, 2, cases[i].rgb);
}

typedef struct {
    uint32_t header, bits, compression;
    int32_t height;
    const char *table; /* the masks or the palette */
    size_t table_length;
    const char *rows;
    size_t rows_length;
} bitmap;

/* Two pixels wide. */
static rf_path put_bmp(const bitmap *b)
{
    uint8_t bytes[256] = "BM";
    uint32_t start = 14 + (uint32_t)rf_max(b->header, 40 + b->table_length);
    uint32_t fields[] = {
        start,         b->header, 2, (uint32_t)b->height, b->bits << 16 | 1,
        b->compression};
    memcpy(bytes + 10, fields, sizeof fields);
    memcpy(bytes + 54, b->table, b->table_length);
    memcpy(bytes + start, b->rows, b->rows_length);
    return put_file("bitmap.bmp", bytes, start + b->rows_length);
}

/* Each is red and green above blue and red. */
#define PALETTE LITERAL("\0\0\xFF\0\0\xFF\0\0\xFF\0\0\0")
static const bitmap bitmaps[] = {
    {40, 8, 0, 2, PALETTE, LITERAL("\2\0..\0\1..")},
    {40, 4, 0, 2, PALETTE, LITERAL("\x20...\x01...")},
    {40, 24, 0, 2, LITERAL(""),
     LITERAL("\xFF\0\0\0\0\xFF..\0\0\xFF\0\xFF\0..")},
    {108, 24, 0, -2, LITERAL(""),
     LITERAL("\0\0\xFF\0\xFF\0..\xFF\0\0\0\0\xFF..")},
    {40, 16, 0, 2, LITERAL(""), LITERAL("\x1F\0\0\x7C\0\x7C\xE0\3")},
    {40, 16, 3, 2, LITERAL("\0\xF8\0\0\xE0\7\0\0\x1F\0\0\0"),
     LITERAL("\x1F\0\0\xF8\0\xF8\xE0\7")},
    {124, 32, 3, 2, LITERAL("\0\0\0\xFF\0\0\xFF\0\0\xFF\0\0"),
     LITERAL(".\xFF\0\0.\0\0\xFF.\0\0\xFF.\0\xFF\0")},
};

static void test_every_kind_of_bmp_gives_the_same_pixels(void **state)
{
    for (size_t i = 0; i < RF_COUNT(bitmaps); i++)
        check_pixels(put_bmp(&bitmaps[i]), 2, 2,
                     "\xFF\0\0\0\xFF\0\0\0\xFF\xFF\0\0");
    bitmap one_bit = {40, 1, 0, 1, PALETTE, LITERAL("\x80...")};
    check_pixels(put_bmp(&one_bit), 1, 2, "\0\xFF\0\xFF\0\0");
}

static void test_bmp_that_cannot_be_read_says_why(void **state)
{
    bitmap packed = {40, 8, 1, 1, PALETTE, LITERAL("\2\0\0\1")};
    CHECK_FAILS(try_read(put_bmp(&packed).text), RF_EINVAL, "save it as PNG");
    bitmap stray = {40, 8, 0, 1, PALETTE, LITERAL("\0\3..")};
    CHECK_FAILS(try_read(put_bmp(&stray).text), RF_EINVAL,
                "not in the palette");
}

static void test_contents_decide_the_format_and_not_the_name(void **state)
{
    check_pixels(put_swatch("really-png.jpg", 1, 1, 0x616263), 1, 1, "abc");
    CHECK_FAILS(try_read(put_text("page.jpg", "<!doctype html>").text),
                RF_EINVAL,
                "page.jpg is not a JPEG, PNG or BMP image: it is a web page");
}

static void test_claim_of_too_many_pixels_is_refused(void **state)
{
    file_bytes png = get_file(put_swatch("huge.png", 1, 1, 0).text);
    png.bytes[17] = png.bytes[21] = 8; /* 524,289 pixels each way */
    png_save_uint_32(png.bytes + 29, (png_uint_32)crc32(0, png.bytes + 12, 17));
    CHECK_FAILS(try_read(put_file("huge.png", png.bytes, png.length).text),
                RF_EINVAL, "524289 by 524289 pixels is outside the limit");
    free(png.bytes);
}

static void test_damaged_file_gives_an_error_or_an_image(void **state)
{
    CHECK(check_survives_damage(try_read, put_turned_photo(6).text, SIZE_MAX,
                                300) == 0);
    /* A PNG's pixels are whole, and checked, before its last 12 bytes. */
    rf_path png = put_png(PNG_COLOR_TYPE_PALETTE, 8, 1, "\0\1\2\0");
    CHECK(check_survives_damage(try_read, png.text, SIZE_MAX, 300) == 12);
    for (size_t i = 0; i < RF_COUNT(bitmaps); i++)
        CHECK(check_survives_damage(try_read, put_bmp(&bitmaps[i]).text, 66,
                                    200) == 0);
}

/* The expected values are those of Pillow's bilinear resize. */
static void test_fitting_interpolates_and_averages(void **state)
{
    uint8_t rgb[] = {0, 0, 0, 70, 70, 70, 140, 140, 140, 210, 210, 210}, out[8];
    for (size_t height = 1; height <= 4;
         height += 3) { /* a row, then a column */
        rf_image image = {height, 4 / height, rgb};
        bool row = height == 1;
        rf_image_fit(out, (rf_extent){1, row ? 1 : 2, row ? 2 : 1}, &image);
        assert_memory_equal(out, ((uint8_t[]){50, 160}), 2);
        rf_image_fit(out, (rf_extent){1, row ? 1 : 5, row ? 5 : 1}, &image);
        assert_memory_equal(out, ((uint8_t[]){0, 49, 105, 161, 210}), 5);
    }
    rf_image_fit(out, (rf_extent){1, 1, 3},
                 &(rf_image){1, 3, (uint8_t[9]){255, [4] = 255, [8] = 255}});
    assert_memory_equal(out, ((uint8_t[]){76, 150, 29}), 3);
}

static void test_grey_fits_alike_in_one_channel_or_three(void **state)
{
    for (uint8_t value = 0; value < 255; value++) {
        uint8_t rgb[6], one, three[3];
        memset(rgb, value, 3);
        memset(rgb + 3, value + 1, 3); /* so the mean is a tie to be rounded */
        rf_image_fit(&one, (rf_extent){1, 1, 1}, &(rf_image){1, 2, rgb});
        rf_image_fit(three, (rf_extent){3, 1, 1}, &(rf_image){1, 2, rgb});
        CHECK(one == three[0]);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_kind_of_jpeg_gives_its_colours),
        cmocka_unit_test(test_exif_orientation_turns_a_photograph_upright),
        cmocka_unit_test(
            test_stray_bytes_in_a_jpeg_are_harmless_and_hide_nothing),
        cmocka_unit_test(test_jpeg_may_be_followed_by_other_data),
        cmocka_unit_test(test_every_kind_of_png_gives_its_stored_values),
        cmocka_unit_test(test_every_kind_of_bmp_gives_the_same_pixels),
        cmocka_unit_test(test_bmp_that_cannot_be_read_says_why),
        cmocka_unit_test(test_contents_decide_the_format_and_not_the_name),
        cmocka_unit_test(test_claim_of_too_many_pixels_is_refused),
        cmocka_unit_test(test_damaged_file_gives_an_error_or_an_image),
        cmocka_unit_test(test_fitting_interpolates_and_averages),
        cmocka_unit_test(test_grey_fits_alike_in_one_channel_or_three),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
