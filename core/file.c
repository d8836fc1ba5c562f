#include "core/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

rf_status rf_path_format(rf_path *out, rf_error *err, const char *format, ...)
{
    rf_path path;
    va_list args;
    va_start(args, format);
    int length = vsnprintf(path.text, sizeof path.text, format, args);
    va_end(args);
    if (length < 0 || (size_t)length >= sizeof path.text)
        return rf_fail(err, RF_EINVAL, "the path %.80s... is too long",
                       path.text);
    *out = path;
    return RF_OK;
}

rf_status rf_path_join(rf_path *out, const char *folder, const char *name,
                       rf_error *err)
{
    return rf_path_format(out, err, "%s%s%s", folder,
                          rf_text_ends_with(folder, "/") ? "" : "/", name);
}

const char *rf_path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

rf_path rf_path_parent(const char *path)
{
    rf_path parent = {"."};
    int length = (int)(rf_path_name(path) - path);
    if (length > 0)
        snprintf(parent.text, sizeof parent.text, "%.*s",
                 length > 1 ? length - 1 : 1, path);
    return parent;
}

bool rf_path_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

bool rf_path_is_folder(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

rf_status rf_fail_errno(rf_error *err, const char *verb, const char *path)
{
    int code = errno;
    bool bad_path = code == ENOENT || code == ENOTDIR || code == EISDIR ||
                    code == EACCES || code == ELOOP || code == ENAMETOOLONG;
    bool full = code == ENOSPC || code == EDQUOT;
    rf_error_set(err, "cannot %s %s: %s%s", verb, path, strerror(code),
                 full ? "; free some space and try again" : "");
    return bad_path ? RF_EINVAL : RF_EIO;
}

rf_status rf_folder_sync(const char *path, rf_error *err)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return rf_fail_errno(err, "open", path);
    /* Some network file systems have no such operation, and say EINVAL. */
    rf_status st = fsync(fd) == 0 || errno == EINVAL
                       ? RF_OK
                       : rf_fail_errno(err, "sync", path);
    close(fd);
    return st;
}

static rf_status create_one_folder(const char *path, rf_error *err)
{
    if (mkdir(path, 0777) == 0)
        return rf_folder_sync(rf_path_parent(path).text, err);
    int code = errno;
    if (rf_path_is_folder(path))
        return RF_OK;
    errno = code == EEXIST ? ENOTDIR : code;
    return rf_fail_errno(err, "create the folder", path);
}

rf_status rf_folder_create(const char *path, rf_error *err)
{
    if (!*path)
        return rf_fail(err, RF_EINVAL, "a folder's name cannot be empty");
    rf_path partial;
    RF_TRY(rf_path_format(&partial, err, "%s/", path));
    for (char *slash = partial.text; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        RF_TRY(create_one_folder(partial.text, err));
        *slash = '/';
    }
    return RF_OK;
}

rf_status rf_folder_list(rf_strings *names, const char *path, rf_error *err)
{
    DIR *folder = opendir(path);
    if (!folder)
        return rf_fail_errno(err, "read", path);
    rf_status st = RF_OK;
    while (st == RF_OK) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (!entry) {
            st = errno ? rf_fail_errno(err, "read", path) : RF_OK;
            break;
        }
        if (entry->d_name[0] != '.')
            st = rf_strings_add(names, entry->d_name, err);
    }
    closedir(folder);
    rf_strings_sort(names);
    return st;
}

