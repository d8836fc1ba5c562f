/* Frames: their sizes, their checksums, and the sink that stores them. */
#include <string.h>

#include "tests/support/bodies.h"
#include "tests/support/fault.h"

#define CONTENT (3 * RF_FRAME_CONTENT + 100)
#define SIZE (3 * RF_FRAME_SIZE + 108)

static uint8_t content[CONTENT], body[SIZE];

static void make_body(void)
{
    rf_random random = test_random("content");
    for (size_t i = 0; i < CONTENT; i++)
        content[i] = (uint8_t)rf_random_bits(&random);
    rf_packed frames = body_of_content(content, CONTENT);
    CHECK(frames.size == SIZE);
    memcpy(body, frames.bytes, SIZE);
    free(frames.bytes);
}

static void test_sizes_convert_both_ways(void **state)
{
    CHECK(rf_frames_size(0) == 0 && rf_frames_size(1) == 9);
    CHECK(rf_frames_size(16384) == 16392 && rf_frames_size(16385) == 16401);
    CHECK(rf_frames_size(1ULL << 40) == (1ULL << 40) + (1ULL << 29));
    CHECK(rf_frames_content((1ULL << 40) + (1ULL << 29)) == 1ULL << 40);
    for (uint64_t size = 1, next = 1; size < SIZE; size++)
        CHECK(rf_frames_content(size) ==
              (size == rf_frames_size(next) ? next++ : 0));
}

static void test_a_seal_is_the_documented_checksum(void **state)
{
    for (size_t index = 0; index < 4; index++) {
        uint8_t frame[RF_FRAME_SIZE];
        size_t size = index < 3 ? RF_FRAME_CONTENT : 100;
        memcpy(frame, content + index * RF_FRAME_CONTENT, size);
        rf_frame_seal(frame, size, BODY_KEY, index);
        CHECK(memcmp(frame, body + index * RF_FRAME_SIZE, size + 8) == 0);
    }
}

static void test_any_span_of_content_reads_back(void **state)
{
    static uint8_t span[CONTENT];
    rf_framed file = body_file(body_of_content(content, CONTENT));
    rf_random random = test_random("spans");
    for (int trial = 0; trial < 200; trial++) {
        size_t at = rf_random_below(&random, CONTENT + 1),
               count = rf_random_below(&random, CONTENT - at + 1);
        CHECK_OK(rf_framed_read(span, &file, at, count, &err));
        CHECK(memcmp(span, content + at, count) == 0);
    }
    CHECK_OK(rf_framed_read(span, &file, CONTENT, 0, &err));
    CHECK_FAILS(rf_framed_read(span, &file, CONTENT, 1, &err), RF_EINVAL,
                "ends too soon");
    CHECK_FAILS(rf_framed_read(span, &file, UINT64_MAX, 2, &err), RF_EINVAL,
                "ends too soon");
}

static void test_a_sink_takes_pieces_of_any_size(void **state)
{
    rf_random random = test_random("pieces");
    for (size_t most = 1; most < 4 * SIZE; most *= 2) {
        rf_frame_sink sink = {body_file_empty(SIZE)};
        for (size_t at = 0, step; at < SIZE; at += step) {
            CHECK(sink.stored == at - at % RF_FRAME_SIZE);
            step = rf_min(rf_random_below(&random, most + 1), SIZE - at);
            CHECK_OK(rf_frame_sink_take(&sink, body + at, step, &err));
        }
        CHECK(sink.stored == SIZE && body_file_holds(&sink.file, body, SIZE));
        CHECK_FAILS(rf_frame_sink_take(&sink, "x", 1, &err), RF_EINVAL,
                    "goes on past");
    }
}

