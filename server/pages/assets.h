/* The pages' source files and the plotting library, built into the program. */
#ifndef RF_SERVER_PAGES_ASSETS_H
#define RF_SERVER_PAGES_ASSETS_H

#include <stddef.h>

typedef struct {
    const char *name, *type, *text;
} rf_asset;

/* By the first `length` bytes of `name`; NULL if there is none. */
const rf_asset *rf_asset_named(const char *name, size_t length);

#endif
