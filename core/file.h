/* Files that appear whole or not at all, and the folders that hold them. */
#ifndef RF_CORE_FILE_H
#define RF_CORE_FILE_H

#include <limits.h>

#include "core/text.h"

typedef struct {
    char text[PATH_MAX];
} rf_path;

rf_status rf_path_format(rf_path *out, rf_error *err, const char *format, ...)
    RF_PRINTF(3, 4);
rf_status rf_path_join(rf_path *out, const char *folder, const char *name,
                       rf_error *err);
rf_path rf_path_parent(const char *path);
const char *rf_path_name(const char *path); /* the part after the last slash */

/* These follow symbolic links. */
bool rf_path_exists(const char *path);
bool rf_path_is_folder(const char *path);
bool rf_path_is_same(const char *a, const char *b);

/* Fails with "cannot VERB PATH: REASON", taking the reason from errno. A path
 * that is wrong or forbidden is RF_EINVAL, anything else RF_EIO. */
rf_status rf_fail_errno(rf_error *err, const char *verb, const char *path);

rf_status rf_folder_create(const char *path, rf_error *err); /* with parents */
rf_status rf_folder_sync(const char *path, rf_error *err);

/* Removes the files in a folder, hidden ones too, as far as it can. */
void rf_folder_empty(const char *path);

/* Opens a new file in `folder` that is gone once it is closed. */
rf_status rf_file_nameless(int *fd, const char *folder, rf_error *err);

/* Adds the names in a folder, sorted, less those that begin with a dot. */
rf_status rf_folder_list(rf_strings *names, const char *path, rf_error *err);

rf_status rf_write_all(int fd, const void *bytes, size_t count,
                       const char *path, rf_error *err);

/* Exactly `count` bytes at `offset`; a file that is too short is RF_EINVAL. */
rf_status rf_read_at(void *out, int fd, size_t count, uint64_t offset,
                     const char *path, rf_error *err);
rf_status rf_write_at(int fd, const void *bytes, size_t count, uint64_t offset,
                      const char *path, rf_error *err);

/* Lets the disk start on each MiB that such a write has completed, so that a
 * sync at the end has little to wait for. */
void rf_write_behind(int fd, uint64_t offset, size_t count);

/* A file being written under a hidden name beside its final one. */
typedef struct {
    int fd;
    rf_path path, hidden;
    uint64_t size;
} rf_draft;

rf_status rf_draft_open(rf_draft *draft, const char *path, rf_error *err);
rf_status rf_draft_write(rf_draft *draft, const void *bytes, size_t count,
                         rf_error *err);

/* Ends an open draft. If `st` is RF_OK, it is synced and renamed into place,
 * and its folder synced; otherwise it is removed and `st` returned. Whatever
 * fails, the path holds its old contents or the whole of the new. */
rf_status rf_draft_close(rf_draft *draft, rf_status st, rf_error *err);

/* Removes the drafts of `path` that killed writers left. The caller must know
 * that no live one is writing it. */
void rf_draft_sweep(const char *path);

/* Writes `text` through a draft. */
rf_status rf_file_replace(const char *path, const char *text, rf_error *err);

/* The same for a secret: no one but its owner can ever open the file. */
rf_status rf_file_replace_private(const char *path, const char *text,
                                  rf_error *err);

#endif
