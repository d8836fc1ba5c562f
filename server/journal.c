#include "server/journal.h"

#include <assert.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "core/memory.h"

/* Most records are far shorter than the first. A line past the second is
 * damage. */
#define LINE_BYTES ((size_t)8192)
#define LONGEST_LINE_BYTES ((size_t)128 << 20)

struct rf_journal {
    int fd;
    off_t followed;
    rf_path path;
};

rf_status rf_journal_open(rf_journal **out, const char *folder,
                          const char *name, bool secret, rf_error *err)
{
    rf_path path;
    RF_TRY(rf_path_join(&path, folder, name, err));
    int fd =
        open(path.text, O_RDONLY | O_CREAT | O_CLOEXEC, secret ? 0600 : 0666);
    if (fd < 0)
        return rf_fail_errno(err, "open", path.text);
    fsync(fd); /* a writer may have been killed before it could */
    rf_journal *journal = rf_malloc(1, sizeof *journal);
    if (!journal) {
        close(fd);
        return rf_fail_nomem(err);
    }
    *journal = (rf_journal){fd, 0, path};
    *out = journal;
    return RF_OK;
}

void rf_journal_close(rf_journal *journal)
{
    if (journal)
        close(journal->fd);
    free(journal);
}

/* `line` begins with a newline, which is needed only to end a torn one. */
static rf_status append_line(int fd, const char *line, const char *path,
                             rf_error *err)
{
    flock(fd, LOCK_EX);
    char last = '\n';
    off_t end = lseek(fd, 0, SEEK_END);
    rf_status st = end > 0
                       ? rf_read_at(&last, fd, 1, (uint64_t)end - 1, path, err)
                       : RF_OK;
    line += last == '\n';
    if (st == RF_OK)
        st = rf_write_all(fd, line, strlen(line), path, err);
    flock(fd, LOCK_UN);
    return st;
}

rf_status rf_journal_append(rf_journal *journal, json_t *record, bool durable,
                            rf_error *err)
{
    const char *path = journal->path.text;
    char *text = rf_json_finish(record),
         *line = text ? rf_format("\n%s\n", text) : NULL;
    free(text);
    if (!line)
        return rf_fail_nomem(err);
    int fd = open(path, O_RDWR | O_APPEND | O_CLOEXEC); /* a lock of its own */
    rf_status st = fd < 0 ? rf_fail_errno(err, "write", path)
                          : append_line(fd, line, path, err);
    if (st == RF_OK && durable && fsync(fd) != 0)
        st = rf_fail_errno(err, "write", path);
    if (fd >= 0)
        close(fd);
    free(line);
    return st;
}

typedef struct {
    rf_record_fn *take;
    void *context;
    bool to_the_end; /* a last line needs no newline */
} reader;

static rf_status take_line(const rf_journal *journal, const char *line,
                           size_t length, reader r, rf_error *err)
{
    if (length == 0)
        return RF_OK;
    size_t mark = length >= 3 && memcmp(line, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    json_t *record = NULL;
    if (rf_json_load(&record, line + mark, length - mark, err) == RF_ENOMEM)
        return RF_ENOMEM;
    rf_status st =
        json_is_object(record) ? r.take(record, r.context, err) : RF_OK;
    json_decref(record);
    return st == RF_OK ? st : rf_fail_in(err, st, "%s", journal->path.text);
}

/* Takes the whole lines of the next `size` bytes, and says if there were that
 * many. */
static rf_status follow_some(bool *more, rf_journal *journal, char *bytes,
                             size_t size, reader r, rf_error *err)
{
    ssize_t count = pread(journal->fd, bytes, size, journal->followed);
    if (count < 0)
        return rf_fail_errno(err, "read", journal->path.text);
    char *line = bytes;
    for (char *end; (end = memchr(line, '\n', (size_t)(bytes + count - line)));
         line = end + 1) {
        RF_TRY(take_line(journal, line, (size_t)(end - line), r, err));
        journal->followed += end + 1 - line;
    }
    *more = (size_t)count == size;
    return r.to_the_end && !*more
               ? take_line(journal, line, (size_t)(bytes + count - line), r,
                           err)
               : RF_OK;
}

static rf_status follow(rf_journal *journal, reader r, rf_error *err)
{
    char usual[LINE_BYTES];
    size_t size = LINE_BYTES;
    for (bool more = true; more;) {
        char *bytes = size == LINE_BYTES ? usual : rf_malloc(size, 1);
        off_t before = journal->followed;
        rf_status st = bytes ? follow_some(&more, journal, bytes, size, r, err)
                             : rf_fail_nomem(err);
        if (bytes != usual)
            free(bytes);
        RF_TRY(st);
        if (more && journal->followed == before && size == LONGEST_LINE_BYTES)
            journal->followed += (off_t)size;
        size = journal->followed == before ? 2 * size : LINE_BYTES;
    }
    return RF_OK;
}

rf_status rf_journal_follow(rf_journal *journal, rf_record_fn *take,
                            void *context, rf_error *err)
{
    return follow(journal, (reader){take, context}, err);
}

rf_status rf_journal_read(const char *folder, const char *name,
                          rf_record_fn *take, void *context, rf_error *err)
{
    rf_path path;
    rf_journal *journal = NULL;
    RF_TRY(rf_path_join(&path, folder, name, err));
    if (!rf_path_exists(path.text))
        return RF_OK;
    RF_TRY(rf_journal_open(&journal, folder, name, false, err));
    assert(journal);
    rf_status st = follow(journal, (reader){take, context, true}, err);
    rf_journal_close(journal);
    return st;
}

typedef struct {
    uint64_t round;
    size_t later;
    rf_text *kept; /* or NULL, only to count */
} sieve;

static rf_status sift(const json_t *record, void *context, rf_error *err)
{
    sieve *s = context;
    bool later = (uint64_t)rf_json_integer_at(record, "round") > s->round;
    s->later += later;
    if (later || !s->kept)
        return RF_OK;
    char *line = rf_json_finish(json_incref((json_t *)record));
    if (!line)
        return rf_fail_nomem(err);
    rf_text_append(s->kept, "%s\n", line);
    free(line);
    return RF_OK;
}

rf_status rf_journal_rewind(const char *folder, const char *name,
                            uint64_t round, rf_error *err)
{
    sieve s = {round};
    RF_TRY(rf_journal_read(folder, name, sift, &s, err));
    if (s.later == 0)
        return RF_OK;
    rf_path path;
    RF_TRY(rf_path_join(&path, folder, name, err));
    s.kept = &(rf_text){0};
    rf_text_append(s.kept, "%s", "");
    rf_status st = rf_journal_read(folder, name, sift, &s, err);
    char *text = rf_text_finish(s.kept);
    if (st == RF_OK)
        st = text ? rf_file_replace(path.text, text, err) : rf_fail_nomem(err);
    free(text);
    return st;
}