/* The sink and the reader both refuse the frame that holds byte `place`. */
static void check_caught(const uint8_t *bytes, uint64_t key, size_t place)
{
    static uint8_t whole[CONTENT];
    size_t start = place - place % RF_FRAME_SIZE;
    char *reason = rf_format("byte %zu fails its checksum", start);
    rf_frame_sink sink = {body_file_empty(SIZE)};
    sink.file.key = key;
    CHECK_FAILS(rf_frame_sink_take(&sink, bytes, SIZE, &err), RF_EINVAL,
                reason);
    CHECK(sink.stored == start && body_file_holds(&sink.file, bytes, start));

    CHECK_OK(rf_write_at(sink.file.fd, bytes, SIZE, 0, "body", &err));
    CHECK_FAILS(rf_framed_read(whole, &sink.file, 0, CONTENT, &err), RF_EINVAL,
                reason);
    free(reason);
}

static void test_any_flipped_byte_is_caught(void **state)
{
    rf_random random = test_random("flips");
    rf_frame_sink sink = {body_file_empty(SIZE)};
    for (size_t place = 0; place < SIZE; place++) {
        /* Every byte of one whole frame, and of the short one. */
        if (place == RF_FRAME_SIZE)
            place = 3 * RF_FRAME_SIZE;
        size_t start = place - place % RF_FRAME_SIZE;
        uint8_t bit = (uint8_t)(1 << rf_random_below(&random, 8));
        body[place] ^= bit;
        sink.stored = start;
        CHECK(rf_frame_sink_take(&sink, body + start, SIZE - start, &err) ==
              RF_EINVAL);
        CHECK(sink.stored == start);
        body[place] ^= bit;
    }
    for (size_t place = 0; place < SIZE; place += 1537) {
        body[place] ^= 1;
        check_caught(body, BODY_KEY, place);
        body[place] ^= 1;
    }
}

static void test_a_frame_is_good_in_one_place_of_one_body(void **state)
{
    static uint8_t swapped[SIZE];
    memcpy(swapped, body, SIZE);
    memcpy(swapped + RF_FRAME_SIZE, body + 2 * RF_FRAME_SIZE, RF_FRAME_SIZE);
    memcpy(swapped + 2 * RF_FRAME_SIZE, body + RF_FRAME_SIZE, RF_FRAME_SIZE);
    check_caught(swapped, BODY_KEY, RF_FRAME_SIZE);
    check_caught(body, BODY_KEY + 1, 0);
    check_caught(body, BODY_KEY ^ 1ULL << 63, 0);
}

static void test_a_last_frame_needs_some_content(void **state)
{
    static const uint8_t zeros[8];
    for (size_t size = 1; size <= sizeof zeros; size++) {
        rf_frame_sink sink = {body_file_empty(size)};
        CHECK_FAILS(rf_frame_sink_take(&sink, zeros, size, &err), RF_EINVAL,
                    "checksum");
    }
}

static void test_a_sink_resumes_after_any_failed_write(void **state)
{
    for (long nth = 1; nth <= 4; nth++) {
        rf_frame_sink sink = {body_file_empty(SIZE)};
        fault_arm(FAULT_DISK, nth);
        rf_status st = rf_frame_sink_take(&sink, body, SIZE, &err);
        CHECK(fault_disarm());
        CHECK_FAILS(st, RF_EIO, "body");
        size_t stored = (size_t)sink.stored;
        CHECK(stored == (size_t)(nth - 1) * RF_FRAME_SIZE);
        CHECK_OK(rf_frame_sink_take(&sink, body + stored, SIZE - stored, &err));
        CHECK(body_file_holds(&sink.file, body, SIZE));
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_sizes_convert_both_ways),
        cmocka_unit_test(test_a_seal_is_the_documented_checksum),
        cmocka_unit_test(test_any_span_of_content_reads_back),
        cmocka_unit_test(test_a_sink_takes_pieces_of_any_size),
        cmocka_unit_test(test_any_flipped_byte_is_caught),
        cmocka_unit_test(test_a_frame_is_good_in_one_place_of_one_body),
        cmocka_unit_test(test_a_last_frame_needs_some_content),
        cmocka_unit_test(test_a_sink_resumes_after_any_failed_write),
    };
    make_body();
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
