/* A predictor for a model that is in memory already. */
#ifndef RF_CLIENT_PREDICTOR_H
#define RF_CLIENT_PREDICTOR_H

#include "core/checksum.h"
#include "formats/dataset.h"

/* It puts the model's tensors in order, and keeps a copy of the weights. If it
 * is to check for faults, the model must outlive it. */
rf_status rf_predictor_of(rf_predictor **out, rf_model *model, rf_error *err);

rf_status rf_predictor_adopt_policy(rf_predictor *predictor,
                                    rf_fault_policy policy, rf_error *err);

/* Only the example's `bytes` or `reals` are looked at. */
rf_status rf_predict_example(float *probabilities, rf_predictor *predictor,
                             rf_dataset example, rf_error *err);

#endif
