/* JSON as a stream of tokens, for files too large to hold as a tree. It may be
 * under gzip, and in UTF-8 or, after a byte-order mark, UTF-16. */
#ifndef RF_FORMATS_LEAF_JSON_H
#define RF_FORMATS_LEAF_JSON_H

#include "core/text.h"
#include "formats/source.h"

#define RF_SCAN_MAX_DEPTH 64
#define RF_SCAN_MAX_TEXT 65536 /* bytes in a string or a number */

typedef enum {
    RF_SCAN_OBJECT,
    RF_SCAN_LIST,
    RF_SCAN_CLOSE, /* of either */
    RF_SCAN_KEY,
    RF_SCAN_STRING,
    RF_SCAN_NUMBER, /* true and false too, and Python's NaN and Infinity */
    RF_SCAN_NULL,
    RF_SCAN_END, /* of the file */
} rf_scan_kind;

typedef struct {
    rf_scan_kind kind;
    double number;
    char text[RF_SCAN_MAX_TEXT + 8]; /* UTF-8; a number as it was written */

    /* The rest is private. */
    const char *path;
    rf_source *source;
    rf_status status; /* of reading it, */
    rf_error why;     /* and the cause of a failure */
    size_t line, depth, at, filled;
    uint64_t objects; /* a bit for each level, the innermost lowest */
    bool after_value, after_key;
    int utf16; /* 0, or 1 plus the place of a unit's low byte */
    uint8_t buffer[65536];
} rf_scanner;

/* `path` must outlive the scanner. Every error names it and the line. */
rf_status rf_scan_open(rf_scanner **out, const char *path, rf_error *err);
void rf_scan_close(rf_scanner *s);

/* Moves to the next token. Only well-formed JSON gets through. */
rf_status rf_scan_next(rf_scanner *s, rf_error *err);

/* Moves to the last token of the value that the present one begins. */
rf_status rf_scan_skip(rf_scanner *s, rf_error *err);

/* Fails at the present token. */
#define rf_scan_fail(s, err, ...)    \
    (rf_error_set(err, __VA_ARGS__), \
     rf_fail_in(err, RF_EINVAL, "%s, line %zu", (s)->path, (s)->line))

#endif
