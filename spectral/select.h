/* Which tensors of a model are factorised. */
#ifndef RF_SPECTRAL_SELECT_H
#define RF_SPECTRAL_SELECT_H

#include "core/model.h"

typedef struct {
    rf_strings factorize; /* globs that replace the default choice */
    rf_strings dense;     /* globs that win over everything else */
    rf_strings freeze;    /* globs of any tensors, which then never change */
    size_t dense_layers;  /* leading layers that the default leaves whole */
    bool keep_recorded;   /* prefer a choice that the model already has */
} rf_selection;

/* Makes each trained tensor RF_ROLE_FACTOR or RF_ROLE_DENSE, or freezes it. The
 * default is every matrix but those of embeddings and adapters and, where the
 * model knows its order, the first `dense_layers` and the last. A glob that
 * matches nothing is an error. */
rf_status rf_select_factors(rf_model *model, const rf_selection *selection,
                            rf_error *err);

/* The largest trained matrix that is neither an adapter's nor named by `dense`,
 * as an example for `factorize`; or NULL. */
const rf_tensor *rf_select_suggest(const rf_model *model,
                                   const rf_selection *selection);

#endif