rf_status rf_write_all(int fd, const void *bytes, size_t count,
                       const char *path, rf_error *err)
{
    for (size_t done = 0; done < count;) {
        ssize_t written = write(fd, (const char *)bytes + done, count - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            return rf_fail_errno(err, "write", path);
    }
    return RF_OK;
}

rf_status rf_read_at(void *out, int fd, size_t count, uint64_t offset,
                     const char *path, rf_error *err)
{
    for (size_t done = 0; done < count;) {
        ssize_t got =
            pread(fd, (char *)out + done, count - done, (off_t)(offset + done));
        if (got > 0)
            done += (size_t)got;
        else if (got == 0)
            return rf_fail(err, RF_EINVAL, "%s is truncated", path);
        else if (errno != EINTR)
            return rf_fail_errno(err, "read", path);
    }
    return RF_OK;
}

rf_status rf_write_at(int fd, const void *bytes, size_t count, uint64_t offset,
                      const char *path, rf_error *err)
{
    for (size_t done = 0; done < count;) {
        ssize_t written = pwrite(fd, (const char *)bytes + done, count - done,
                                 (off_t)(offset + done));
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            return rf_fail_errno(err, "write", path);
    }
    return RF_OK;
}

/* A draft of NAME is called .NAME.draft-PID. */
static rf_status draft_stem(rf_path *out, const char *path, rf_error *err)
{
    return rf_path_format(out, err, "%s/.%.200s.draft-",
                          rf_path_parent(path).text, rf_path_name(path));
}

void rf_write_behind(int fd, uint64_t offset, size_t count)
{
    const uint64_t stride = (uint64_t)1 << 20;
    uint64_t first = offset / stride * stride,
             end = (offset + count) / stride * stride;
    if (first < end) /* any failure is for the last sync to report */
        (void)sync_file_range(fd, (off_t)first, (off_t)(end - first),
                              SYNC_FILE_RANGE_WRITE);
}

static rf_status open_draft(rf_draft *draft, const char *path, mode_t most,
                            rf_error *err)
{
    /* Renaming over a device or a pipe would replace it, not write to it. */
    struct stat info;
    bool replacing = stat(path, &info) == 0;
    if (replacing && !S_ISREG(info.st_mode))
        return rf_fail(err, RF_EINVAL,
                       "cannot write %s: it exists and is not a regular file",
                       path);

    RF_TRY(rf_path_format(&draft->path, err, "%s", path));
    RF_TRY(draft_stem(&draft->hidden, path, err));
    RF_TRY(rf_path_format(&draft->hidden, err, "%s%ld", draft->hidden.text,
                          (long)getpid()));
    draft->size = 0;
    /* A file that its owner made private stays so. */
    mode_t mode = replacing ? (info.st_mode & 0666) | S_IWUSR : 0666;
    draft->fd = open(draft->hidden.text,
                     O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC,
                     mode & most);
    return draft->fd >= 0 ? RF_OK : rf_fail_errno(err, "write", path);
}

rf_status rf_draft_open(rf_draft *draft, const char *path, rf_error *err)
{
    return open_draft(draft, path, 0666, err);
}

rf_status rf_draft_write(rf_draft *draft, const void *bytes, size_t count,
                         rf_error *err)
{
    RF_TRY(rf_write_all(draft->fd, bytes, count, draft->path.text, err));
    rf_write_behind(draft->fd, draft->size, count);
    draft->size += count;
    return RF_OK;
}

rf_status rf_draft_close(rf_draft *draft, rf_status st, rf_error *err)
{
    const char *path = draft->path.text;
    if (st == RF_OK && fsync(draft->fd) != 0)
        st = rf_fail_errno(err, "write", path);
    if (close(draft->fd) != 0 && st == RF_OK)
        st = rf_fail_errno(err, "write", path);
    if (st == RF_OK && rename(draft->hidden.text, path) != 0)
        st = rf_fail_errno(err, "write", path);
    if (st != RF_OK) {
        unlink(draft->hidden.text);
        return st;
    }
    return rf_folder_sync(rf_path_parent(path).text, err);
}

static void remove_beginning_with(const char *prefix, const char *path)
{
    DIR *folder = opendir(path);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (strncmp(entry->d_name, prefix, strlen(prefix)) == 0)
            unlinkat(dirfd(folder), entry->d_name, 0);
    closedir(folder);
}

void rf_folder_empty(const char *path)
{
    remove_beginning_with("", path);
}

void rf_draft_sweep(const char *path)
{
    rf_path stem;
    rf_error ignored;
    if (draft_stem(&stem, path, &ignored) == RF_OK)
        remove_beginning_with(rf_path_name(stem.text),
                              rf_path_parent(path).text);
}

rf_status rf_file_nameless(int *fd, const char *folder, rf_error *err)
{
    rf_path path;
    RF_TRY(rf_path_join(&path, folder, ".nameless-XXXXXX", err));
    int opened = mkostemp(path.text, O_CLOEXEC);
    if (opened < 0)
        return rf_fail_errno(err, "write in", folder);
    unlink(path.text);
    *fd = opened;
    return RF_OK;
}

static rf_status replace(const char *path, const char *text, mode_t most,
                         rf_error *err)
{
    rf_draft draft;
    RF_TRY(open_draft(&draft, path, most, err));
    return rf_draft_close(&draft,
                          rf_draft_write(&draft, text, strlen(text), err), err);
}

rf_status rf_file_replace(const char *path, const char *text, rf_error *err)
{
    return replace(path, text, 0666, err);
}

rf_status rf_file_replace_private(const char *path, const char *text,
                                  rf_error *err)
{
    return replace(path, text, 0600, err);
}

bool rf_path_is_same(const char *a, const char *b)
{
    struct stat left, right;
    return stat(a, &left) == 0 && stat(b, &right) == 0 &&
           left.st_dev == right.st_dev && left.st_ino == right.st_ino;
}
