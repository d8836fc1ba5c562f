/* The options of every command. One table drives flags, run files, defaults,
 * help and the reference page. */
#ifndef RF_CLI_OPTIONS_H
#define RF_CLI_OPTIONS_H

#include "certify/verify.h"
#include "formats/partition.h"
#include "server/crew.h"
#include "server/http/serve.h"

/* A set of commands. */
enum {
    SIMULATE = 1 << 0,
    EVAL = 1 << 1,
    EXPORT = 1 << 2,
    SPECTRUM = 1 << 3,
    SHARD = 1 << 4,
    MERGE = 1 << 5,
    DOCTOR = 1 << 6,
    SERVE = 1 << 7,
    LAUNCH = 1 << 8,
    CLIENT = 1 << 9,
    STATUS = 1 << 10,
    INVITE = 1 << 11,
    DEVICES = 1 << 12,
    DATA = 1 << 13,
    PREDICT = 1 << 14,
    SWEEP = 1 << 15,
    PLAN = 1 << 16,
    CERTIFY = 1 << 17,
    REPORT = 1 << 18,

    SERVING = SERVE | LAUNCH,
    TRAINING = SIMULATE | SERVING,
    DEPLOYING = EVAL | PREDICT | EXPORT | CERTIFY,
    OPERATING = STATUS | INVITE | DEVICES,
};

#define MAX_OPTIONS 256

/* Where a value came from; a later source wins over an earlier. */
typedef enum {
    UNSET,
    BY_DEFAULT,
    FROM_RESUMED_RUN,
    FROM_FILE,
    FROM_FLAG
} origin;

typedef struct {
    size_t index, count; /* 0 of 0 for the whole */
} data_part;

/* A fleet by its devices' memory. */
typedef struct {
    size_t count;
    uint64_t bytes[RF_MAX_FLEET_CLASSES];
    double shares[RF_MAX_FLEET_CLASSES];
} budgets;

uint64_t budgets_least(const budgets *b); /* 0 if there are none */

typedef struct {
    unsigned command;
    const char *checkpoint; /* the MODEL or RUN argument */
    const char *run_file;
    rf_strings inputs; /* the arguments after MODEL, or a report's runs */
    rf_strings varied; /* a sweep's flags for its runs: a name, its text, ... */
    size_t jobs;
    const char *base;

    rf_settings settings;
    const char *model, *init, *data, *test, *out, *sent, *trained;
    const char *factorize, *dense, *freeze, *classes;
    const char *label, *owner, *ignore, *test_owners;
    const char *best;
    size_t patience;
    rf_criterion criterion; /* what those two come to */
    size_t window, stride, top;
    double width, validation, absent;
    unsigned probes; /* a set of rf_probe */
    size_t dense_layers, round;
    rf_crew_options crew;
    rf_extent input;
    rf_scaling scaling;
    rf_partition_scheme partition;
    rf_fleet fleet;
    budgets memory;
    uint64_t reserve_bytes;
    bool resume, json, quiet;

    rf_access_options access;
    rf_limits limits;
    size_t recent_models;
    uint64_t grace_ms;
    bool stay;
    const char *revoke;
    uint64_t expires_ms;

    rf_client_options client;
    const char *token_file;
    data_part part;

    const char *onnx, *vnnlib;
    double radius;
    size_t examples;
    rf_verify_options verify;
    rf_split split;
    bool show_bounds;

    /* By row of the table. The strings above point into these. */
    char *texts[MAX_OPTIONS];
    origin origins[MAX_OPTIONS];
} options;

enum {
    IS_PATH = 1 << 0,
    IS_LIST = 1 << 1, /* commas part its items, and repeated flags add up */
    REQUIRED = 1 << 2,
    MAY_CHANGE = 1 << 3,   /* when a run is resumed */
    NOT_STORED = 1 << 4,   /* in run.yaml */
    FLAG_ONLY = 1 << 5,    /* its key in a run file is another command's */
    FEEDS_OTHERS = 1 << 6, /* it is not stored, but decides options that are */
};

typedef struct option option;
typedef rf_status parse_fn(void *field, const option *row, const char *text,
                           rf_error *err);

struct option {
    const char *name;
    const char *value; /* what help calls it; NULL for a switch or a choice */
    const char *fallback; /* the default, or NULL */
    unsigned commands, traits;
    const char *help;

    parse_fn *parse;
    size_t offset; /* of the field in `options` */
    double least, most;
    const char *const *choices;
};

/* Ends with a row of zeros. Rows may share a name, but not also a command. */
extern const option option_table[];

static inline bool option_is_switch(const option *row)
{
    return !row->value && !row->choices;
}

/* The next row for any of `commands` after `row`, or from NULL the first; NULL
 * after the last. */
const option *option_next(const option *row, unsigned commands);

/* The row for any of `commands`, or NULL. */
const option *option_find(const char *name, unsigned commands);
const char *option_nearest(const char *name, unsigned commands);

/* Takes the text unless the option has one from a stronger source. */
rf_status options_offer(options *o, const option *row, const char *text,
                        origin from, rf_error *err);

/* Replaces "auto" or the like with what it came to mean. */
rf_status options_resolve(options *o, const char *name, const char *text,
                          rf_error *err);

/* The same, if it is still "auto". */
rf_status options_settle(options *o, const char *name, const char *text,
                         rf_error *err);

const char *options_text(const options *o, const char *name); /* or NULL */
bool options_is_auto(const options *o, const char *name);
origin options_origin(const options *o, const char *name);

/* Reads a command's arguments and the run file among them into zeroed options,
 * which the caller clears whatever the outcome. */
rf_status options_read(options *o, unsigned command, int argc, char **argv,
                       rf_error *err);
rf_status options_check_required(const options *o, rf_error *err);
void options_clear(options *o);

#endif
