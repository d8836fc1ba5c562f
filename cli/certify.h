/* What the two kinds of question that `certify` takes have in common. */
#ifndef RF_CLI_CERTIFY_H
#define RF_CLI_CERTIFY_H

#include "certify/verify.h"
#include "cli/workbench.h"

#define CERTIFICATE_FORMAT 1
#define CERTIFICATE_FILE "certificate.json"
#define COUNTEREXAMPLES_FILE "counterexamples.npy"

typedef struct {
    workbench *w;
    const rf_collectives *ranks;
    rf_circuit *circuit;
    rf_witness *witness;
    double started_s;

    json_t *record; /* of the certificate */
    float **found;  /* the counterexamples, each (channels, height, width) */
    size_t found_count;
} certifying;

/* Each adds to the record, and with no --json shows its part of the result. */
rf_status certify_property(certifying *c, rf_error *err);
rf_status certify_examples(certifying *c, rf_error *err);

/* Keeps an input (height, width, channels), as the last of `found`. */
rf_status certify_keep(certifying *c, const float *input, rf_error *err);

/* Whether this rank shows a table. */
static inline bool certify_shows(const certifying *c)
{
    return c->ranks->rank == RF_LEADER && !c->w->options.json;
}

/* Refuses an --out that holds a certificate. */
rf_status certificate_begin(certifying *c, rf_error *err);

/* On every rank: completes the record, and has the leader print and save it. */
rf_status certificate_finish(certifying *c, rf_error *err);

#endif
