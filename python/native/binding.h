/* What librefract-server.so exports: the program's commands, as calls for the
 * Python package, whose _server.py mirrors this file. It is no stable
 * interface.
 *
 * A call prints nothing, handles no signal, joins no MPI job and leaves no
 * state behind, so any number may run at once. */
#ifndef RF_PYTHON_BINDING_H
#define RF_PYTHON_BINDING_H

#include "cli/workbench.h"

/* An array of a result, which lasts only for the callback. */
typedef struct {
    size_t model;            /* which of several shards it belongs to */
    const char *name, *part; /* "", or ".u" and the like */
    const char *dtype;
    size_t rank;
    const size_t *shape;
    const void *values; /* in `dtype` */
} rf_python_array;

typedef struct {
    const char *const
        *options;       /* a key and its text, in turn; ends with NULL */
    atomic_bool *alarm; /* cancels the call */

    /* The path of a checkpoint; for `simulate`, NULL unless it replaces --init.
     * Unless NULL, `alias` is what to call a file that stands for a dict. */
    const char *model, *alias;

    /* Contexts are NULL, but for those that cli/host.h describes. */
    rf_log_fn *log;
    rf_train_fn *train, *evaluate;
    rf_designer designer;

    /* Results. */
    rf_status (*give)(const rf_python_array *array);
    rf_status (*label)(size_t model, const char *key, const char *value);

    /* For `merge`: names the file of an update, as it was sent or as it was
     * trained. The file has been read by the next call. */
    size_t updates;
    rf_status (*supply)(const char **path, size_t update, bool trained);
} rf_python_request;

typedef rf_status rf_python_fn(const rf_python_request *request, rf_error *err);

rf_python_fn rf_python_simulate, rf_python_spectrum, rf_python_shard,
    rf_python_merge;

/* Fails if `path` is one of a run's own files. */
rf_status rf_python_check_output(const char *path, rf_error *err);

/* What OPENBLAS_CORETYPE should have been as the library loaded, or NULL. */
const char *rf_python_better_kernel(void);

#endif
