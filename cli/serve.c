
#include <signal.h>
#include <sys/resource.h>

#include "cli/commands.h"
#include "cli/training.h"
#include "core/memory.h"

/* The run's own files must open however many connections there are, and a
 * transfer holds a file besides its socket. */
static size_t fit_connections(size_t wanted, size_t per_round)
{
    size_t reserve = 128 + 2 * rf_min(per_round, wanted / 2);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0)
        return wanted;
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    getrlimit(RLIMIT_NOFILE, &files);
    if (files.rlim_cur >= wanted + reserve)
        return wanted;
    size_t allowed =
        (size_t)files.rlim_cur - rf_min(reserve, (size_t)files.rlim_cur / 2);
    console_warn("the limit on open files allows only %zu connections; raise "
                 "it, or lower --max-connections",
                 allowed);
    return allowed;
}

static void announce(const training *t)
{
    const options *o = &t->w->options;
    const rf_contact *contact = &t->run.access.contact;
    if (o->access.insecure && !t->run.access.listener.loopback)
        console_warn("without TLS, anyone on the network can read the tokens "
                     "and the model");
    if (o->quiet)
        return;
    console_note("listening at %s", contact->url);
    console_note("watch it there in a browser, with %s/" RF_OPERATOR_TOKEN_FILE,
                 t->run.folder.text);
    if (contact->pinned)
        console_note("devices pin %s", contact->pin);
    if (o->command == SERVE)
        console_note("they join with %s/" RF_JOIN_TOKEN_FILE
                     ", or an invitation from `refract invite`",
                     t->run.folder.text);
}

static void release_training_data(training *t)
{
    rf_partition_destroy(t->run.partition);
    rf_dataset_destroy(t->w->train);
    t->run.partition = NULL;
    t->w->train = NULL;
}

static void write_report(void *context)
{
    views_report(&((training *)context)->views);
}

rf_status training_serve(training *t,
                         rf_status (*start)(training *t, rf_error *err),
                         rf_supervise_fn *supervise, rf_error *err)
{
    const workbench *w = t->w;
    const options *o = &w->options;
    signal(SIGPIPE, SIG_IGN);

    if (o->validation == 0)
        release_training_data(t);

    bool known = w->network.graph.count > 0;
    rf_service service = {
        .settings = &o->settings,
        .engine = w->engine,
        .rounds_done = t->run.rounds_done,
        .rounds_charged = t->run.ledger.last_round,
        .epsilon = rf_ledger_epsilon(&t->run.ledger),
        .folder = t->run.folder.text,
        .fleet = &o->fleet,
        .expected = {known ? rf_network_input(&w->network) : o->input,
                     &w->network.classes, &w->network.features,
                     known ? w->network.scaling : o->scaling},
        .describes_itself = known,
        .access = &t->run.access,
        .limits = o->limits,
        .archive = &t->archive,
        /* `launch` must choose as `simulate` does. */
        .waits_for_scores = o->command == LAUNCH || run_asks_for_best(o),
        .grace_ms = o->grace_ms,
        .stay = o->stay,
        .observer = {t, training_log, training_commit},
        .report = write_report,
        .supervise = supervise,
        .cancel = t->interrupted,
    };
    service.limits.connections =
        fit_connections(o->limits.connections, o->settings.per_round);
    RF_TRY(rf_access_publish(&t->run.access, &o->access, service.folder, err));
    announce(t);
    if (start)
        RF_TRY(start(t, err));
    return rf_serve(&service, err);
}

static rf_status drive(training *t, rf_error *err)
{
    return training_serve(t, NULL, NULL, err);
}

static rf_status run_serve(workbench *w, rf_error *err)
{
    catch_interruptions(NULL);
    return process_accept_stop(training_conduct(w, drive, err), err);
}

const command serve_command = {
    "serve",
    SERVE,
    run_serve,
    "[RUN.yaml]",
    "run a federation's server",
    "Devices join with the folder's join.token or with an invitation. The "
    "server needs no data: --input, --classes and --scaling describe them, "
    "and with --init alone it serves a model that only its devices know how "
    "to train. It can be killed at any moment and resumed.",
    {"--test " FASHION_MNIST " --clients 4 --out runs/c",
     "--input 3x32x32 --classes cat,dog --scaling 0.5:0.25 --keep 0.1,0.4 "
     "--listen :8470",
     "--resume --out runs/c"},
};
