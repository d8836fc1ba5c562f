/* Input files for the tests of the readers. Names are within scratch_path, and
 * the folders that they pass through are made as needed. */
#ifndef RF_TESTS_SUPPORT_FILES_H
#define RF_TESTS_SUPPORT_FILES_H

#include "tests/support/check.h"

/* A string literal as the two arguments `bytes, length`. */
#define LITERAL(text) (text), (sizeof(text) - 1)

typedef struct {
    uint8_t *bytes; /* followed by a 0; to be freed */
    size_t length;
} file_bytes;

file_bytes get_file(const char *path);

rf_path put_file(const char *name, const void *bytes, size_t length);
rf_path put_text(const char *name, const char *text);
rf_path put_gzip(const char *name, const void *bytes, size_t length);
rf_path put_link(const char *name, const char *target);

/* An RGB PNG of one colour, given as 0xRRGGBB. */
rf_path put_swatch(const char *name, size_t height, size_t width,
                   uint32_t colour);

/* The number of names in a folder, hidden ones included. */
size_t count_entries(const char *path);

/* Makes each allocation of `attempt` fail in turn, and expects RF_ENOMEM. The
 * attempt releases what it makes, so that a sanitised build sees any leak. */
void check_survives_no_memory(rf_status (*attempt)(const char *argument),
                              const char *argument);

/* Gives `attempt` every proper prefix of a file, then `mutations` copies with a
 * few of the first `span` bytes changed. It may take them, or refuse them by
 * name as bad input. Returns how many of the prefixes it took. */
size_t check_survives_damage(rf_status (*attempt)(const char *path),
                             const char *path, size_t span, size_t mutations);

#endif
