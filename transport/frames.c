#include "transport/frames.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "core/file.h"
#include "core/memory.h"

#define CHECKSUM (RF_FRAME_SIZE - RF_FRAME_CONTENT)

/* Some builds of xxHash have this too, which gives the same sums with the
 * processor's widest vectors. */
__attribute__((weak)) XXH64_hash_t
XXH3_64bits_withSeed_dispatch(const void *input, size_t length,
                              XXH64_hash_t seed);

static uint64_t checksum_of(const uint8_t *content, size_t size, uint64_t seed)
{
    return XXH3_64bits_withSeed_dispatch
               ? XXH3_64bits_withSeed_dispatch(content, size, seed)
               : XXH3_64bits_withSeed(content, size, seed);
}

uint64_t rf_frames_size(uint64_t content)
{
    return content +
           (content + RF_FRAME_CONTENT - 1) / RF_FRAME_CONTENT * CHECKSUM;
}

uint64_t rf_frames_content(uint64_t size)
{
    uint64_t last = size % RF_FRAME_SIZE;
    if (last > 0 && last <= CHECKSUM)
        return 0;
    return size / RF_FRAME_SIZE * RF_FRAME_CONTENT +
           (last ? last - CHECKSUM : 0);
}

void rf_frame_seal(uint8_t *frame, size_t content, uint64_t key, uint64_t index)
{
    uint64_t checksum = checksum_of(frame, content, key + index);
    memcpy(frame + content, &checksum, sizeof checksum);
}

/* The size of the frame that starts at `at`. */
static size_t size_at(const rf_framed *file, uint64_t at)
{
    return file->size - at < RF_FRAME_SIZE ? (size_t)(file->size - at)
                                           : RF_FRAME_SIZE;
}

static rf_status check_frame(const uint8_t *frame, const rf_framed *file,
                             uint64_t at, rf_error *err)
{
    size_t size = size_at(file, at);
    uint64_t checksum = size > CHECKSUM
                            ? checksum_of(frame, size - CHECKSUM,
                                          file->key + at / RF_FRAME_SIZE)
                            : 0;
    if (size <= CHECKSUM ||
        memcmp(frame + size - CHECKSUM, &checksum, CHECKSUM) != 0)
        return rf_fail(err, RF_EINVAL,
                       "the frame at byte %" PRIu64 " fails its checksum", at);
    return RF_OK;
}

rf_status rf_framed_read(void *out, const rf_framed *file, uint64_t offset,
                         size_t count, rf_error *err)
{
    uint64_t content = rf_frames_content(file->size);
    if (offset > content || count > content - offset)
        return rf_fail(err, RF_EINVAL,
                       "the body ends too soon, after %" PRIu64 " bytes",
                       file->size);
    for (uint8_t *to = out; count > 0;) {
        uint8_t frame[RF_FRAME_SIZE];
        uint64_t at = offset / RF_FRAME_CONTENT * RF_FRAME_SIZE;
        size_t skip = (size_t)(offset % RF_FRAME_CONTENT),
               step = rf_min(count, RF_FRAME_CONTENT - skip);
        RF_TRY(rf_read_at(frame, file->fd, size_at(file, at), at, file->path,
                          err));
        RF_TRY(check_frame(frame, file, at, err));
        memcpy(to, frame + skip, step);
        to += step;
        offset += step;
        count -= step;
    }
    return RF_OK;
}

rf_status rf_frame_sink_take(rf_frame_sink *sink, const void *bytes,
                             size_t count, rf_error *err)
{
    const rf_framed *file = &sink->file;
    if (count > file->size - sink->stored - sink->held)
        return rf_fail(err, RF_EINVAL,
                       "the body goes on past its %" PRIu64 " bytes",
                       file->size);
    for (const uint8_t *from = bytes; count > 0;) {
        size_t size = size_at(file, sink->stored),
               step = rf_min(count, size - sink->held);
        memcpy(sink->frame + sink->held, from, step);
        from += step;
        count -= step;
        sink->held = (sink->held + step) % size;
        if (sink->held > 0)
            break;
        RF_TRY(check_frame(sink->frame, file, sink->stored, err));
        RF_TRY(rf_write_at(file->fd, sink->frame, size, sink->stored,
                           file->path, err));
        rf_write_behind(file->fd, sink->stored, size);
        sink->stored += size;
    }
    return RF_OK;
}
