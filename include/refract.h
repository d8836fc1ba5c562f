/* librefract: takes part in a Refract federation from a device.
 *
 * Fill in rf_client_options, and call rf_client_create and rf_client_run. Give
 * it a `data` callback to use the built-in trainer, or a `train` callback to
 * bring your own. docs/sdk.md has the whole story.
 *
 * The library keeps no global state of its own, and never prints or exits.
 * Callbacks run on the thread that made the call. Enum values never change, and
 * structs grow only at their ends. Set up one that has a `size` with its _INIT.
 */
#ifndef REFRACT_H
#define REFRACT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RF_VERSION "0.1.0"
#define RF_API __attribute__((visibility("default")))

/* That of the library in use, which may be later than this header's. */
RF_API const char *rf_version(void);

/* ---- Errors -------------------------------------------------------------- */

typedef enum {
    RF_OK = 0,
    RF_EINVAL = 1,     /* bad usage or bad input */
    RF_ENOMEM = 2,     /* out of memory or threads */
    RF_EIO = 3,        /* the system failed a read or a write */
    RF_ENUMERIC = 4,   /* a computation on valid input broke down */
    RF_ECANCELLED = 5, /* the caller asked to stop */
    RF_EDECLINED = 6,  /* a client gives no update for this task */
    RF_ENETWORK = 7,   /* the server cannot be reached, or makes no sense */
    RF_EREFUSED = 8,   /* the server refused us, or is not the one expected */
    RF_EFAULT = 9,     /* the hardware keeps computing wrongly */
} rf_status;

/* One line of UTF-8 without control characters, whatever went into it. */
typedef struct {
    char message[768];
} rf_error;

/* ---- Training with the built-in trainer ---------------------------------- */

/* A shape of example, and names of classes. All is 0 where it is not known. */
typedef struct {
    size_t channels, height, width;
    size_t class_count;
    const char *const *classes;
} rf_schema;

/* The library zeroes this, and the data callback fills it in. What it points
 * to must last until the callback is next called, or the client destroyed. */
typedef struct {
    /* Classes are matched with the model's by name. Without names, the labels
     * are the model's own. */
    rf_schema schema;

    size_t count;

    /* (count, height, width, channels), in one of the two. A model of text
     * takes floats (count, 1, length, 1) that number characters as the labels
     * do, and a label is the character after its example. */
    const uint8_t *bytes; /* read as x / 255 */
    const float *floats;
    const uint32_t *labels; /* (count), from 0 */

    bool resizable; /* the callback will fit its images to the model's shape */
} rf_arrays;

/* Called twice before joining, first with `model` all 0, and again for each
 * task, so that new examples count. RF_EDECLINED says that there are no usable
 * examples for now. Arrays that do not fit the model count as that too, once
 * the device has joined. */
typedef rf_status rf_data_fn(rf_arrays *out, const rf_schema *model,
                             void *context, rf_error *err);

/* ---- Training with your own code ----------------------------------------- */

typedef struct rf_task rf_task;

typedef struct {
    const char *client; /* this device's name */
    uint64_t round, seed;

    /* The recipe, which docs/method.md defines. */
    size_t epochs, batch;
    double rate, momentum, decay, clip_lr, clip_norm;
    bool flip_crop;

    double holdout; /* the share of the examples to evaluate on, not train on */
    double dense_decay; /* the recipe's, for tensors that are not factorised */
} rf_task_info;

/* One tensor of a task. As a matrix it is (rows, cols): its first dimension by
 * all the others. */
typedef struct {
    size_t size;

    const char *name;
    size_t rank;
    const size_t *shape;
    size_t rows, cols;
    bool trains; /* false for a buffer or a frozen tensor */

    /* "F32", or an integer type as safetensors spells it. */
    const char *dtype;

    /* Everything that goes back to the server; change it in place. Without
     * terms it is the whole tensor. */
    void *values;
    size_t count;

    /* With terms the tensor is u diag(omega) v; `values` is u, and then v. */
    size_t terms;
    float *u;           /* (rows, terms) */
    float *v;           /* (terms, cols) */
    const float *omega; /* (terms) */

    /* Under --residual frozen, the rest of the layer, which adds to its terms:
     * (rows, cols) in bfloat16, the upper halves of floats. Otherwise NULL. */
    const uint16_t *residual;

    const char *role; /* "dense", "factor", "buffer" or "frozen" */
    size_t tie_count; /* other names for the same values */
    const char *const *ties;
} rf_tensor_view;

