/* The part of a round's record that says whose updates were refused or clipped,
 * and why. It also holds all that the guard and the rate carry to the next
 * round, so a run that is resumed reads that back from metrics.jsonl. */
#ifndef RF_SERVER_REVIEW_H
#define RF_SERVER_REVIEW_H

#include "formats/json.h"
#include "server/coordinator.h"

#define RF_KEY_REFUSALS "refusals"

extern const char *const rf_refusal_reasons[]; /* ends with NULL */
#define RF_REFUSAL_REASONS 6

/* A member's refusal in a few words; the reason is NULL if there is none. */
typedef struct {
    const char *reason;
    rf_error detail;
} rf_refusal;

rf_refusal rf_refusal_of(const rf_round *round, size_t seat);

/* Of a folded round: an object, or NULL without memory. Under differential
 * privacy clipping is routine, and is only counted. */
json_t *rf_review_of(const rf_round *round, const rf_guard *guard,
                     const rf_settings *settings);

/* Takes up what one line of metrics says, for clients that have joined. */
void rf_review_recall(rf_coordinator *coordinator, rf_guard *guard,
                      const json_t *record);

#endif
