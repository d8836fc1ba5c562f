/* Numbers the classes or the clients of a set as a reader comes upon them, and
 * puts them in order once it has seen them all. */
#ifndef RF_FORMATS_ROSTER_H
#define RF_FORMATS_ROSTER_H

#include "formats/dataset.h"

/* Start it zeroed. */
typedef struct {
    rf_strings names; /* in order of arrival */
    uint32_t *slots;  /* a hash table of places, counted from 1 */
    size_t slot_count;
} rf_roster;

/* Gives the place of `name`, which it adds if it is new. */
rf_status rf_roster_enter(uint32_t *place, rf_roster *roster, const char *name,
                          rf_error *err);

/* The name of a number, by which 4.0 is "4"; false if it is not whole. */
bool rf_roster_name_of(rf_decimal *out, double value);

/* Empties the roster into `sorted`: by value if every name is a number, and
 * otherwise by bytes. `*moved` takes each old place to the new; free it. */
rf_status rf_roster_sort(rf_strings *sorted, uint32_t **moved,
                         rf_roster *roster, rf_error *err);

/* Sorts likewise, and renumbers `count` places to match. */
rf_status rf_roster_settle(rf_strings *sorted, uint32_t *places, size_t count,
                           rf_roster *roster, rf_error *err);

/* The same for a set's classes and labels, within RF_MAX_CLASSES. */
rf_status rf_roster_settle_classes(rf_dataset *data, rf_roster *roster,
                                   rf_error *err);

void rf_roster_release(rf_roster *roster);

#endif