#define RF_TENSOR_VIEW_INIT    \
    {                          \
        sizeof(rf_tensor_view) \
    }

RF_API const rf_task_info *rf_task_describe(const rf_task *task);

/* Fills in the view of tensor `index`; false once that is past the last. */
RF_API bool rf_task_tensor(rf_tensor_view *view, const rf_task *task,
                           size_t index);

/* The model's metadata, such as "refract.classes"; NULL for an unknown key. */
RF_API const char *rf_task_metadata(const rf_task *task, const char *key);

/* A long callback looks at this now and then, and returns RF_ECANCELLED. */
RF_API bool rf_task_cancelled(const rf_task *task);

/* The library zeroes this, and the callback fills it in. */
typedef struct {
    uint64_t examples; /* the weight of the update or of the score */
    double loss;
    double accuracy; /* when evaluating: from 0 to 1, or NaN for none */
} rf_report;

/* An evaluate callback may add these two to its report, and in any other they
 * do nothing. docs/scores.md has the scores and the limits.
 *
 * The first takes a batch of a classifier's `guesses` and the true `labels`,
 * each (count) and from 0, and for an AUC the `probabilities` (count, classes)
 * or else NULL. They are copied, and only their counts and histograms are sent.
 */
RF_API rf_status rf_task_add_predictions(const rf_task *task, size_t count,
                                         size_t classes, const uint32_t *labels,
                                         const uint32_t *guesses,
                                         const float *probabilities,
                                         rf_error *err);

/* A score of your own, such as "dice": its mean over the report's examples. */
RF_API rf_status rf_task_add_score(const rf_task *task, const char *name,
                                   double mean, rf_error *err);

/* Trains a task's tensors in place, or evaluates them. RF_EDECLINED passes the
 * task up, and so does RF_ENUMERIC, which says that training diverged. Any
 * other failure ends the run. No callback's message leaves the device. */
typedef rf_status rf_train_fn(rf_report *out, const rf_task *task,
                              void *context, rf_error *err);

/* ---- The client ---------------------------------------------------------- */

typedef enum { RF_LOG_INFO = 0, RF_LOG_WARNING = 1 } rf_log_level;

typedef enum {
    RF_STAGE_WAITING = 0,
    RF_STAGE_DOWNLOADING = 1, /* done and total count bytes */
    RF_STAGE_TRAINING = 2,    /* they count examples */
    RF_STAGE_UPLOADING = 3,
    RF_STAGE_EVALUATING = 4,
} rf_stage;

typedef struct {
    rf_stage stage;
    uint64_t round, rounds;
    uint64_t done, total;
} rf_progress;

typedef void rf_log_fn(rf_log_level level, const char *line, void *context);
typedef void rf_progress_fn(const rf_progress *progress, void *context);

/* Strings are copied. NULL and 0 ask for the default. A library that is older
 * than this header refuses an option that is set and that it does not have. */
typedef struct {
    size_t size;

    /* A file from `refract invite`, which supplies whichever of the next three
     * are not set. */
    const char *invite_file;
    const char *server; /* its URL */
    const char *token;  /* the join token */
    const char *pin;    /* "sha256//...": trust this public key and no other */

    const char *ca_file; /* without a pin: trust these, not the system's */
    const char *proxy; /* a URL, or "" for none; by default the environment's */
    bool insecure;     /* allow plain HTTP beyond this machine */

    const char *name;    /* by default the host's */
    double keep;         /* the largest keep ratio that fits; by default 1 */
    double holdout;      /* the share to set aside; by default the run's */
    const char *scaling; /* refuse a run with another input scaling than this */

    /* Keeps the identity and half-done transfers. Without it they last only as
     * long as the client, and the name cannot join the same run again. */
    const char *state_folder;
    const char *model_file; /* where to put the model when the run is over */

    uint64_t give_up_ms; /* without any contact; by default never */
    uint64_t max_bytes;  /* in one shard or model; by default 8 GiB */

    rf_data_fn *data;      /* for the built-in trainer */
    rf_train_fn *train;    /* or your own, */
    rf_train_fn *evaluate; /* with this if you can evaluate too */
    rf_log_fn *log;
    rf_progress_fn *progress;
    void *context; /* for every callback */

    /* The most memory that the library may take. The device joins the largest
     * class that fits, up to `keep`. Your examples and your own training code
     * are not counted, unless the budget is the process's: then all that is
     * resident counts, as measured before joining and before each task. By
     * default the built-in trainer declines a task that needs over 1 GiB. */
    uint64_t budget_bytes;
    bool budget_is_process;

    /* The names of your inputs and of your labels, in order; each list ends
     * with NULL. A run that has other names, or another order, is not joined.
     * A run that has none takes these, as hashes. */
    const char *const *features;
    const char *const *classes;
} rf_client_options;

