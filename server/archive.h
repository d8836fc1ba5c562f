/* The models that a run keeps besides its latest. Every run has the best, as
 * best.safetensors. A served run also has models/round-N for the last few
 * rounds, the last evaluated one and the best. Each file is written after the
 * record that chose it, and a crash at any point is put right by the next open.
 */
#ifndef RF_SERVER_ARCHIVE_H
#define RF_SERVER_ARCHIVE_H

#include "core/file.h"
#include "server/best.h"

#define RF_BEST_FILE "best.safetensors"

/* Rounds, or 0 for none. */
typedef struct {
    uint64_t latest;
    uint64_t best;      /* the one that is chosen, or else the latest */
    uint64_t evaluated; /* the latest evaluated one that is kept */
    rf_best choice;
} rf_highlights;

typedef struct {
    const char *folder; /* the run's */
    const rf_settings *settings;
    const rf_criterion *criterion;
    size_t recent; /* how many of the last rounds to keep; 0 for no models/ */
    rf_highlights highlights;
} rf_archive;

/* Given the other fields, works out the last from the run's records. */
rf_status rf_archive_open(rf_archive *archive, uint64_t rounds_done,
                          rf_error *err);

/* A model has just been committed, with this line of metrics. */
rf_status rf_archive_add(rf_archive *archive, const json_t *record,
                         rf_error *err);

/* RF_HOLDOUT_FILE has just got this closed line, of the evaluated round. */
rf_status rf_archive_judge(rf_archive *archive, const json_t *record,
                           rf_error *err);

/* The files in models/ are hard links, so whoever writes over model.safetensors
 * would lose the newest. This gives it a file of its own, as a model gets at
 * once if it is chosen. */
rf_status rf_archive_detach(const rf_archive *archive, rf_error *err);

rf_status rf_archive_path(rf_path *out, const rf_archive *archive,
                          uint64_t round, rf_error *err);

/* The round of a folder's RF_BEST_FILE; 0 if that is missing or damaged. */
rf_status rf_archive_read_best(uint64_t *round, const char *folder,
                               rf_error *err);

/* Whether devices' scores choose, and have yet to judge the evaluated round. */
static inline bool rf_highlights_await_scores(const rf_highlights *h,
                                              const rf_criterion *criterion)
{
    return criterion->set == RF_HOLDOUT_SET && h->choice.judged < h->evaluated;
}

static inline bool rf_archive_is_final(const rf_archive *archive)
{
    return rf_best_is_final(&archive->highlights.choice, archive->criterion);
}

#endif
