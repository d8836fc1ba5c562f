#include "core/name_hash.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#define PREFIX "xxh3:"
enum { PREFIX_BYTES = sizeof PREFIX - 1, DIGITS = 16 };

rf_hashed_name rf_hashed_name_of(uint64_t hash)
{
    rf_hashed_name name;
    snprintf(name.text, sizeof name.text, PREFIX "%016" PRIx64, hash);
    return name;
}

bool rf_name_is_hashed(const char *name)
{
    return strncmp(name, PREFIX, PREFIX_BYTES) == 0 &&
           strspn(name + PREFIX_BYTES, "0123456789abcdef") == DIGITS &&
           !name[PREFIX_BYTES + DIGITS];
}

uint64_t rf_name_hash(const char *name)
{
    return rf_name_is_hashed(name) ? strtoull(name + PREFIX_BYTES, NULL, 16)
                                   : XXH3_64bits(name, strlen(name));
}
