#include "server/ledger.h"

#include <inttypes.h>

#include "server/journal.h"

static void enter(rf_ledger *ledger, uint64_t round)
{
    ledger->spent = rf_spend_after(&ledger->spent, &ledger->per_round, 1);
    ledger->charges++;
    ledger->last_round = round;
}

/* The options behind a charge cannot change, so one that differs from theirs
 * means that run.yaml has been edited. */
static rf_status recall(const json_t *record, void *context, rf_error *err)
{
    rf_ledger *ledger = context;
    json_int_t format, round;
    const char *rate, *noise;
    if (json_unpack((json_t *)record, "{sI sI ss ss}", "format", &format,
                    "round", &round, "rate", &rate, "noise", &noise) != 0 ||
        format > RF_LEDGER_FORMAT)
        return rf_fail(
            err, RF_EINVAL,
            "a charge is damaged, or is of a later Refract's format");
    double was[2];
    if (!rf_parse_real(&was[0], rate) || !rf_parse_real(&was[1], noise) ||
        was[0] != rf_settings_rate(ledger->settings) ||
        was[1] != ledger->settings->privacy.noise)
        return rf_fail(err, RF_EINVAL,
                       "round %lld had a rate of %s and a noise of %s; restore "
                       "the run's clients, per-round and dp-noise",
                       round, rate, noise);
    enter(ledger, (uint64_t)round);
    return RF_OK;
}

rf_status rf_ledger_open(rf_ledger *out, const rf_settings *settings,
                         const char *folder, uint64_t rounds_done,
                         rf_error *err)
{
    *out = (rf_ledger){
        settings, .per_round = rf_spend_of_round(rf_settings_rate(settings),
                                                 settings->privacy.noise)};
    if (!folder)
        return RF_OK;
    RF_TRY(rf_journal_read(folder, RF_LEDGER_FILE, recall, out, err));
    if (out->charges < rounds_done)
        return rf_fail(err, RF_EINVAL,
                       "%s/" RF_LEDGER_FILE " has %" PRIu64 " of the %" PRIu64
                       " rounds that are done; restore it",
                       folder, out->charges, rounds_done);
    return RF_OK;
}

double rf_ledger_epsilon(const rf_ledger *ledger)
{
    return ledger->charges ? rf_spend_epsilon(&ledger->spent,
                                              ledger->settings->privacy.delta)
                           : 0;
}

uint64_t rf_ledger_allowance(const rf_ledger *ledger, uint64_t most)
{
    const rf_privacy *privacy = &ledger->settings->privacy;
    return rf_rounds_affordable(
        &ledger->spent, &ledger->per_round,
        (rf_guarantee){privacy->epsilon, privacy->delta}, most);
}

rf_status rf_ledger_charge(rf_ledger *ledger, const char *folder,
                           uint64_t round, rf_error *err)
{
    const rf_settings *s = ledger->settings;
    rf_journal *journal;
    RF_TRY(rf_journal_open(&journal, folder, RF_LEDGER_FILE, false, err));
    enter(ledger, round);
    rf_status st = rf_journal_append(
        journal,
        json_pack("{si sI ss ss sf}", "format", RF_LEDGER_FORMAT, "round",
                  (json_int_t)round, "rate",
                  rf_decimal_of(rf_settings_rate(s)).text, "noise",
                  rf_decimal_of(s->privacy.noise).text, "epsilon",
                  rf_ledger_epsilon(ledger)),
        true, err);
    rf_journal_close(journal);
    return st == RF_OK && ledger->charges == 1 ? rf_folder_sync(folder, err)
                                               : st;
}
