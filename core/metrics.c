#include "core/metrics.h"

#include <math.h>
#include <string.h>

#include "core/memory.h"
#include "core/text.h"

#define MOST_BINS 8192 /* of one histogram */
#define ALL_BINS 32768 /* of those of all classes */

/* A bin is 1 part in 4,096 of its probability. It is narrower only where that
 * would leave all of a device's examples within SPANNED_BINS of each other, as
 * a model's are that has hardly learnt. */
#define USUAL_SHIFT 11
#define SPANNED_BINS 16384

#define LARGEST_MEAN 1e100 /* so that no sum overflows */

/* ---- Scores of the user's own -------------------------------------------- */

static rf_status check_name(const char *name, rf_error *err)
{
    /* The keys that stand beside a score in the records. */
    static const char *const reserved[] = {
        "loss", "accuracy", "examples", "confusion", "round",   "device",
        "keep", "owner",    "owners",   "by_owner",  "by_keep", NULL};
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_");
    if (name[length] || length > RF_MAX_SCORE_NAME || *name < 'a')
        return rf_fail(err, RF_EINVAL,
                       "a score's name is a small letter and up to %d more, "
                       "digits or underscores, not '%.40s'",
                       RF_MAX_SCORE_NAME - 1, name);
    if (rf_word_index(reserved, name) >= 0 ||
        strncmp(name, "baseline_", strlen("baseline_")) == 0 ||
        rf_text_ends_with(name, "_examples"))
        return rf_fail(err, RF_EINVAL, "the score's name '%s' is reserved",
                       name);
    return RF_OK;
}

rf_status rf_named_sums_add(rf_named_sums *sums, const char *name, double mean,
                            double weight, rf_error *err)
{
    RF_TRY(check_name(name, err));
    if (!(fabs(mean) <= LARGEST_MEAN))
        return rf_fail(err, RF_EINVAL, "the score '%s' is %g, not within %g",
                       name, mean, LARGEST_MEAN);
    rf_named_sum *at = sums->items, *end = at + sums->count;
    while (at < end && strcmp(at->name, name) < 0)
        at++;
    if (at == end || strcmp(at->name, name) != 0) {
        if (sums->count == RF_MAX_NAMED_SCORES)
            return rf_fail(err, RF_EINVAL, "there are over %d named scores",
                           RF_MAX_NAMED_SCORES);
        memmove(at + 1, at, (size_t)(end - at) * sizeof *at);
        *at = (rf_named_sum){0};
        memcpy(at->name, name, strlen(name) + 1);
        sums->count++;
    }
    at->sum += mean * weight;
    at->weight += weight;
    return RF_OK;
}

/* ---- Counts by class ----------------------------------------------------- */

rf_status rf_class_counts_allocate(rf_class_counts *counts, size_t classes,
                                   bool with_confusion, rf_error *err)
{
    *counts = (rf_class_counts){
        classes, rf_calloc(classes * RF_TOTALS, sizeof(uint64_t)),
        with_confusion ? rf_calloc(classes * classes, sizeof(uint64_t)) : NULL};
    return counts->totals && (counts->confusion || !with_confusion)
               ? RF_OK
               : rf_fail_nomem(err);
}

void rf_class_counts_add(rf_class_counts *counts, const rf_predictions *p,
                         size_t first, size_t count)
{
    for (size_t i = first; i < first + count; i++) {
        size_t label = p->labels[i], guess = p->guesses[i];
        counts->totals[label * RF_TOTALS + RF_ACTUAL]++;
        counts->totals[guess * RF_TOTALS + RF_GUESSED]++;
        counts->totals[label * RF_TOTALS + RF_CORRECT] += guess == label;
        if (counts->confusion)
            counts->confusion[label * counts->classes + guess]++;
    }
}

void rf_class_counts_clear(rf_class_counts *counts)
{
    free(counts->totals);
    free(counts->confusion);
    *counts = (rf_class_counts){0};
}

/* ---- Histograms ---------------------------------------------------------- */

rf_status rf_histogram_allocate(rf_histogram *h, uint32_t shift,
                                size_t capacity, rf_error *err)
{
    *h = (rf_histogram){shift, 0, rf_malloc(capacity, sizeof *h->bins),
                        rf_malloc(capacity, sizeof *h->positives),
                        rf_malloc(capacity, sizeof *h->negatives)};
    return h->bins && h->positives && h->negatives ? RF_OK : rf_fail_nomem(err);
}

void rf_histogram_push(rf_histogram *h, uint32_t bin, uint64_t positives,
                       uint64_t negatives)
{
    if (h->count && h->bins[h->count - 1] == bin) {
        h->positives[h->count - 1] += positives;
        h->negatives[h->count - 1] += negatives;
    } else {
        h->bins[h->count] = bin;
        h->positives[h->count] = positives;
        h->negatives[h->count++] = negatives;
    }
}

