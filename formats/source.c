#include "formats/source.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "core/file.h"
#include "core/memory.h"
#include "formats/expansion.h"

/* Deflate cannot shrink anything by more than this. */
#define MOST_COMPRESSION 1032

/* Enough to recognise a file by; tar has its mark furthest in. */
#define HEAD_BYTES 512

struct rf_source {
    const char *path;
    FILE *plain; /* one of these two is open */
    gzFile packed;
    uint64_t position, most; /* `most` bounds the uncompressed size */
    uint64_t allowed;        /* by the limit on expansion */
};

/* zlib goes by two bytes, which the length of a safetensors header can match.
 * Only a pipe, which cannot be peeked at, is left to its judgement. */
static bool attach(rf_source *source, int fd, const struct stat *info)
{
    char magic[3];
    source->most = source->allowed = UINT64_MAX;
    if (S_ISREG(info->st_mode)) {
        source->most = (uint64_t)info->st_size;
        if (pread(fd, magic, 3, 0) != 3 ||
            memcmp(magic, "\x1F\x8B\x08", 3) != 0) {
            source->plain = fdopen(fd, "rb");
            return source->plain != NULL;
        }
        source->allowed = rf_expansion_limit(source->most);
        source->most *= MOST_COMPRESSION;
    }
    source->packed = gzdopen(fd, "rb");
    return source->packed != NULL;
}

