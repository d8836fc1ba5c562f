/* The sums and histograms from which scores follow. Those of several devices
 * add up to those of all their examples; server/scores.h divides them. */
#ifndef RF_CORE_METRICS_H
#define RF_CORE_METRICS_H

#include "core/predictions.h"

/* ---- Scores of the user's own -------------------------------------------- */

#define RF_MAX_NAMED_SCORES 16
#define RF_MAX_SCORE_NAME 32

typedef struct {
    char name[RF_MAX_SCORE_NAME + 1];
    double sum, weight;
} rf_named_sum;

typedef struct {
    size_t count;
    rf_named_sum items[RF_MAX_NAMED_SCORES]; /* in the order of their names */
} rf_named_sums;

/* Adds a mean over `weight` examples. RF_EINVAL for a name that is malformed,
 * reserved or one too many, and for a mean that is not finite. */
rf_status rf_named_sums_add(rf_named_sums *sums, const char *name, double mean,
                            double weight, rf_error *err);

/* What an evaluation finds besides its rf_report. Start it zeroed, and clear
 * its predictions. */
typedef struct {
    rf_predictions predictions;
    rf_named_sums named;
} rf_score_details;

/* ---- Counts by class ----------------------------------------------------- */

typedef enum { RF_ACTUAL, RF_GUESSED, RF_CORRECT, RF_TOTALS } rf_total;

/* Start it zeroed; no classes means no counts. */
typedef struct {
    size_t classes;
    uint64_t *totals;    /* (classes, RF_TOTALS) */
    uint64_t *confusion; /* (actual, guessed), or NULL */
} rf_class_counts;

/* Zeroed counts. Clear them whatever the outcome. */
rf_status rf_class_counts_allocate(rf_class_counts *counts, size_t classes,
                                   bool with_confusion, rf_error *err);

/* Counts `count` of the predictions, from `first` on. */
void rf_class_counts_add(rf_class_counts *counts, const rf_predictions *p,
                         size_t first, size_t count);
void rf_class_counts_clear(rf_class_counts *counts);

/* ---- Histograms, for the AUC --------------------------------------------- */

/* A probability's key is its bits as a float below a half, and from there on
 * RF_LAST_KEY less the bits of 1 - p. Keys rise with p, and evenly in its
 * log-odds, so confident answers stay apart. Its bin is key >> shift. */
#define RF_LAST_KEY UINT32_C(0x7E000000)
#define RF_MAX_SHIFT 23 /* which leaves 253 bins */

/* Of one class's probability. Only bins that hold something are listed. */
typedef struct {
    uint32_t shift;
    size_t count;
    uint32_t *bins;      /* ascending */
    uint64_t *positives; /* examples of the class, */
    uint64_t *negatives; /* and of any other */
} rf_histogram;

/* Room for `capacity` bins. Clear it whatever the outcome. */
rf_status rf_histogram_allocate(rf_histogram *h, uint32_t shift,
                                size_t capacity, rf_error *err);

/* Adds to the last bin or to a new one after it, for which there is room. */
void rf_histogram_push(rf_histogram *h, uint32_t bin, uint64_t positives,
                       uint64_t negatives);

/* Joins neighbouring bins until at most `most_bins` are left. */
void rf_histogram_coarsen(rf_histogram *h, size_t most_bins);
void rf_histogram_clear(rf_histogram *h);

/* Two classes need one histogram, the second's; more need one each. */
static inline size_t rf_first_ranked_class(size_t classes)
{
    return classes == 2;
}

size_t rf_histogram_most_bins(size_t classes);

/* ---- What a device sends ------------------------------------------------- */

/* With more classes there are only the totals. */
#define RF_MAX_MATRIX_CLASSES 128

/* The counts of fewer examples would be close to a list of their labels. */
#define RF_LEAST_COUNTED_EXAMPLES 10

typedef struct {
    rf_class_counts counts;
    size_t histogram_count; /* 0, or one from rf_first_ranked_class on */
    rf_histogram *histograms;
    rf_named_sums named;
} rf_score_sums;

/* Sums up an evaluation of so many examples. Start `sums` zeroed, and clear it
 * whatever the outcome. */
rf_status rf_score_sums_of(rf_score_sums *sums, const rf_score_details *details,
                           uint64_t examples, rf_error *err);

/* The most that that allocates, with a message that holds the result. */
size_t rf_score_sums_bytes(size_t examples, size_t classes);
void rf_score_sums_clear(rf_score_sums *sums);

#endif
