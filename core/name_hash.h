/* The name of a feature or a class, hashed. A device sends only this, so a
 * server can compare names that it was never told. Wherever names are matched,
 * a hashed one stands for its original. */
#ifndef RF_CORE_NAME_HASH_H
#define RF_CORE_NAME_HASH_H

#include <stdbool.h>
#include <stdint.h>

/* "xxh3:" and 16 hexadecimal digits. */
typedef struct {
    char text[22];
} rf_hashed_name;

rf_hashed_name rf_hashed_name_of(uint64_t hash);
bool rf_name_is_hashed(const char *name);

/* The same for a name and for its hashed form. */
uint64_t rf_name_hash(const char *name);

#endif
