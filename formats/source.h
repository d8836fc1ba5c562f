/* Reading a file from start to end, through gzip if it is compressed. It is
 * then held to the limit of expansion.h. */
#ifndef RF_FORMATS_SOURCE_H
#define RF_FORMATS_SOURCE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "core/error.h"

typedef struct rf_source rf_source;

/* `path` must outlive the source. Every error here names it. */
rf_status rf_source_open(rf_source **out, const char *path, rf_error *err);
void rf_source_close(rf_source *source);

/* Fails at once if the file cannot or may not hold `count` more bytes. A
 * reader asks this before it allocates what a header claims. */
rf_status rf_source_expect(const rf_source *source, uint64_t count,
                           rf_error *err);

/* Reads exactly `count` bytes. */
rf_status rf_source_read(void *out, rf_source *source, size_t count,
                         rf_error *err);

/* Reads up to `count` bytes; fewer only at the end of the file. */
rf_status rf_source_read_some(size_t *got, void *out, rf_source *source,
                              size_t count, rf_error *err);

/* For a file that can be read at any place: passes over `count` bytes, and
 * gives a descriptor of the caller's own and the offset at which they begin.
 * For a compressed one or a pipe, it does nothing and gives -1. */
rf_status rf_source_defer(int *fd, uint64_t *offset, rf_source *source,
                          uint64_t count, rf_error *err);

/* Fails if anything is left, or if gzip's checksum is wrong. */
rf_status rf_source_finish(rf_source *source, rf_error *err);

/* Whether `path` leads to a regular file. A pipe cannot be read twice, and
 * opening it again may wait for ever. */
bool rf_source_is_file(const char *path);

/* Reads the first `most` bytes of a file, or all of a shorter one. */
rf_status rf_source_peek(void *out, size_t *length, const char *path,
                         size_t most, rf_error *err);

/* Fails with "PATH is not EXPECTED", and says what it is instead if it is one
 * of the things that commonly end up under a data file's name. */
rf_status rf_source_misfit(const char *path, const char *expected,
                           rf_error *err);

/* A whole file of at most `limit` bytes, followed by a 0. */
rf_status rf_source_slurp(char **out, size_t *length, const char *path,
                          size_t limit, rf_error *err);

#endif
