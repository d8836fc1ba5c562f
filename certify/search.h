/* Branch and bound, whatever a domain is. Every rank knows each open domain's
 * bound and owner, but only the owner holds it. A batch of the worst is dealt
 * out evenly, and the children stay where they are made. */
#ifndef RF_CERTIFY_SEARCH_H
#define RF_CERTIFY_SEARCH_H

#include "certify/inquiry.h"

#define RF_MOST_PARENTS ((size_t)16)

typedef struct {
    double bound;
    enum {
        RF_DOMAIN_SAFE,
        RF_DOMAIN_OPEN,
        RF_DOMAIN_STUCK, /* open, with nothing left to split */
    } state;
} rf_fate;

/* Some domains, and room for the two children of each. */
typedef struct {
    size_t count;
    void *const *parents, *const *children;
    rf_fate *fates; /* by child; they start as safe */
    rf_lead *lead;
} rf_brood;

typedef struct {
    size_t bytes;   /* of a domain, which holds no pointer */
    size_t parents; /* in one brood; at most RF_MOST_PARENTS */
    size_t roots;
    void (*root)(void *domain, size_t index,
                 const void *context); /* it is zeroed */
    rf_status (*branch)(const rf_brood *brood, const void *context,
                        size_t worker, rf_error *err);
    const void *context;
} rf_branching;

/* It rules, unless the time runs out or a domain is stuck. */
rf_status rf_search(rf_inquiry *q, const rf_branching *how, rf_error *err);

#endif
