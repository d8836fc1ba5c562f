#include "formats/archive.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "core/memory.h"
#include "formats/expansion.h"
#include "formats/temp_folder.h"

#define BLOCK_BYTES 65536

/* What a file and a folder count as, beside their contents. */
#define FILE_BYTES 512
#define FOLDER_BYTES 4096

struct rf_unpacked {
    rf_path archive;
    rf_temp_folder *folder;
};

/* An archive being read. */
typedef struct {
    const char *path;
    struct archive *archive;
    gzFile gzip; /* libarchive would not check gzip's checksum; zlib does */
    locale_t utf8, previous;
    const rf_temp_folder *folder;
    uint64_t bytes, most; /* unpacked so far, and the limit on its expansion */
    char input[BLOCK_BYTES], output[BLOCK_BYTES];
} walk;

static la_ssize_t inflate_block(struct archive *archive, void *context,
                                const void **block)
{
    walk *w = context;
    int code, got = gzread(w->gzip, w->input, sizeof w->input);
    gzerror(w->gzip, &code);
    *block = w->input;
    if (got > 0 || code == Z_OK)
        return got;
    archive_set_error(archive, EILSEQ, "%s",
                      code == Z_BUF_ERROR ? "its gzip data end early"
                                          : "its gzip data do not check out");
    return -1;
}

static void walk_close(walk *w)
{
    if (!w)
        return;
    archive_read_free(w->archive);
    if (w->gzip)
        gzclose(w->gzip);
    if (w->utf8) {
        uselocale(w->previous);
        freelocale(w->utf8);
    }
    free(w);
}

/* `w` starts zeroed, and is to be closed whatever the outcome. If the file is
 * no archive, the first header says so. */
static rf_status walk_start(walk *w, const char *path, rf_error *err)
{
    w->path = path;
    /* libarchive gives names in the thread's locale, or not at all. */
    w->utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    if (w->utf8)
        w->previous = uselocale(w->utf8);
    w->archive = archive_read_new();
    w->gzip = gzopen(path, "rbe");
    if (!w->archive)
        return rf_fail_nomem(err);
    if (!w->gzip)
        return rf_fail_errno(err, "read", path);
    archive_read_support_filter_bzip2(w->archive);
    archive_read_support_filter_xz(w->archive);
    archive_read_support_filter_zstd(w->archive);
    archive_read_support_format_tar(w->archive);
    archive_read_support_format_zip(w->archive);
    int opened =
        gzdirect(w->gzip)
            ? archive_read_open_filename(w->archive, path, BLOCK_BYTES)
            : archive_read_open(w->archive, w, NULL, inflate_block, NULL);
    if (opened != ARCHIVE_OK) {
        archive_read_free(w->archive);
        w->archive = NULL;
    }
    return RF_OK;
}

/* A warning is about a name's encoding or an attribute, not the contents. */
static int next_entry(struct archive_entry **entry, walk *w)
{
    int code = w->archive ? archive_read_next_header(w->archive, entry)
                          : ARCHIVE_FATAL;
    return code == ARCHIVE_WARN ? ARCHIVE_OK : code;
}

/* NumPy and PyTorch save their own files as zips. */
static bool is_one_document(walk *w, struct archive_entry *first)
{
    const char *name = archive_entry_pathname(first);
    return name &&
           (archive_format(w->archive) & ARCHIVE_FORMAT_BASE_MASK) ==
               ARCHIVE_FORMAT_ZIP &&
           ((rf_text_ends_with(name, ".npy") && !strchr(name, '/')) ||
            rf_text_ends_with(name, "/data.pkl"));
}

rf_status rf_unpack_detect(bool *is_archive, const char *path, rf_error *err)
{
    struct stat info;
    *is_archive = false;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode))
        return RF_OK;
    walk *w = rf_calloc(1, sizeof *w);
    rf_status st = w ? walk_start(w, path, err) : rf_fail_nomem(err);
    struct archive_entry *first;
    *is_archive = st == RF_OK && next_entry(&first, w) == ARCHIVE_OK &&
                  !is_one_document(w, first);
    walk_close(w);
    return st;
}

static rf_status damaged(const walk *w, rf_error *err)
{
    const char *why = w->archive ? archive_error_string(w->archive) : NULL;
    return rf_fail(err, RF_EINVAL,
                   "%s is truncated or damaged (%s); copy or download it again",
                   w->path, why ? why : "it cannot be unpacked");
}

