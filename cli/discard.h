/* What the spectra of the workbench's model say, once its engine is started. */
#ifndef RF_CLI_DISCARD_H
#define RF_CLI_DISCARD_H

#include "cli/workbench.h"

typedef struct {
    /* Of the factor tensors' squared norm, the part that a keep ratio drops. */
    double share;
    bool is_fresh; /* it shows no sign of training */
} discard;

/* Under the budget that the model records. */
rf_status discard_measure(discard *out, workbench *w, rf_keep keep,
                          rf_error *err);

#endif
