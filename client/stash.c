#include "client/stash.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The label is one frame with this key, so that a label of another format reads
 * as none, just as a torn one does. */
#define LABEL_FORMAT 1
#define CHECKSUM sizeof(uint64_t)
#define LABEL_BYTES (sizeof(rf_stash_label) + CHECKSUM)

static rf_status open_file(int *fd, const char *path, bool in_memory,
                           rf_error *err)
{
    *fd = in_memory
              ? memfd_create(path, MFD_CLOEXEC)
              : open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    return *fd >= 0 ? RF_OK : rf_fail_errno(err, "open", path);
}

rf_status rf_stash_open(rf_stash *stash, const char *folder, const char *name,
                        rf_error *err)
{
    rf_path label;
    RF_TRY(folder ? rf_path_join(&stash->path, folder, name, err)
                  : rf_path_format(&stash->path, err, "the %s", name));
    RF_TRY(rf_path_format(&label, err, "%s.label", stash->path.text));
    RF_TRY(open_file(&stash->fd, stash->path.text, !folder, err));
    RF_TRY(open_file(&stash->label_fd, label.text, !folder, err));

    rf_error ignored;
    rf_framed file = {stash->label_fd, LABEL_BYTES, LABEL_FORMAT, label.text};
    if (rf_framed_read(&stash->label, &file, 0, sizeof stash->label,
                       &ignored) != RF_OK)
        stash->label = (rf_stash_label){0};
    stash->label.etag[sizeof stash->label.etag - 1] = '\0';
    return RF_OK;
}

void rf_stash_close(rf_stash *stash)
{
    if (stash->fd >= 0)
        close(stash->fd);
    if (stash->label_fd >= 0)
        close(stash->label_fd);
}

/* All models have one key, so the frames of the last must be gone for good
 * before a label can name the next. */
rf_status rf_stash_empty(rf_stash *stash, rf_error *err)
{
    stash->label = (rf_stash_label){0};
    if (lseek(stash->fd, 0, SEEK_END) == 0 &&
        lseek(stash->label_fd, 0, SEEK_END) == 0)
        return RF_OK;
    if (ftruncate(stash->fd, 0) != 0 || fsync(stash->fd) != 0 ||
        ftruncate(stash->label_fd, 0) != 0)
        return rf_fail_errno(err, "empty", stash->path.text);
    return RF_OK;
}

rf_status rf_stash_relabel(rf_stash *stash, const rf_stash_label *label,
                           rf_error *err)
{
    uint8_t frame[LABEL_BYTES];
    memcpy(frame, label, sizeof *label);
    rf_frame_seal(frame, sizeof *label, LABEL_FORMAT, 0);
    RF_TRY(rf_write_at(stash->label_fd, frame, sizeof frame, 0,
                       stash->path.text, err));
    stash->label = *label;
    return RF_OK;
}

static uint64_t scan(uint64_t *digest, const rf_stash *stash, uint64_t subject)
{
    rf_framed file = rf_stash_frames(stash);
    uint64_t at = 0;
    while (stash->label.subject == subject && at < file.size) {
        uint64_t end = file.size - at < RF_FRAME_SIZE ? file.size
                                                      : at + RF_FRAME_SIZE,
                 checksum;
        uint8_t first; /* reading it checks the whole frame */
        rf_error ignored;
        if (rf_framed_read(&first, &file, rf_frames_content(at), 1, &ignored) ||
            rf_read_at(&checksum, file.fd, CHECKSUM, end - CHECKSUM, file.path,
                       &ignored))
            break;
        *digest ^= checksum;
        at = end;
    }
    return at;
}

uint64_t rf_stash_sound_bytes(const rf_stash *stash, uint64_t subject)
{
    return scan(&(uint64_t){0}, stash, subject);
}

bool rf_stash_has_update(const rf_stash *stash, uint64_t subject)
{
    uint64_t digest = 0, sound = scan(&digest, stash, subject);
    return sound > 0 && sound == stash->label.size &&
           digest == stash->label.digest;
}
