/* A file of JSON lines that only grows. Several processes may append to it,
 * and a line that a crash tore is passed over. */
#ifndef RF_SERVER_JOURNAL_H
#define RF_SERVER_JOURNAL_H

#include "core/file.h"
#include "formats/json.h"

typedef struct rf_journal rf_journal;

/* A new one is for its owner alone if `secret`. */
rf_status rf_journal_open(rf_journal **out, const char *folder,
                          const char *name, bool secret, rf_error *err);
void rf_journal_close(rf_journal *journal);

/* Takes `record` over; NULL means that memory ran out. Any thread may call it.
 */
rf_status rf_journal_append(rf_journal *journal, json_t *record, bool durable,
                            rf_error *err);

/* Gives `take` each record that it has not had yet. */
typedef rf_status rf_record_fn(const json_t *record, void *context,
                               rf_error *err);
rf_status rf_journal_follow(rf_journal *journal, rf_record_fn *take,
                            void *context, rf_error *err);

/* The same for all the records of a file, which need not be there. */
rf_status rf_journal_read(const char *folder, const char *name,
                          rf_record_fn *take, void *context, rf_error *err);

/* Removes the records whose "round" is past `round`, all at once. No journal
 * may have the file open. */
rf_status rf_journal_rewind(const char *folder, const char *name,
                            uint64_t round, rf_error *err);

#endif
