/* The open round on disk, so that a server that dies can take it up again:
 *
 *   spool/round     its members and its plan, written before any task is given
 *   spool/ID.part   the frames of an upload so far, which need not be synced
 *   spool/ID        an update that is checked and synced, before its answer
 *
 * A restart counts every update that it finds, in any order. So a class never
 * has more updates here than the round takes of it.
 *
 * The plan is stored, not made again, because another processor may give a
 * singular vector the other sign. */
#ifndef RF_SERVER_SPOOL_H
#define RF_SERVER_SPOOL_H

#include "core/file.h"
#include "server/coordinator.h"

#define RF_SPOOL_FOLDER "spool"
#define RF_SPOOL_FORMAT 1

/* Its tasks have the ids `first_id` + seat. */
typedef struct {
    rf_path folder;
    const rf_model *model;
    rf_wire wire;
    uint64_t frozen; /* as rf_cargo has it */
    rf_plan *plan;   /* owned; NULL between rounds */
    uint64_t first_id;

    /* By class, the updates that are being stored and have no answer yet. Only
     * the server's loop uses it. */
    size_t pending[RF_KEEP_ALL + 1];

    /* If this is set, it is asked for each layer's factors just before they are
     * written, and the plan keeps each v in the round's file alone. */
    rf_status (*supply)(void *context, size_t layer, rf_error *err);
    void *context;
} rf_spool;

rf_status rf_spool_open(rf_spool *spool, const char *run_folder,
                        const rf_model *model, rf_wire wire, rf_error *err);

/* Makes the spool's plan durable, with ids that no earlier round had. */
rf_status rf_spool_begin(rf_spool *spool, const rf_round *round, rf_error *err);

/* Reads the stored round into the spool's plan and into `saved`, less its
 * clients; without one, the plan stays NULL. Clear `saved` in any case. */
typedef struct {
    rf_round round;
    rf_strings names;
} rf_saved_round;
rf_status rf_spool_recover(rf_saved_round *saved, rf_spool *spool,
                           rf_error *err);
void rf_saved_round_clear(rf_saved_round *saved);

/* Drops the plan and every file. */
void rf_spool_empty(rf_spool *spool);

static inline rf_cargo rf_spool_cargo(const rf_spool *spool, size_t seat)
{
    return (rf_cargo){spool->model, spool->plan, seat, spool->wire,
                      spool->frozen};
}

/* A seat's file; close it with rf_spool_file_close if it opened. */
typedef struct {
    rf_framed framed; /* with the size that the file has */
    char *path;
} rf_spool_file;

typedef enum {
    RF_SPOOL_NEW_PART,
    RF_SPOOL_PART,
    RF_SPOOL_UPDATE
} rf_spool_kind;

/* A new part is another file than any before it, so that no crash can leave the
 * frames of two tries mixed. */
rf_status rf_spool_file_open(rf_spool_file *out, const rf_spool *spool,
                             size_t seat, rf_spool_kind kind, rf_error *err);
void rf_spool_file_close(rf_spool_file *file);

/* Checks a whole part of `size` bytes, and makes it the seat's update. It is
 * RF_EINVAL if that does not fit the task. Any failure discards the upload. */
rf_status rf_spool_accept(rf_report *out, const rf_spool *spool, size_t seat,
                          uint64_t size, rf_error *err);

/* Removes the seat's upload, whole or not. The next update to be accepted makes
 * that durable. */
void rf_spool_discard(const rf_spool *spool, size_t seat);

/* What a server that starts again finds of a seat. */
typedef struct {
    bool whole;
    uint64_t size; /* of the update, or of the sound frames of a part */
    rf_report report;
} rf_spooled;
rf_status rf_spool_inspect(rf_spooled *out, const rf_spool *spool, size_t seat,
                           rf_error *err);

rf_updates rf_spool_updates(rf_spool *spool);

#endif
