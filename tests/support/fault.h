/* Makes the nth allocation, or the nth write, sync or rename, fail. The tests
 * are linked with --wrap, so the product has no hooks for this. */
#ifndef RF_TESTS_SUPPORT_FAULT_H
#define RF_TESTS_SUPPORT_FAULT_H

#include <stdbool.h>
#include <stddef.h>

typedef enum {
    FAULT_MEMORY, /* rf_malloc and all that is built on it */
    FAULT_DISK,   /* fails with ENOSPC; a write first stores half its bytes */
} fault_kind;

void fault_arm(fault_kind kind, long nth); /* from 1 */

/* Returns whether the fault struck. */
bool fault_disarm(void);

/* The bytes of every allocation so far, freed or not. */
size_t bytes_allocated(void);

#endif
