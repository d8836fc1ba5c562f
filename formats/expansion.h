/* How far a compressed file may expand. Every reader that decompresses holds a
 * file to this, so that a small one cannot take much memory, disk or time. */
#ifndef RF_FORMATS_EXPANSION_H
#define RF_FORMATS_EXPANSION_H

#include <stdint.h>

#include "core/error.h"

#define RF_EXPANSION_RATIO 200
#define RF_EXPANSION_ALLOWANCE_MIB 128 /* beyond that ratio */

static inline uint64_t rf_expansion_limit(uint64_t file_bytes)
{
    return RF_EXPANSION_RATIO * file_bytes +
           ((uint64_t)RF_EXPANSION_ALLOWANCE_MIB << 20);
}

static inline rf_status rf_fail_expansion(rf_error *err, const char *name,
                                          const char *remedy)
{
    return rf_fail(err, RF_EINVAL,
                   "%s expands to more than the limit of %d times its size "
                   "plus %d MiB; if you trust it, %s",
                   name, RF_EXPANSION_RATIO, RF_EXPANSION_ALLOWANCE_MIB,
                   remedy);
}

/* The size that a zip or a gzip file expands to, or some size past `most`. A
 * zip's members are taken at their word, so a reader must hold them to it. Any
 * damage just ends the count. The device library lacks this function. */
rf_status rf_expansion_measure(uint64_t *size, const char *path, uint64_t most,
                               rf_error *err);

#endif
