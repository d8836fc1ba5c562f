/* A run's folder. A round is committed at the instant that its model is
 * renamed into place, and these hold whenever the process dies:
 *
 *   1. model.safetensors is whole, and says which round it ends;
 *   2. metrics.jsonl has a whole line for each round up to that one;
 *   3. whatever follows those lines is dropped by the next load. */
#ifndef RF_SERVER_STORE_H
#define RF_SERVER_STORE_H

#include "server/metrics.h"

#define RF_RUN_FILE "run.yaml"
#define RF_MODEL_FILE "model.safetensors"
#define RF_FINGERPRINTS_FILE "fingerprints.json" /* of a private run's data */

#define RF_KEY_ROUND "refract.round"

typedef struct rf_store rf_store;

/* Whether any of a run's files is there. */
bool rf_store_holds_run(const char *folder);

/* Whether some process has the folder open as a store. */
bool rf_store_is_in_use(const char *folder);

/* Makes the folder if need be, and locks it against other processes. */
rf_status rf_store_open(rf_store **out, const char *folder, rf_error *err);
void rf_store_close(rf_store *store);

rf_status rf_store_write_options(const rf_store *store, const char *text,
                                 rf_error *err);

/* The last committed model, with its tensors away, and its round; NULL and 0 if
 * there is none yet. */
rf_status rf_store_load(rf_model **model, uint64_t *round, rf_store *store,
                        rf_error *err);

/* Commits `model` as the end of the metrics' round. Round 0 is the model that
 * a run starts from, and has no line. After a failure, load before going on. */
rf_status rf_store_commit(rf_store *store, rf_model *model,
                          const rf_metrics *metrics, rf_error *err);

#endif
