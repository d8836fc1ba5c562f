/* privacy.jsonl: what a private run has spent. A round is charged, durably,
 * before anything of its model is written, and is never refunded. */
#ifndef RF_SERVER_LEDGER_H
#define RF_SERVER_LEDGER_H

#include "aggregation/accountant.h"
#include "server/settings.h"

#define RF_LEDGER_FILE "privacy.jsonl"
#define RF_LEDGER_FORMAT 1

typedef struct {
    const rf_settings *settings;
    rf_spend spent, per_round;
    uint64_t charges, last_round;
} rf_ledger;

/* Reads what the folder has, which is NULL for a new run. It is RF_EINVAL if
 * that does not cover the rounds that are done. */
rf_status rf_ledger_open(rf_ledger *out, const rf_settings *settings,
                         const char *folder, uint64_t rounds_done,
                         rf_error *err);

double rf_ledger_epsilon(const rf_ledger *ledger);

/* How many more rounds the budget allows, up to `most`. */
uint64_t rf_ledger_allowance(const rf_ledger *ledger, uint64_t most);

rf_status rf_ledger_charge(rf_ledger *ledger, const char *folder,
                           uint64_t round, rf_error *err);

#endif
