/* Long bodies travel, and lie on disk, as frames: a fixed number of bytes, or
 * fewer in the last, each followed by its checksum. So a transfer can resume at
 * any frame, and nothing is believed before it has been checked. */
#ifndef RF_TRANSPORT_FRAMES_H
#define RF_TRANSPORT_FRAMES_H

#include "core/error.h"

#define RF_FRAME_CONTENT ((size_t)16384)
#define RF_FRAME_SIZE (RF_FRAME_CONTENT + sizeof(uint64_t))

/* From the size of some content to that of its frames, and back. The second is
 * 0 for a size that no frames have. */
uint64_t rf_frames_size(uint64_t content);
uint64_t rf_frames_content(uint64_t size);

/* Puts the checksum after a frame's content. It is XXH3, seeded with the key
 * plus the frame's index, so a frame is good in only one place of one body. */
void rf_frame_seal(uint8_t *frame, size_t content, uint64_t key,
                   uint64_t index);

/* A body of frames at the start of a file. */
typedef struct {
    int fd;
    uint64_t size, key;
    const char *path; /* for messages */
} rf_framed;

/* Reads content, from frames that it checks; RF_EINVAL if one is damaged. */
rf_status rf_framed_read(void *out, const rf_framed *file, uint64_t offset,
                         size_t count, rf_error *err);

/* Takes a body in pieces of any size, and stores each frame once it is whole
 * and sound. `stored` starts at a frame's boundary, and `held` at 0. */
typedef struct {
    rf_framed file;
    uint64_t stored;
    size_t held;
    uint8_t frame[RF_FRAME_SIZE];
} rf_frame_sink;

/* RF_EINVAL for a damaged frame, or for bytes past the end. */
rf_status rf_frame_sink_take(rf_frame_sink *sink, const void *bytes,
                             size_t count, rf_error *err);

#endif
