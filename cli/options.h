/* The options of every command. One table drives flags, run files, defaults,
 * help and the reference page. */
#ifndef RF_CLI_OPTIONS_H
#define RF_CLI_OPTIONS_H

#include "formats/partition.h"
#include "sampling/fleet.h"
#include "server/settings.h"

/* A set of commands. */
enum {
    SIMULATE = 1 << 0,
    EVAL = 1 << 1,
    EXPORT = 1 << 2,
    SPECTRUM = 1 << 3,
    SHARD = 1 << 4,
    MERGE = 1 << 5,
    DOCTOR = 1 << 6,
};

#define MAX_OPTIONS 64

/* Where a value came from; a later source wins over an earlier. */
typedef enum {
    UNSET,
    BY_DEFAULT,
    FROM_RESUMED_RUN,
    FROM_FILE,
    FROM_FLAG
} origin;

typedef struct {
    unsigned command;
    const char *checkpoint; /* the MODEL argument */
    const char *run_file;

    rf_settings settings;
    const char *model, *init, *data, *test, *out, *sent, *trained;
    const char *factorize, *dense;
    double width, validation;
    size_t dense_layers, threads, eval_every, round;
    rf_extent input;
    rf_scaling scaling;
    rf_partition_scheme partition;
    rf_fleet fleet;
    bool resume, json, quiet;

    /* By row of the table. The strings above point into these. */
    char *texts[MAX_OPTIONS];
    origin origins[MAX_OPTIONS];
} options;

enum {
    IS_PATH = 1 << 0,
    IS_LIST = 1 << 1, /* commas part its items, and repeated flags add up */
    REQUIRED = 1 << 2,
    MAY_CHANGE = 1 << 3, /* when a run is resumed */
    NOT_STORED = 1 << 4, /* in run.yaml */
    FLAG_ONLY = 1 << 5,  /* its key in a run file is another command's */
};

typedef struct option option;
struct option {
    const char *name;
    const char *value; /* what help calls it; NULL for a switch or a choice */
    const char *fallback; /* the default, or NULL */
    unsigned commands, traits;
    const char *help;

    rf_status (*parse)(void *field, const option *row, const char *text,
                       rf_error *err);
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

/* The row for any of `commands`, or NULL. */
const option *option_find(const char *name, unsigned commands);
const char *option_nearest(const char *name, unsigned commands);

/* Takes the text unless the option has one from a stronger source. */
rf_status options_offer(options *o, const option *row, const char *text,
                        origin from, rf_error *err);

/* Replaces "auto" or the like with what it came to mean. */
rf_status options_resolve(options *o, const char *name, const char *text,
                          rf_error *err);

origin options_origin(const options *o, const char *name);

/* Reads a command's arguments and the run file among them into zeroed options,
 * which the caller clears whatever the outcome. */
rf_status options_read(options *o, unsigned command, int argc, char **argv,
                       rf_error *err);
rf_status options_check_required(const options *o, rf_error *err);
void options_clear(options *o);

#endif