static rf_status too_large(const walk *w, rf_error *err)
{
    return rf_fail(err, RF_EINVAL,
                   "%s unpacks to more than the limit of %zu files and %d GiB",
                   w->path, RF_MAX_UNPACKED_FILES,
                   (int)(RF_MAX_UNPACKED_BYTES >> 30));
}

static rf_status check_room(const walk *w, uint64_t bytes, rf_error *err)
{
    if (bytes > RF_MAX_UNPACKED_BYTES - w->bytes)
        return too_large(w, err);
    return bytes <= w->most - w->bytes
               ? RF_OK
               : rf_fail_expansion(err, w->path, "unpack it first");
}

static rf_status count_bytes(walk *w, uint64_t bytes, rf_error *err)
{
    RF_TRY(check_room(w, bytes, err));
    w->bytes += bytes;
    return RF_OK;
}

static rf_status check_name(const walk *w, const char *name, rf_error *err)
{
    if (!name)
        return rf_fail(
            err, RF_EINVAL,
            "%s holds a name in an unknown encoding; unpack it first", w->path);
    bool leads_out = name[0] == '/';
    int depth = 0;
    for (const char *part = name; *part; part += strspn(part, "/"), depth++) {
        size_t length = strcspn(part, "/");
        leads_out |= length == 2 && strncmp(part, "..", 2) == 0;
        part += length;
    }
    if (leads_out)
        return rf_fail(err, RF_EINVAL,
                       "%s: the name '%s' leads out of the archive", w->path,
                       name);
    if (depth > RF_TEMP_FOLDER_MAX_DEPTH)
        return rf_fail(err, RF_EINVAL, "%s has a name more than %d levels deep",
                       w->path, RF_TEMP_FOLDER_MAX_DEPTH);
    return RF_OK;
}

/* Drops the contents if `fd` is negative. */
static rf_status copy_contents(int fd, walk *w, const char *path, rf_error *err)
{
    for (;;) {
        la_ssize_t got =
            archive_read_data(w->archive, w->output, sizeof w->output);
        if (got <= 0)
            return got ? damaged(w, err) : RF_OK;
        RF_TRY(count_bytes(w, (uint64_t)got, err));
        if (fd >= 0)
            RF_TRY(rf_write_all(fd, w->output, (size_t)got, path, err));
    }
}

/* Makes the folder before each slash in `name`. */
static rf_status make_folders(walk *w, const char *name, const char *path,
                              rf_error *err)
{
    rf_path partial;
    RF_TRY(rf_path_format(&partial, err, "%s", name));
    for (char *slash = partial.text; (slash = strchr(slash, '/'));
         *slash++ = '/') {
        *slash = '\0';
        if (mkdirat(w->folder->fd, partial.text, 0700) == 0)
            RF_TRY(count_bytes(w, FOLDER_BYTES, err));
        else if (errno != EEXIST)
            return rf_fail_errno(err, "create the folder of", path);
    }
    return RF_OK;
}

/* A member that is compressed itself counts at its full size too, or the two
 * ratios would multiply. */
static rf_status count_nested(walk *w, int fd, const char *path, rf_error *err)
{
    char magic[2];
    if (pread(fd, magic, 2, 0) != 2 ||
        (memcmp(magic, "\x1F\x8B", 2) != 0 && memcmp(magic, "PK", 2) != 0))
        return RF_OK;
    uint64_t size;
    RF_TRY(rf_expansion_measure(&size, path, w->most - w->bytes, err));
    return count_bytes(w, size, err);
}

/* As with tar, a later file replaces an earlier one of its name. */
static rf_status write_file(walk *w, const char *name, const char *path,
                            rf_error *err)
{
    int flags = O_RDWR | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC;
    int fd = openat(w->folder->fd, name, flags, 0600);
    if (fd < 0 && errno == ENOENT) {
        RF_TRY(make_folders(w, name, path, err));
        fd = openat(w->folder->fd, name, flags, 0600);
    }
    if (fd < 0)
        return rf_fail_errno(err, "write", path);
    rf_status st = copy_contents(fd, w, path, err);
    if (st == RF_OK)
        st = count_nested(w, fd, path, err);
    if (close(fd) != 0 && st == RF_OK)
        st = rf_fail_errno(err, "write", path);
    return st;
}

