/* A file of scalars that TensorBoard reads, also while it grows. */
#ifndef RF_FORMATS_TENSORBOARD_H
#define RF_FORMATS_TENSORBOARD_H

#include "core/file.h"
#include "formats/json.h"

/* TensorBoard reads every file with "tfevents" in its name. */
#define RF_EVENTS_FILE "events.out.tfevents.0.refract"

typedef struct rf_events rf_events;

/* Makes the folder's file, or cuts it back to its whole events of steps up to
 * `last_step`. */
rf_status rf_events_open(rf_events **out, const char *folder, int64_t last_step,
                         rf_error *err);
void rf_events_close(rf_events *events);

/* Appends the numbers of an object under their keys, as the step that its
 * `step_key` gives, unless the file has come that far. Nothing is synced, and
 * after a failure the file must be opened again. */
rf_status rf_events_append(rf_events *events, const json_t *object,
                           const char *step_key, rf_error *err);

#endif
