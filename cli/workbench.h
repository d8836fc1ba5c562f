/* What commands work with. The program owns it and releases whatever a command
 * has left in it, so commands need no cleanup of their own for these. */
#ifndef RF_CLI_WORKBENCH_H
#define RF_CLI_WORKBENCH_H

#include "cli/options.h"
#include "cli/process.h"
#include "core/file.h"
#include "formats/data.h"
#include "nn/network.h"
#include "server/crew.h"

typedef struct {
    options options;
    rf_pool *pool;
    rf_crew *crew;
    rf_crew
        *peers; /* the job, if each process has a crew of its own; or NULL */

    rf_model *model;
    rf_path model_path; /* if it came from a file */
    rf_model *moments;  /* the server optimiser's, or NULL */
    rf_engine *engine;
    rf_network network;

    rf_data source; /* open from the reading of one set to that of the other */
    rf_dataset *train, *test;
    rf_strings notes; /* what the readers have said */
} workbench;

/* Before the options are read, and after. The first joins an MPI job if
 * `purpose` is not NULL, perhaps as one of its peers. */
rf_status workbench_join(workbench *w, const char *purpose, bool as_peer,
                         rf_error *err);
rf_status workbench_start(workbench *w, rf_error *err);
void workbench_clear(workbench *w);

/* Reads the model from a checkpoint or a run's folder; it must be finite. The
 * second leaves its tensors away, for the engine to fetch and check. */
rf_status workbench_load(workbench *w, const char *path, rf_error *err);
rf_status workbench_open(workbench *w, const char *path, rf_error *err);

/* Decides, from the options, which of the model's tensors are factorised. */
rf_status workbench_select(workbench *w, rf_error *err);
rf_status workbench_start_engine(workbench *w, rf_error *err);

/* Warns if any were confirmed. The second takes the engine's since it was last
 * asked, if there is one. */
void workbench_tell_faults(const rf_fault_counts *faults);
rf_status workbench_collect_faults(rf_fault_counts *out, workbench *w,
                                   rf_error *err);

/* With the engine started, these warn if a keep ratio leaves out much of the
 * spectra: when the model is cut, and when a run starts from a trained one.
 * If that `may_be_fresh`, weights that look random get no warning. */
rf_status workbench_warn_of_discard(workbench *w, rf_keep keep, rf_error *err);
rf_status workbench_warn_of_wreck(workbench *w, bool may_be_fresh,
                                  rf_error *err);

/* From now on the model is cut by the options' budget. */
rf_status workbench_record_budget(workbench *w, rf_error *err);

/* Replaces the model with its Top-n cut for the least --keep, if below 1. */
rf_status workbench_truncate(workbench *w, rf_error *err);

/* Refuses an --out that is one of a run's own files. Call it once the model is
 * open, as that model's run may have links to other places. */
rf_status workbench_check_out(const workbench *w, rf_error *err);

/* Writes the model to --out, unless that would cost a file of another kind. */
rf_status workbench_save(const workbench *w, rf_error *err);

/* The part of clearing that is for the examples and the network. */
void workbench_clear_data(workbench *w);

/* Tells the user a fact about the data, once. The context is the workbench. */
void workbench_note(const char *line, void *context);

/* What the options and the network, as far as it is known, say of the data. */
rf_reading workbench_reading(workbench *w);

/* With the training data open, refuses an option for reading that neither they
 * nor --test have a use for. */
rf_status workbench_check_reading(const workbench *w, rf_error *err);

/* Each reads examples in that way, and --test-owners moves some from the first
 * set to the second. With `required` false, finding no test set leaves it NULL.
 */
rf_status workbench_read_train(workbench *w, rf_error *err);
rf_status workbench_read_test(workbench *w, bool required, rf_error *err);

/* The step of those that applies --test-owners, if it is given. */
rf_status workbench_hold_out(workbench *w, rf_error *err);

/* Splits the training set. A --partition or --clients that was not given
 * follows the data, and is resolved. The second is for a device's --part. */
rf_status workbench_partition(rf_partition **out, workbench *w, rf_error *err);
rf_status workbench_partition_parts(rf_partition **out, const workbench *w,
                                    rf_error *err);

/* Takes the network that the model records. If `redraw`, the graph is that of
 * --model instead, and --scaling, if it has numbers, replaces the recorded. */
rf_status workbench_recall(workbench *w, bool redraw, rf_error *err);

/* Takes the network's classes from --classes, or checks those that it has. */
rf_status workbench_name_classes(workbench *w, rf_error *err);

/* Builds the network of --model, or else one that suits them, for `examples`,
 * or if that is NULL for what the options say of them. */
rf_status workbench_design(workbench *w, const rf_examples *examples,
                           rf_error *err);

#endif
