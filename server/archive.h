/* The models that a served run keeps besides its latest: models/round-N for the
 * last few rounds and the last evaluated one, and the best, which is also
 * best.safetensors. A crash at any point is put right by the next open. */
#ifndef RF_SERVER_ARCHIVE_H
#define RF_SERVER_ARCHIVE_H

#include "core/file.h"
#include "server/metrics.h"

#define RF_BEST_FILE "best.safetensors"

/* Rounds, or 0 for none. */
typedef struct {
    uint64_t latest;
    uint64_t best;       /* by validation or else test score; or the latest */
    uint64_t evaluated;  /* the latest that the settings have evaluated */
    rf_evaluation score; /* of the best; of no examples if nothing is scored */
} rf_highlights;

typedef struct {
    const char *folder; /* the run's */
    const rf_settings *settings;
    size_t recent; /* how many of the last rounds to keep */
    rf_highlights highlights;
} rf_archive;

/* Fills in the metrics' scores, of the checkpoint that ends their round. */
typedef rf_status rf_score_fn(rf_metrics *metrics, const char *checkpoint,
                              void *context, rf_error *err);

/* Given the first three fields, works out the last. The examples may have
 * changed since the run was stopped, so the best model and the last scored one
 * are scored again. */
rf_status rf_archive_open(rf_archive *archive, uint64_t rounds_done,
                          rf_score_fn *score, void *context, rf_error *err);

/* A model has just been committed, with these metrics. */
rf_status rf_archive_add(rf_archive *archive, const rf_metrics *metrics,
                         rf_error *err);

/* The kept models are hard links, so whoever writes over model.safetensors
 * would lose them. This gives them a file of their own, as a model gets at once
 * if it is the best by its score. */
rf_status rf_archive_detach(const rf_archive *archive, rf_error *err);

rf_status rf_archive_path(rf_path *out, const rf_archive *archive,
                          uint64_t round, rf_error *err);

#endif
