/* Labelled examples in memory, and what a model expects of them. */
#ifndef RF_FORMATS_DATASET_H
#define RF_FORMATS_DATASET_H

#include "core/model.h"

#define RF_MAX_DATA_BYTES ((uint64_t)(sizeof(size_t) < 8 ? 1 : 16) << 30)
#define RF_MAX_EXAMPLES ((size_t)1 << 30)
#define RF_MAX_CLASSES 65536
#define RF_MAX_EXAMPLE_VALUES ((size_t)1 << 24)
#define RF_MAX_SCALED_CHANNELS 4096 /* an rf_scaling then takes 64 KiB */

/* One example's shape. A plain vector is (n, 1, 1). */
typedef struct {
    size_t channels, height, width;
} rf_extent;

static inline size_t rf_extent_pixels(rf_extent e)
{
    return e.height * e.width;
}

static inline size_t rf_extent_values(rf_extent e)
{
    return e.channels * e.height * e.width;
}

static inline bool rf_extent_equal(rf_extent a, rf_extent b)
{
    return a.channels == b.channels && a.height == b.height &&
           a.width == b.width;
}

/* As text, an extent is "3x32x32". */
typedef struct {
    char text[64];
} rf_extent_label;
rf_extent_label rf_extent_describe(rf_extent e);
rf_status rf_extent_parse(rf_extent *out, const char *text, rf_error *err);

/* The network sees (x - mean) / deviation, with bytes first taken to [0, 1].
 * `count` is 1 for a pair that serves every channel, and 0 while unknown. */
typedef struct {
    size_t count;
    double mean[RF_MAX_SCALED_CHANNELS], deviation[RF_MAX_SCALED_CHANNELS];
    bool each; /* then, each example is standardised by its own values */
} rf_scaling;

#define RF_EACH_EPSILON 1e-8 /* is added to an example's variance */

/* Reads "standard" (unknown as yet), "none", "each" or
 * "MEAN,...:DEVIATION,...". */
rf_status rf_scaling_parse(rf_scaling *out, const char *text, rf_error *err);
char *rf_scaling_format(const rf_scaling *scaling); /* NULL without memory */
rf_status rf_scaling_check(const rf_scaling *scaling, rf_extent extent,
                           rf_error *err);

typedef struct {
    size_t count;
    rf_extent extent;
    /* (count, height, width, channels), in one of the two. */
    uint8_t *bytes;
    float *reals;
    uint32_t *labels; /* (count) places in `classes` */
    rf_strings classes;

    /* Text is (1, 1, length), and its `reals` are places in `classes` too: a
     * run of characters, whose label is the one that follows. */
    bool is_text;

    /* Whose each example is, if the files say: (count) places in `clients`. */
    uint32_t *owners;
    rf_strings clients;

    /* (count) the coarser label that CIFAR-100 has for each; or NULL. */
    uint8_t *families;

    /* The names of the columns that it was read from, if they have any. */
    rf_strings features;
} rf_dataset;

#define RF_NO_OWNERS                                                     \
    "the data do not say whose each example is; for a table or a text, " \
    "--owner does"

/* What examples are, which decides the model that suits them. */
typedef enum {
    RF_DATA_IMAGES,
    RF_DATA_SERIES,
    RF_DATA_VECTORS,
    RF_DATA_TEXT
} rf_data_kind;

static inline rf_data_kind rf_data_kind_of(rf_extent e, bool is_text)
{
    if (is_text)
        return RF_DATA_TEXT;
    return e.height > 1  ? RF_DATA_IMAGES
           : e.width > 1 ? RF_DATA_SERIES
                         : RF_DATA_VECTORS;
}

/* Leaves values and labels unset; refuses a set past the limits. */
rf_status rf_dataset_create(rf_dataset **out, size_t count, rf_extent extent,
                            bool as_bytes, rf_error *err);
void rf_dataset_destroy(rf_dataset *data);

/* Renumbers the labels, and a text's characters, by name, so that they are
 * places in `classes`. */
rf_status rf_dataset_relabel(rf_dataset *data, const rf_strings *classes,
                             rf_error *err);

/* Sets places[i] to that of names[i] among a model's classes. If none of those
 * is a number, whole numbers may stand for places themselves. */
rf_status rf_classes_match(uint32_t *places, const rf_strings *names,
                           const rf_strings *classes, rf_error *err);

/* A CRC-32 of the values and labels, to tell one set from another. */
uint32_t rf_dataset_fingerprint(const rf_dataset *data);

/* Some of a set's examples. */
typedef struct {
    const rf_dataset *data;
    const uint32_t *indices; /* NULL: the first `count` */
    size_t count;
} rf_examples;

static inline size_t rf_examples_at(const rf_examples *examples, size_t i)
{
    return examples->indices ? examples->indices[i] : i;
}

/* A new set with copies of the examples, in their order, without their owners
 * or their families. */
rf_status rf_dataset_gather(rf_dataset **out, const rf_examples *examples,
                            rf_error *err);

/* Each channel's mean and deviation, to six digits. */
rf_scaling rf_scaling_measure(const rf_examples *examples);

#endif
