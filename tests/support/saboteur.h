/* A checked back end that flips a bit of a result when it is told to. */
#ifndef RF_TESTS_SUPPORT_SABOTEUR_H
#define RF_TESTS_SUPPORT_SABOTEUR_H

#include "backends/sentry.h"
#include "tests/support/tensors.h"

typedef enum {
    ON_CPU,
    ON_COPIES, /* the reference back end */
    AS_A_GPU,  /* that, but not reentrant */
    SABOTEUR_KINDS
} saboteur_kind;

typedef struct {
    enum { NOWHERE, IN_PRODUCT, IN_VALUES, IN_VECTORS, IN_REDUCTION } where;
    long nth, times; /* which such result is the first, from 1, and how many */
    unsigned bit;    /* of a float, or of a double's upper half */
    size_t at;
} plot;

typedef struct {
    rf_backend backend, honest;
    rf_sentry sentry;
    plot plot;
} saboteur;

/* It has one thread. */
saboteur *saboteur_create(saboteur_kind kind, rf_fault_check scheme);
void saboteur_destroy(saboteur *s);

float flipped(float value, unsigned bit);

#endif
