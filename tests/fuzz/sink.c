/* The frame sink. An input is a script for one upload, and the sink must store
 * exactly the frames that come before the first fault. */
#include <string.h>
#include <sys/stat.h>

#include "core/file.h"
#include "tests/fuzz/harness.h"

typedef struct {
    uint16_t content;   /* bytes that are framed */
    uint16_t piece;     /* one less than the bytes in each piece */
    uint16_t place;     /* of the damage */
    uint8_t flipped;    /* the bits that are damaged there */
    int8_t misreported; /* added to the size that the sink is told */
} script;

void fuzz_prepare(void)
{
    static const script scripts[] = {{40000, 999},
                                     {16384, 16391},
                                     {33000, 7000, 20000, 1},
                                     {99, 0, 0, 0, -3}};
    for (size_t i = 0; i < RF_COUNT(scripts); i++)
        fuzz_seed(&scripts[i], sizeof *scripts);
}

static void check_stored(const rf_frame_sink *sink, const rf_packed *sound)
{
    static uint8_t stored[5 * RF_FRAME_SIZE];
    size_t size = (size_t)sink->stored;
    struct stat status;
    REQUIRE(fstat(sink->file.fd, &status) == 0 &&
            (size_t)status.st_size == size);
    REQUIRE(size <= sound->size && size <= sink->file.size);
    REQUIRE(size % RF_FRAME_SIZE == 0 || size == sound->size);
    REQUIRE_OK(rf_read_at(stored, sink->file.fd, size, 0, "the body", &err));
    REQUIRE(memcmp(stored, sound->bytes, size) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static uint8_t content[UINT16_MAX];
    script s;
    if (size < sizeof s)
        return 0;
    memcpy(&s, data, sizeof s);
    for (size_t at = 0; at < s.content; at += size)
        memcpy(content + at, data, rf_min(size, s.content - at));
    rf_packed body = fuzz_frames(content, s.content);
    bool damaged = s.flipped && s.place < body.size;
    int64_t told = (int64_t)body.size + s.misreported;
    rf_frame_sink sink = {fuzz_empty_file(told > 0 ? (uint64_t)told : 0)};

    if (damaged)
        body.bytes[s.place] ^= s.flipped;
    bool taken = true;
    for (size_t at = 0, step; taken && at < body.size; at += step) {
        step = rf_min(s.piece + 1U, body.size - at);
        taken = fuzz_accepted(
            rf_frame_sink_take(&sink, body.bytes + at, step, &err));
    }
    if (damaged)
        body.bytes[s.place] ^= s.flipped;

    check_stored(&sink, &body);
    if (!s.misreported)
        REQUIRE(taken == !damaged &&
                sink.stored == (damaged
                                    ? s.place / RF_FRAME_SIZE * RF_FRAME_SIZE
                                    : body.size));
    free(body.bytes);
    return 0;
}