void rf_histogram_coarsen(rf_histogram *h, size_t most_bins)
{
    for (; h->count > most_bins; h->shift++) {
        size_t count = h->count;
        h->count = 0;
        for (size_t i = 0; i < count; i++)
            rf_histogram_push(h, h->bins[i] >> 1, h->positives[i],
                              h->negatives[i]);
    }
}

void rf_histogram_clear(rf_histogram *h)
{
    free(h->bins);
    free(h->positives);
    free(h->negatives);
    *h = (rf_histogram){0};
}

size_t rf_histogram_most_bins(size_t classes)
{
    _Static_assert(ALL_BINS / RF_MAX_MATRIX_CLASSES > RF_LAST_KEY >>
                       RF_MAX_SHIFT,
                   "the widest bins always fit");
    return rf_min(MOST_BINS, ALL_BINS / classes);
}

static uint32_t key_of(float probability)
{
    bool high = probability >= 0.5F;
    float tail = fabsf(high ? 1 - probability : probability);
    uint32_t bits;
    memcpy(&bits, &tail, sizeof bits);
    return high ? RF_LAST_KEY - bits : bits;
}

static int ascending(const void *a, const void *b)
{
    uint32_t x = *(const uint32_t *)a, y = *(const uint32_t *)b;
    return (x > y) - (x < y);
}

/* `entries` is room for each example's key, above a bit for a positive. */
static rf_status histogram_of(rf_histogram *h, const rf_predictions *p,
                              size_t label, uint32_t *entries, rf_error *err)
{
    for (size_t i = 0; i < p->count; i++)
        entries[i] = key_of(p->probabilities[i * p->classes + label]) << 1 |
                     (p->labels[i] == label);
    qsort(entries, p->count, sizeof *entries, ascending);
    uint32_t span = (entries[p->count - 1] >> 1) - (entries[0] >> 1), shift = 0;
    while (shift < USUAL_SHIFT && span >> shift > SPANNED_BINS)
        shift++;

    size_t most = rf_histogram_most_bins(p->classes);
    RF_TRY(rf_histogram_allocate(h, shift, rf_min(p->count, most + 1), err));
    for (size_t i = 0; i < p->count; i++) {
        uint32_t positive = entries[i] & 1;
        rf_histogram_push(h, entries[i] >> 1 >> h->shift, positive, !positive);
        rf_histogram_coarsen(h, most);
    }
    return RF_OK;
}

/* ---- What a device sends ------------------------------------------------- */

static rf_status add_histograms(rf_score_sums *sums, const rf_predictions *p,
                                rf_error *err)
{
    size_t first = rf_first_ranked_class(p->classes);
    sums->histograms = rf_calloc(p->classes - first, sizeof *sums->histograms);
    uint32_t *entries = rf_malloc(p->count, sizeof *entries);
    rf_status st = sums->histograms && entries ? RF_OK : rf_fail_nomem(err);
    for (size_t label = first; st == RF_OK && label < p->classes; label++)
        st = histogram_of(&sums->histograms[sums->histogram_count++], p, label,
                          entries, err);
    free(entries);
    return st;
}

rf_status rf_score_sums_of(rf_score_sums *sums, const rf_score_details *details,
                           uint64_t examples, rf_error *err)
{
    const rf_predictions *p = &details->predictions;
    sums->named = details->named;
    if (p->count < RF_LEAST_COUNTED_EXAMPLES ||
        examples < RF_LEAST_COUNTED_EXAMPLES)
        return RF_OK;
    bool few = p->classes <= RF_MAX_MATRIX_CLASSES;
    RF_TRY(rf_class_counts_allocate(&sums->counts, p->classes, few, err));
    rf_class_counts_add(&sums->counts, p, 0, p->count);
    return few && p->probabilities ? add_histograms(sums, p, err) : RF_OK;
}

size_t rf_score_sums_bytes(size_t examples, size_t classes)
{
    size_t numbers = classes * RF_TOTALS;
    if (classes <= RF_MAX_MATRIX_CLASSES)
        numbers +=
            classes * classes +
            3 * classes * rf_min(examples, rf_histogram_most_bins(classes) + 1);
    /* qsort takes a copy of the keys. */
    return 2 * (numbers * sizeof(uint64_t) + examples * sizeof(uint32_t));
}

void rf_score_sums_clear(rf_score_sums *sums)
{
    rf_class_counts_clear(&sums->counts);
    for (size_t i = 0; i < sums->histogram_count; i++)
        rf_histogram_clear(&sums->histograms[i]);
    free(sums->histograms);
    *sums = (rf_score_sums){0};
}
