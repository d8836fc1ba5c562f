#include "formats/expansion.h"

#include <archive.h>
#include <archive_entry.h>

#define BLOCK_BYTES 65536

static uint64_t measure_member(struct archive *archive,
                               struct archive_entry *entry, uint64_t most)
{
    if (archive_entry_size_is_set(entry))
        return (uint64_t)archive_entry_size(entry);
    uint64_t size = 0;
    const void *block;
    size_t count;
    la_int64_t offset;
    while (size <= most && archive_read_data_block(archive, &block, &count,
                                                   &offset) == ARCHIVE_OK)
        size += count;
    return size;
}

static uint64_t measure_members(struct archive *archive, uint64_t most)
{
    uint64_t size = 0;
    struct archive_entry *entry;
    while (size <= most) {
        int code = archive_read_next_header(archive, &entry);
        if (code != ARCHIVE_OK && code != ARCHIVE_WARN)
            break;
        uint64_t member = measure_member(archive, entry, most - size);
        size = member <= most - size ? size + member : most + 1;
    }
    return size;
}

rf_status rf_expansion_measure(uint64_t *size, const char *path, uint64_t most,
                               rf_error *err)
{
    struct archive *archive = archive_read_new();
    if (!archive)
        return rf_fail_nomem(err);
    archive_read_support_filter_gzip(archive);
    archive_read_support_format_zip(archive);
    archive_read_support_format_raw(archive);
    *size = archive_read_open_filename(archive, path, BLOCK_BYTES) == ARCHIVE_OK
                ? measure_members(archive, most)
                : 0;
    archive_read_free(archive);
    return RF_OK;
}
