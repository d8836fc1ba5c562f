/* What differential privacy asks of a run's options, and the run's budget. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/console.h"
#include "cli/run.h"
#include "core/memory.h"
#include "formats/tensorboard.h"
#include "server/pages/report.h"

#define DEFAULT_DELTA "1e-5"
#define DEFAULT_CLIP "0.5"

static rf_status settle(options *o, const char *name, const char *text,
                        rf_error *err)
{
    return options_origin(o, name) == UNSET
               ? options_resolve(o, name, text, err)
               : RF_OK;
}

/* Why the settings would void the guarantee, or NULL. */
static const char *objection(const options *o)
{
    const rf_settings *s = &o->settings;
    const struct {
        bool holds;
        const char *why;
    } cases[] = {
        {s->rule != RF_DELTA && s->rule != RF_TRUNCATED,
         "--aggregate must be delta or truncated, in which a client adds its "
         "own change and no more"},
        {s->fade > 0 && s->rule == RF_TRUNCATED,
         "--fade follows who is in the round"},
        {s->budget == RF_BUDGET_SPECTRAL &&
             rf_max(o->fleet.count, o->memory.count) > 1,
         "with several classes, --budget spectral makes terms by who is in the "
         "round"},
        {s->capacity_weight > 0,
         "--capacity-weight gives clients unequal weights"},
        {s->guard > 0,
         "--guard takes its bound from the other clients' updates"},
        {s->max_rate > 0,
         "--max-lr follows the clients' losses, which have no noise"},
        {rf_settings_take_census(s),
         "scaled-muon and --weight-decay follow the clients' counts and "
         "losses, which have no noise"},
        {s->robust,
         "--robust takes each weight from the other clients' updates"},
        {s->quorum > 1,
         "--quorum tries a round again, which shows who was in it"},
        {s->over_select > 1, "--over-select lets one client displace another"},
        {s->svd.kind == RF_SVD_RANDOMIZED,
         "a randomized --svd depends on who is in the round"},
        {o->absent > 0,
         "--absent would change each client's chance; lower --clients"},
    };
    for (size_t i = 0; i < RF_COUNT(cases); i++)
        if (cases[i].holds)
            return cases[i].why;
    return NULL;
}

rf_status run_check_privacy(options *o, rf_error *err)
{
    const rf_privacy *p = &o->settings.privacy;
    if (!rf_settings_private(&o->settings))
        return p->delta > 0 || p->clip > 0 || p->noise > 0
                   ? rf_fail(err, RF_EINVAL,
                             "--dp-delta, --dp-clip and --dp-noise need "
                             "--dp-epsilon")
                   : RF_OK;
    if (objection(o))
        return rf_fail(err, RF_EINVAL, "that would void --dp-epsilon: %s",
                       objection(o));
    RF_TRY(settle(o, "dp-delta", DEFAULT_DELTA, err));
    return settle(o, "dp-clip", DEFAULT_CLIP, err);
}

static rf_status check_run(const workbench *w, rf_error *err)
{
    const rf_settings *s = &w->options.settings;
    for (size_t i = 0; i < w->model->count; i++)
        if (w->model->tensors[i].role == RF_ROLE_BUFFER)
            return rf_fail(
                err, RF_EINVAL,
                "that would void --dp-epsilon: the buffer '%s' holds "
                "statistics of the clients' data; --freeze the buffers, or use "
                "GroupNorm",
                w->model->tensors[i].name);
    if (s->per_round > s->clients)
        return rf_fail(
            err, RF_EINVAL,
            "with --dp-epsilon, --clients is the population, of "
            "which --per-round are picked on average; it cannot be the fewer");
    if (s->privacy.delta * (double)s->clients >= 1)
        return rf_fail(err, RF_EINVAL,
                       "--dp-delta %g would allow one of %zu clients' data to "
                       "be published outright; give less than %g",
                       s->privacy.delta, s->clients, 1 / (double)s->clients);
    return RF_OK;
}

rf_status run_open_ledger(run *r, workbench *w, rf_error *err)
{
    options *o = &w->options;
    const rf_settings *s = &o->settings;
    if (!rf_settings_private(s))
        return RF_OK;
    RF_TRY(check_run(w, err));
    double noise = s->privacy.noise;
    if (noise == 0)
        RF_TRY(rf_noise_calibrate(
            &noise, rf_settings_rate(s), s->rounds,
            (rf_guarantee){s->privacy.epsilon, s->privacy.delta}, err));
    RF_TRY(settle(o, "dp-noise", rf_decimal_of(noise).text, err));
    if (r->has_model && (s->clients != r->stored.settings.clients ||
                         s->per_round != r->stored.settings.per_round))
        return rf_fail(
            err, RF_EINVAL,
            "a private run's --clients and --per-round cannot change");
    RF_TRY(rf_ledger_open(&r->ledger, s, r->resumed ? r->folder.text : NULL,
                          r->rounds_done, err));
    if (r->ledger.charges == 0 && rf_ledger_allowance(&r->ledger, 1) == 0)
        return rf_fail(
            err, RF_EINVAL,
            "with --dp-noise %g, one round spends more than --dp-epsilon %g",
            noise, s->privacy.epsilon);
    return RF_OK;
}

/* A file that is `made` here is then only added to, and so keeps its mode. */
static rf_status restrict_to_owner(const char *folder, const char *name,
                                   bool made, rf_error *err)
{
    rf_path path;
    RF_TRY(rf_path_join(&path, folder, name, err));
    int fd = open(path.text, O_RDONLY | O_CLOEXEC | (made ? O_CREAT : 0), 0600);
    if (fd < 0)
        return errno == ENOENT ? RF_OK : rf_fail_errno(err, "open", path.text);
    rf_status st = fchmod(fd, 0600) == 0
                       ? RF_OK
                       : rf_fail_errno(err, "restrict", path.text);
    close(fd);
    return st;
}

/* These say, without noise, who was in each round and how they did. */
rf_status run_restrict_records(const run *r, const options *o, rf_error *err)
{
    if (!rf_settings_private(&o->settings))
        return RF_OK;
    const char *folder = r->folder.text;
    RF_TRY(restrict_to_owner(folder, RF_METRICS_FILE, true, err));
    RF_TRY(restrict_to_owner(folder, RF_EVENTS_FILE, true, err));
    RF_TRY(
        restrict_to_owner(folder, RF_SCORES_FILE, o->command & SERVING, err));
    return restrict_to_owner(folder, RF_REPORT_FILE, false, err);
}

void run_fit_budget(const run *r, options *o)
{
    rf_settings *s = &o->settings;
    if (!rf_settings_private(s))
        return;
    uint64_t last = r->rounds_done +
                    rf_ledger_allowance(&r->ledger, s->rounds - r->rounds_done);
    if (last < s->rounds)
        console_warn("the privacy budget ends the run after round %" PRIu64
                     " of %zu",
                     last, s->rounds);
    s->rounds = (size_t)last;
}
