#include "formats/source.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "core/file.h"
#include "core/memory.h"

/* Deflate cannot shrink anything by more than this. */
#define MOST_COMPRESSION 1032

struct rf_source {
    const char *path;
    gzFile file;
    uint64_t position, most; /* `most` bounds the uncompressed size */
};

rf_status rf_source_open(rf_source **out, const char *path, rf_error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return rf_fail_errno(err, "read", path);
    struct stat info = {0};
    if (fstat(fd, &info) == 0 && S_ISDIR(info.st_mode)) {
        close(fd);
        return rf_fail(err, RF_EINVAL, "%s is a folder, not a file", path);
    }
    rf_source *source = rf_calloc(1, sizeof *source);
    gzFile file = source ? gzdopen(fd, "rb") : NULL;
    if (!file) {
        close(fd);
        free(source);
        return rf_fail_nomem(err);
    }
    source->path = path;
    source->file = file;
    source->most =
        S_ISREG(info.st_mode)
            ? (uint64_t)info.st_size * (gzdirect(file) ? 1 : MOST_COMPRESSION)
            : UINT64_MAX;
    *out = source;
    return RF_OK;
}

void rf_source_close(rf_source *source)
{
    if (!source)
        return;
    gzclose(source->file);
    free(source);
}

static rf_status truncated(const rf_source *source, uint64_t missing,
                           rf_error *err)
{
    return rf_fail(err, RF_EINVAL,
                   "%s is truncated: %" PRIu64
                   " or more bytes are missing; copy or download it again",
                   source->path, missing);
}

rf_status rf_source_expect(const rf_source *source, uint64_t count,
                           rf_error *err)
{
    uint64_t left = source->most - source->position;
    return count <= left ? RF_OK : truncated(source, count - left, err);
}

/* Reads up to `count` bytes; fewer only at the end of the file. */
static rf_status read_some(size_t *got, void *out, rf_source *source,
                           size_t count, rf_error *err)
{
    *got = gzfread(out, 1, count, source->file);
    source->position += *got;
    int code;
    gzerror(source->file, &code);
    if (code == Z_OK)
        return RF_OK;
    if (code == Z_ERRNO)
        return rf_fail_errno(err, "read", source->path);
    if (code == Z_MEM_ERROR)
        return rf_fail_nomem(err);
    if (code == Z_BUF_ERROR)
        return truncated(source, 1, err);
    return rf_fail(err, RF_EINVAL,
                   "%s is damaged: its gzip data do not check out; copy or "
                   "download it again",
                   source->path);
}

rf_status rf_source_read(void *out, rf_source *source, size_t count,
                         rf_error *err)
{
    size_t got;
    RF_TRY(read_some(&got, out, source, count, err));
    return got == count ? RF_OK : truncated(source, count - got, err);
}

rf_status rf_source_finish(rf_source *source, rf_error *err)
{
    char extra;
    size_t got;
    RF_TRY(read_some(&got, &extra, source, 1, err));
    if (got)
        return rf_fail(err, RF_EINVAL,
                       "%s goes on past the %" PRIu64
                       " bytes that its header describes",
                       source->path, source->position - 1);
    return RF_OK;
}

static const char *recognize(const char *head, size_t length)
{
    static const struct {
        const char *start, *what;
    } impostors[] = {
        {"<!doctype", "a web page; download the file itself"},
        {"<html", "a web page; download the file itself"},
        {"<?xml", "a web page; download the file itself"},
        {"version https://git-lfs", "a Git LFS pointer; run 'git lfs pull'"},
    };
    if (length == 0)
        return "empty";
    bool zip = strncmp(head, "PK\3\4", 4) == 0;
    if (strncmp(head, "\x80\x02\x8a\x0a", 4) == 0 ||
        (zip && memmem(head, length, "data.pkl", 8)))
        return "a PyTorch pickle; convert it with "
               "safetensors.torch.save_file(torch.load(FILE), "
               "'model.safetensors')";
    if (zip || (length > 262 && strncmp(head + 257, "ustar", 5) == 0))
        return "an archive; unpack it first";
    head += strspn(head, " \t\r\n\xEF\xBB\xBF");
    for (size_t i = 0; i < RF_COUNT(impostors); i++)
        if (strncasecmp(head, impostors[i].start, strlen(impostors[i].start)) ==
            0)
            return impostors[i].what;
    return NULL;
}

rf_status rf_source_misfit(const char *path, const char *expected,
                           rf_error *err)
{
    char head[512] = {0};
    size_t length = 0;
    rf_source *source;
    RF_TRY(rf_source_open(&source, path, err));
    rf_status st = read_some(&length, head, source, sizeof head - 1, err);
    rf_source_close(source);
    if (st != RF_OK)
        return st;
    const char *what = recognize(head, length);
    return rf_fail(err, RF_EINVAL, "%s is not %s%s%s", path, expected,
                   what ? ": it is " : "", what ? what : "");
}

static rf_status read_rest(char **bytes, size_t *length, rf_source *source,
                           size_t limit, rf_error *err)
{
    for (size_t capacity = 16384; *length <= limit; capacity *= 4) {
        capacity = rf_min(capacity, limit + 1);
        char *larger = rf_malloc(capacity + 1, 1);
        if (!larger)
            return rf_fail_nomem(err);
        if (*bytes)
            memcpy(larger, *bytes, *length);
        free(*bytes);
        *bytes = larger;

        size_t got;
        RF_TRY(
            read_some(&got, larger + *length, source, capacity - *length, err));
        *length += got;
        larger[*length] = '\0';
        if (*length < capacity)
            return RF_OK;
    }
    return rf_fail(err, RF_EINVAL, "%s is larger than the limit of %zu MiB",
                   source->path, limit >> 20);
}

rf_status rf_source_slurp(char **out, size_t *length, const char *path,
                          size_t limit, rf_error *err)
{
    rf_source *source;
    RF_TRY(rf_source_open(&source, path, err));
    char *bytes = NULL;
    size_t count = 0;
    rf_status st = read_rest(&bytes, &count, source, limit, err);
    rf_source_close(source);
    if (st != RF_OK) {
        free(bytes);
        return st;
    }
    *out = bytes;
    *length = count;
    return RF_OK;
}