#define RF_CLIENT_OPTIONS_INIT    \
    {                             \
        sizeof(rf_client_options) \
    }

typedef struct rf_client rf_client;

/* Checks the options and opens the state; it does not use the network. */
RF_API rf_status rf_client_create(rf_client **out,
                                  const rf_client_options *options,
                                  rf_error *err);
RF_API void rf_client_destroy(rf_client *client);

/* Joins, and does tasks until the run is over. It waits out failures of the
 * network and of the server. After a failure it may be called again. */
RF_API rf_status rf_client_run(rf_client *client, rf_error *err);

/* Makes the call in progress, or else the next, return RF_ECANCELLED soon.
 * rf_client_run first takes up to 2 s to tell the server that it is leaving.
 * Safe from any thread and from a signal handler. */
RF_API void rf_client_cancel(rf_client *client);

/* Writes the best model so far, cut to this device's class, as safetensors. */
RF_API rf_status rf_client_fetch_model(rf_client *client, const char *path,
                                       rf_error *err);

/* ---- Using the model ----------------------------------------------------- */

typedef struct rf_predictor rf_predictor; /* for one thread at a time */

/* Takes a fetched model, an export or a run's whole model. */
RF_API rf_status rf_predictor_create(rf_predictor **out, const char *path,
                                     rf_error *err);
RF_API void rf_predictor_destroy(rf_predictor *predictor);
RF_API const rf_schema *rf_predictor_schema(const rf_predictor *predictor);

typedef enum {
    RF_CHECK_OFF = 0,
    RF_CHECK_AUTO = 1,   /* for each product, whichever of these suits it */
    RF_CHECK_GLOBAL = 2, /* multiply, and then check */
    RF_CHECK_TILED = 3,  /* the same, by rows that stay in cache */
} rf_fault_check;

typedef struct {
    uint64_t checks;
    uint64_t suspects;  /* were computed again, to tell a fault from rounding */
    uint64_t confirmed; /* were faults */
    char first[128];    /* the layer of the first of those */
} rf_fault_counts;

/* From now on, checks each matrix product by its sums, as docs/faults.md has
 * it. What is wrong is computed again, if need be with weights read again from
 * the file. If that does not help, a prediction is RF_EFAULT, and all NaN. */
RF_API rf_status rf_predictor_check(rf_predictor *predictor,
                                    rf_fault_check scheme, rf_error *err);
RF_API const rf_fault_counts *rf_predictor_faults(const rf_predictor *of);

/* Gives each class's probability for one example (height, width, channels).
 * For a model of text the values are places among its classes, and the result
 * is for the character after the last; one that is no place counts as 0.
 * They fail only with RF_EFAULT. */
RF_API rf_status rf_predict_bytes(float *probabilities, rf_predictor *predictor,
                                  const uint8_t *example);
RF_API rf_status rf_predict_floats(float *probabilities,
                                   rf_predictor *predictor,
                                   const float *example);

/* Whether the model reads text. Its classes are then its characters. */
RF_API bool rf_predictor_is_text(const rf_predictor *predictor);

/* Gives each character's probability of following `length` others, which are
 * places among the model's classes. One is enough, and of more than the
 * schema's `width` the last are used. */
RF_API rf_status rf_predict_next(float *probabilities, rf_predictor *predictor,
                                 const uint32_t *context, size_t length,
                                 rf_error *err);

#ifdef __cplusplus
}
#endif

#endif