static rf_status unpack_entry(walk *w, struct archive_entry *entry,
                              rf_error *err)
{
    const char *name = archive_entry_pathname(entry);
    RF_TRY(check_name(w, name, err));
    RF_TRY(count_bytes(w, FILE_BYTES, err));
    RF_TRY(check_room(w, (uint64_t)archive_entry_size(entry), err));
    if (strncmp(name, "__MACOSX/", 9) == 0) /* the Finder's resource forks */
        return copy_contents(-1, w, name, err);
    bool is_folder = archive_entry_filetype(entry) == AE_IFDIR;
    if (archive_entry_hardlink(entry) ||
        !(is_folder || archive_entry_filetype(entry) == AE_IFREG))
        return rf_fail(err, RF_EINVAL,
                       "%s: '%s' is a link or a device, not a file; unpack the "
                       "archive first",
                       w->path, name);
    if (archive_entry_is_encrypted(entry))
        return rf_fail(err, RF_EINVAL, "%s needs a password; unpack it first",
                       w->path);
    rf_path path, as_folder;
    RF_TRY(rf_path_join(&path, w->folder->path.text, name, err));
    if (!is_folder)
        return write_file(w, name, path.text, err);
    RF_TRY(rf_path_format(&as_folder, err, "./%s/", name));
    RF_TRY(make_folders(w, as_folder.text, path.text, err));
    return copy_contents(-1, w, name, err);
}

static rf_status unpack_all(walk *w, const rf_temp_folder *folder,
                            rf_error *err)
{
    struct stat info;
    if (stat(w->path, &info) != 0)
        return rf_fail_errno(err, "read", w->path);
    w->folder = folder;
    w->most = rf_expansion_limit((uint64_t)info.st_size);
    struct archive_entry *entry;
    int code;
    for (size_t count = 0; (code = next_entry(&entry, w)) == ARCHIVE_OK;
         count++) {
        if (count == RF_MAX_UNPACKED_FILES)
            return too_large(w, err);
        RF_TRY(unpack_entry(w, entry, err));
    }
    if (code != ARCHIVE_EOF)
        return damaged(w, err);
    /* gzip's checksum comes after tar's padding. */
    const void *padding;
    for (la_ssize_t got = !gzdirect(w->gzip); got;) {
        got = inflate_block(w->archive, w, &padding);
        if (got < 0)
            return damaged(w, err);
        RF_TRY(count_bytes(w, (uint64_t)got, err));
    }
    return RF_OK;
}

rf_status rf_unpack_open(rf_unpacked **out, const char *path, rf_error *err)
{
    rf_unpacked made;
    RF_TRY(rf_path_format(&made.archive, err, "%s", path));
    rf_unpacked *unpacked = rf_malloc(1, sizeof *unpacked);
    rf_status st = unpacked ? rf_temp_folder_create(&made.folder, err)
                            : rf_fail_nomem(err);
    if (st != RF_OK) {
        free(unpacked);
        return st;
    }
    *unpacked = made;
    walk *w = rf_calloc(1, sizeof *w);
    st = w ? walk_start(w, path, err) : rf_fail_nomem(err);
    if (st == RF_OK)
        st = unpack_all(w, made.folder, err);
    walk_close(w);
    if (st != RF_OK) {
        rf_unpack_close(unpacked);
        return st;
    }
    *out = unpacked;
    return RF_OK;
}

void rf_unpack_close(rf_unpacked *unpacked)
{
    if (!unpacked)
        return;
    rf_temp_folder_destroy(unpacked->folder);
    free(unpacked);
}

const char *rf_unpack_folder(const rf_unpacked *unpacked)
{
    return unpacked->folder->path.text;
}

void rf_unpack_reword(rf_error *err, const rf_unpacked *unpacked)
{
    const char *folder = rf_unpack_folder(unpacked), *rest = err->message;
    rf_text text = {0};
    for (const char *at; (at = strstr(rest, folder));
         rest = at + strlen(folder))
        rf_text_append(&text, "%.*s%s", (int)(at - rest), rest,
                       unpacked->archive.text);
    rf_text_append(&text, "%s", rest);
    char *message = rf_text_finish(&text);
    if (message)
        rf_error_set(err, "%s", message);
    free(message);
}
