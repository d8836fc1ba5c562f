/* A training run's folder, model and data: made new, or taken up again. */
#ifndef RF_CLI_RUN_H
#define RF_CLI_RUN_H

#include "cli/host.h"
#include "server/ledger.h"
#include "server/store.h"

/* Start it zeroed but for its host, and clear it whatever happens. */
typedef struct {
    host *host; /* or NULL */
    rf_path folder;
    rf_store *store;
    uint64_t rounds_done;
    rf_partition *partition;
    rf_strings owners; /* the clients' names, unless they are numbered */
    rf_decimal data_fingerprint, partition_fingerprint;

    bool resumed;     /* the folder has a run.yaml */
    bool has_model;   /* and a committed model */
    options stored;   /* that run.yaml */
    rf_access access; /* of a served run */
    rf_ledger ledger; /* of a private one */
} run;

/* Leaves the workbench with its model, network, engine and data, and every
 * option resolved. A new run touches no file until all of that has worked. A
 * server may be left without a network, and without data. */
rf_status run_open(run *r, workbench *w, rf_error *err);
void run_clear(run *r);

static inline bool run_has_own_trainer(const run *r)
{
    return r->host && r->host->train;
}

static inline bool run_asks_for_best(const options *o)
{
    return o->patience || !options_is_auto(o, "best");
}

/* How many of the first clients --absent leaves out; never all. */
size_t run_absentees(const options *o);

typedef struct {
    char text[RF_MAX_NAME + 1];
} client_name;
client_name run_client_name(const run *r, size_t client);

/* Its steps that have files of their own. */
rf_status run_identify_clients(run *r, workbench *w, rf_error *err);
bool run_start_decides(const options *o); /* any of the method's options */
rf_status run_resolve_start(workbench *w, rf_error *err);
rf_status run_resolve_best(options *o, const host *h, rf_error *err);
rf_status run_forgo_validation(options *o, rf_error *err);
rf_status run_resolve_method(options *o, rf_error *err);
rf_status run_resolve_budget(options *o, bool has_start, rf_error *err);
rf_status run_resolve_fleet(options *o, rf_error *err);
rf_status run_resolve_settings(options *o, bool has_start, rf_error *err);
rf_status run_resolve_chance(options *o, const rf_model *model, rf_error *err);
rf_status run_resolve_cohort(options *o, rf_error *err);
rf_status run_resolve_from_network(options *o, const rf_network *network,
                                   rf_error *err);
rf_status run_read_data(run *r, workbench *w, rf_error *err);

/* These do nothing for a run that is not private. The first needs only the
 * options, and the second the model and the cohort too. The rest come once
 * the options are stored, and the last shortens the run to what its budget
 * allows. */
rf_status run_check_privacy(options *o, rf_error *err);
rf_status run_open_ledger(run *r, workbench *w, rf_error *err);
rf_status run_store_private_fingerprints(const run *r, const options *o,
                                         rf_error *err);
rf_status run_restrict_records(const run *r, const options *o, rf_error *err);
void run_fit_budget(const run *r, options *o);

#endif