static rf_status open_file(rf_source *source, rf_error *err)
{
    int fd = open(source->path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return rf_fail_errno(err, "read", source->path);
    struct stat info = {0};
    rf_status st = RF_OK;
    if (fstat(fd, &info) == 0 && S_ISDIR(info.st_mode))
        st =
            rf_fail(err, RF_EINVAL, "%s is a folder, not a file", source->path);
    else if (!attach(source, fd, &info))
        st = rf_fail_nomem(err);
    if (st != RF_OK)
        close(fd);
    return st;
}

rf_status rf_source_open(rf_source **out, const char *path, rf_error *err)
{
    rf_source *source = rf_malloc(1, sizeof *source);
    if (!source)
        return rf_fail_nomem(err);
    *source = (rf_source){.path = path};
    rf_status st = open_file(source, err);
    if (st != RF_OK) {
        free(source);
        return st;
    }
    *out = source;
    return RF_OK;
}

void rf_source_close(rf_source *source)
{
    if (!source)
        return;
    if (source->plain)
        fclose(source->plain);
    else
        gzclose(source->packed);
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

static rf_status check_expansion(const rf_source *source, uint64_t size,
                                 rf_error *err)
{
    return size <= source->allowed
               ? RF_OK
               : rf_fail_expansion(err, source->path, "run gunzip on it");
}

rf_status rf_source_expect(const rf_source *source, uint64_t count,
                           rf_error *err)
{
    uint64_t left = source->most - source->position;
    return count <= left
               ? check_expansion(source, source->position + count, err)
               : truncated(source, count - left, err);
}

rf_status rf_source_read_some(size_t *got, void *out, rf_source *source,
                              size_t count, rf_error *err)
{
    int code;
    if (source->plain) {
        *got = fread(out, 1, count, source->plain);
        code = ferror(source->plain) ? Z_ERRNO : Z_OK;
    } else {
        *got = gzfread(out, 1, count, source->packed);
        gzerror(source->packed, &code);
    }
    source->position += *got;
    if (code == Z_OK)
        return check_expansion(source, source->position, err);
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
    RF_TRY(rf_source_read_some(&got, out, source, count, err));
    return got == count ? RF_OK : truncated(source, count - got, err);
}

rf_status rf_source_defer(int *fd, uint64_t *offset, rf_source *source,
                          uint64_t count, rf_error *err)
{
    RF_TRY(rf_source_expect(source, count, err));
    *fd = -1;
    if (!source->plain)
        return RF_OK;
    *offset = source->position;
    source->position += count;
    if (fseeko(source->plain, (off_t)source->position, SEEK_SET) == 0)
        *fd = fcntl(fileno(source->plain), F_DUPFD_CLOEXEC, 0);
    return *fd >= 0 ? RF_OK : rf_fail_errno(err, "read", source->path);
}

rf_status rf_source_finish(rf_source *source, rf_error *err)
{
    char extra;
    size_t got;
    RF_TRY(rf_source_read_some(&got, &extra, source, 1, err));
    if (got)
        return rf_fail(err, RF_EINVAL,
                       "%s goes on past the %" PRIu64
                       " bytes that its header describes",
                       source->path, source->position - 1);
    return RF_OK;
}

/* `head` is the start of a file, padded with zeros. */
static const char *recognize(const char head[HEAD_BYTES])
{
    /* save_model, unlike save_file, keeps tied weights tied. */
    static const char pickle[] =
        "a PyTorch pickle; convert it, or all its parts at once, with: "
        "python -c \"import sys,types,torch,safetensors.torch as s; "
        "d={k:v for f in sys.argv[1:] for k,v in torch.load(f,'cpu').items()}; "
        "s.save_model(types.SimpleNamespace(state_dict=d.copy),"
        "sys.argv[1]+'.safetensors')\" FILE";
    static const char archive[] = "an archive; unpack it first";
    static const char page[] = "a web page; download the file itself";
    static const struct {
        size_t offset;
        const char *magic, *what;
    } impostors[] = {
        {0, "<!doctype", page},
        {0, "<html", page},
        {0, "<?xml", page},
        {0, "version https://git-lfs", "a Git LFS pointer; run 'git lfs pull'"},
        {0, "\x80\x02\x8A\x0A", pickle},
        {0, "\x80\x02}", "a Python pickle"},
        {0, "\x80\x03}", "a Python pickle"},
        {0, "\x80\x04\x95", "a Python pickle"},
        {0, "\x80\x05\x95", "a Python pickle"},
        {0, "\x93NUMPY", "a NumPy array"},
        {0, "\x1F\x8B\x08", "compressed twice; run gunzip on it"},
        {0, "PK\3\4", archive},
        {0, "BZh", archive},
        {0, "7z\xBC\xAF", archive},
        {0, "\x28\xB5\x2F\xFD", archive}, /* Zstandard */
        {1, "7zXZ", archive},
        {257, "ustar", archive},
        {0, "GIF8", "a GIF image"},
        {4, "ftypavif", "an AVIF image"},
        {4, "ftypheic", "a HEIC image"},
        {8, "WEBP", "a WebP image"},
    };
    if (strncmp(head, "PK", 2) == 0 && memmem(head, HEAD_BYTES, "data.pkl", 8))
        return pickle;
    const char *text = head + strspn(head, " \t\r\n\xEF\xBB\xBF");
    for (size_t i = 0; i < RF_COUNT(impostors); i++) {
        const char *magic = impostors[i].magic;
        const char *at = *magic == '<' ? text : head + impostors[i].offset;
        if (strncasecmp(at, magic, strlen(magic)) == 0)
            return impostors[i].what;
    }
    return NULL;
}

rf_status rf_source_peek(void *out, size_t *length, const char *path,
                         size_t most, rf_error *err)
{
    rf_source *source;
    RF_TRY(rf_source_open(&source, path, err));
    rf_status st = rf_source_read_some(length, out, source, most, err);
    rf_source_close(source);
    return st;
}

bool rf_source_is_file(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode);
}

rf_status rf_source_misfit(const char *path, const char *expected,
                           rf_error *err)
{
    const char *what = NULL;
    if (rf_source_is_file(path)) {
        char head[HEAD_BYTES] = {0};
        size_t length;
        RF_TRY(rf_source_peek(head, &length, path, sizeof head - 1, err));
        what = length ? recognize(head) : "empty";
    }
    return rf_fail(err, RF_EINVAL, "%s is not %s%s%s", path, expected,
                   what ? ": it is " : "", what ? what : "");
}

static rf_status too_large(const rf_source *source, size_t limit, rf_error *err)
{
    return rf_fail(err, RF_EINVAL, "%s is larger than the limit of %g MiB",
                   source->path, (double)limit / (1 << 20));
}

/* Finds the size of a compressed file by reading it through, so that one that
 * is refused has taken no memory. */
static rf_status measure(rf_source *source, size_t limit, rf_error *err)
{
    char block[16384];
    for (size_t got = sizeof block;
         got == sizeof block && source->position <= limit;)
        RF_TRY(rf_source_read_some(&got, block, source, sizeof block, err));
    source->most = source->position;
    source->position = 0;
    return gzrewind(source->packed) == 0
               ? RF_OK
               : rf_fail_errno(err, "read", source->path);
}

static rf_status read_rest(char **bytes, size_t *length, rf_source *source,
                           size_t limit, rf_error *err)
{
    bool is_pipe = source->most == UINT64_MAX;
    if (!is_pipe && source->packed)
        RF_TRY(measure(source, limit, err));
    if (!is_pipe && source->most > limit)
        return too_large(source, limit, err);
    size_t capacity = is_pipe ? 16384 : (size_t)source->most + 1;
    for (; *length <= limit; capacity *= 4) {
        capacity = rf_min(capacity, limit + 1);
        char *larger = rf_malloc(capacity + 1, 1);
        if (!larger)
            return rf_fail_nomem(err);
        if (*bytes)
            memcpy(larger, *bytes, *length);
        free(*bytes);
        *bytes = larger;

        size_t got;
        RF_TRY(rf_source_read_some(&got, larger + *length, source,
                                   capacity - *length, err));
        *length += got;
        larger[*length] = '\0';
        if (*length < capacity)
            return RF_OK;
    }
    return too_large(source, limit, err);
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
