/* Where one parcel lies on its way in or out: a file of frames, and beside it a
 * label that says what they are. Frames are not synced. Whatever a crash has
 * left is checked before it is used, and at worst the work is done again. */
#ifndef RF_CLIENT_STASH_H
#define RF_CLIENT_STASH_H

#include "core/file.h"
#include "transport/frames.h"

/* It is stored as it lies in memory, so it has no padding. */
typedef struct {
    uint64_t subject; /* the caller's hash of what this is */
    uint64_t size,
        key;         /* of the frames; a size of 0 means that there are none */
    uint64_t digest; /* of an update, as rf_parcel_write gives it */
    uint64_t begun;  /* 1 once the server has had this update's first frame */
    char etag[128];  /* of a model */
} rf_stash_label;

typedef struct {
    int fd, label_fd;
    rf_stash_label label;
    rf_path path;
} rf_stash;

#define RF_STASH_CLOSED ((rf_stash){-1, -1})

/* Without a folder the stash is in memory. Close it whatever the outcome. */
rf_status rf_stash_open(rf_stash *stash, const char *folder, const char *name,
                        rf_error *err);
void rf_stash_close(rf_stash *stash);

rf_status rf_stash_empty(rf_stash *stash, rf_error *err);
rf_status rf_stash_relabel(rf_stash *stash, const rf_stash_label *label,
                           rf_error *err);

static inline rf_framed rf_stash_frames(const rf_stash *stash)
{
    return (rf_framed){stash->fd, stash->label.size, stash->label.key,
                       stash->path.text};
}

/* How many bytes of `subject` it holds, up to the first unsound frame. */
uint64_t rf_stash_sound_bytes(const rf_stash *stash, uint64_t subject);

/* Whether it holds the whole of the very update that was labelled `subject`. */
bool rf_stash_has_update(const rf_stash *stash, uint64_t subject);

#endif
