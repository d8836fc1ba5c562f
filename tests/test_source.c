#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "formats/source.h"
#include "tests/support/files.h"

enum { LIMIT = 1 << 20 };

static rf_status slurp(const char *path)
{
    char *bytes = NULL;
    size_t length;
    rf_status st = rf_source_slurp(&bytes, &length, path, LIMIT, &err);
    free(bytes);
    return st;
}

static void check_slurps(const char *path, const void *expected, size_t count)
{
    char *bytes;
    size_t length;
    CHECK_OK(rf_source_slurp(&bytes, &length, path, LIMIT, &err));
    CHECK(length == count && memcmp(bytes, expected, count) == 0);
    CHECK(bytes[length] == '\0');
    free(bytes);
}

static void test_gzip_reads_as_plain_up_to_the_limit(void **state)
{
    static uint8_t bytes[LIMIT + 1];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (uint8_t)(i % 251);
    static const size_t lengths[] = {0, 1, 16384, 16385, LIMIT};
    for (size_t i = 0; i < RF_COUNT(lengths); i++) {
        check_slurps(put_file("plain", bytes, lengths[i]).text, bytes,
                     lengths[i]);
        check_slurps(put_gzip("packed", bytes, lengths[i]).text, bytes,
                     lengths[i]);
    }
    check_survives_no_memory(slurp, scratch_path("packed").text);
    CHECK_FAILS(slurp(put_file("plain", bytes, sizeof bytes).text), RF_EINVAL,
                "plain is larger than the limit of 1 MiB");
    CHECK_FAILS(slurp(put_gzip("packed", bytes, sizeof bytes).text), RF_EINVAL,
                "packed is larger than the limit of 1 MiB");
}

static void
test_two_bytes_like_gzips_do_not_make_a_file_compressed(void **state)
{
    check_slurps(put_file("plain", LITERAL("\x1F\x8B\0\0text")).text,
                 LITERAL("\x1F\x8B\0\0text"));
}

static void test_pipe_is_read_like_a_file(void **state)
{
    int ends[2];
    CHECK(pipe(ends) == 0 && write(ends[1], "text", 4) == 4);
    close(ends[1]);
    rf_path path;
    CHECK_OK(rf_path_format(&path, &err, "/dev/fd/%d", ends[0]));
    check_slurps(path.text, LITERAL("text"));
    CHECK(rf_source_misfit(path.text, "a model", &err) == RF_EINVAL);
    CHECK(rf_text_ends_with(err.message, "is not a model"));
    close(ends[0]);
}

static void test_damaged_gzip_is_refused(void **state)
{
    file_bytes file = get_file(put_gzip("packed", LITERAL("some text")).text);
    for (size_t length = 3; length < file.length; length++)
        CHECK_FAILS(slurp(put_file("cut", file.bytes, length).text), RF_EINVAL,
                    "cut is truncated");
    file.bytes[file.length - 8] ^= 1; /* the checksum */
    CHECK_FAILS(slurp(put_file("flipped", file.bytes, file.length).text),
                RF_EINVAL, "flipped is damaged");
    free(file.bytes);
}

static void test_short_and_long_files_are_told_apart(void **state)
{
    rf_path path = put_text("five", "12345");
    rf_source *source;
    char bytes[8];
    CHECK_OK(rf_source_open(&source, path.text, &err));
    CHECK_OK(rf_source_read(bytes, source, 2, &err));
    CHECK_OK(rf_source_expect(source, 3, &err));
    CHECK_FAILS(rf_source_expect(source, 10, &err), RF_EINVAL,
                "truncated: 7 or more");
    CHECK_FAILS(rf_source_finish(source, &err), RF_EINVAL, "past the 2 bytes");
    CHECK_FAILS(rf_source_read(bytes, source, 8, &err), RF_EINVAL, "truncated");
    rf_source_close(source);
}

static void test_folder_or_missing_file_is_bad_input(void **state)
{
    CHECK_FAILS(slurp(scratch_path("").text), RF_EINVAL, "is a folder");
    CHECK_FAILS(slurp(scratch_path("absent").text), RF_EINVAL,
                "absent: No such file");
}

static void test_misfit_says_what_a_file_is(void **state)
{
    static const char tar[300] = {'a', [257] = 'u', 's', 't', 'a', 'r'};
    static const struct {
        const char *bytes;
        size_t length;
        const char *words;
    } cases[] = {
        {LITERAL(""), "it is empty"},
        {LITERAL("\xEF\xBB\xBF\r\n<HTML>"), "a web page"},
        {LITERAL("\x80\x04\x95"), "a Python pickle"},
        {LITERAL("\x93NUMPY\1"), "a NumPy array"},
        {LITERAL("PK\3\4\0\0photos/"), "unpack it"},
        {LITERAL("\xFD"
                 "7zXZ\0"),
         "unpack it"},
        {tar, sizeof tar, "unpack it"},
        {LITERAL("\x1F\x8B\x08\0"), "compressed twice"},
        {LITERAL("RIFF\0\0\0\0WEBPVP8 "), "a WebP image"},
    };
    for (size_t i = 0; i < RF_COUNT(cases); i++) {
        rf_path path = put_gzip("misfit", cases[i].bytes, cases[i].length);
        CHECK_FAILS(rf_source_misfit(path.text, "data", &err), RF_EINVAL,
                    cases[i].words);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_gzip_reads_as_plain_up_to_the_limit),
        cmocka_unit_test(
            test_two_bytes_like_gzips_do_not_make_a_file_compressed),
        cmocka_unit_test(test_pipe_is_read_like_a_file),
        cmocka_unit_test(test_damaged_gzip_is_refused),
        cmocka_unit_test(test_short_and_long_files_are_told_apart),
        cmocka_unit_test(test_folder_or_missing_file_is_bad_input),
        cmocka_unit_test(test_misfit_says_what_a_file_is),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
