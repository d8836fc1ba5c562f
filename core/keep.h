/* Keep ratios: the share of each factorised layer's terms that a client holds.
 */
#ifndef RF_CORE_KEEP_H
#define RF_CORE_KEEP_H

#include "core/text.h"

/* In thousandths, because ceil(0.07 * 100) is 8 in floating point. */
typedef uint32_t rf_keep;

#define RF_KEEP_ALL 1000U /* the client gets whole layers */

/* Reads "0.1" or "10%". */
rf_status rf_keep_parse(rf_keep *out, const char *text, rf_error *err);

static inline double rf_keep_ratio(rf_keep keep)
{
    return (double)keep / RF_KEEP_ALL;
}

/* ceil(terms * keep) */
static inline size_t rf_keep_terms(rf_keep keep, size_t terms)
{
    return (size_t)(((uint64_t)terms * keep + RF_KEEP_ALL - 1) / RF_KEEP_ALL);
}

#endif
