#include <string.h>

#include "cli/options.h"
#include "core/pool.h"
#include "formats/yaml.h"
#include "nn/program.h"

static rf_status as_text(void *field, const option *row, const char *text,
                         rf_error *err)
{
    *(const char **)field = text;
    return RF_OK;
}

static rf_status as_switch(void *field, const option *row, const char *text,
                           rf_error *err)
{
    if (!rf_yaml_parse_bool(field, text))
        return rf_fail(err, RF_EINVAL, "'%s' is neither true nor false", text);
    return RF_OK;
}

static rf_status as_seed(void *field, const option *row, const char *text,
                         rf_error *err)
{
    if (!rf_parse_count(field, text))
        return rf_fail(err, RF_EINVAL,
                       "'%s' is not a whole number from 0 to 2^64 - 1", text);
    return RF_OK;
}

/* Where "auto" is the default, it reads as 0. */
static bool is_auto(const option *row, const char *text)
{
    return row->fallback && strcmp(row->fallback, "auto") == 0 &&
           strcmp(text, "auto") == 0;
}

static rf_status as_count(void *field, const option *row, const char *text,
                          rf_error *err)
{
    uint64_t value = 0;
    if (!is_auto(row, text) &&
        !(rf_parse_count(&value, text) && (double)value >= row->least &&
          (double)value <= row->most))
        return rf_fail(err, RF_EINVAL,
                       "'%s' is not a whole number from %.0f to %.0f", text,
                       row->least, row->most);
    *(size_t *)field = (size_t)value;
    return RF_OK;
}

static rf_status as_real(void *field, const option *row, const char *text,
                         rf_error *err)
{
    double value = 0;
    if (!is_auto(row, text) && !(rf_parse_real(&value, text) &&
                                 value >= row->least && value <= row->most))
        return rf_fail(err, RF_EINVAL, "'%s' is not a number from %g to %g",
                       text, row->least, row->most);
    *(double *)field = value;
    return RF_OK;
}

static rf_status as_choice(void *field, const option *row, const char *text,
                           rf_error *err)
{
    int index = rf_word_index(row->choices, text);
    if (index < 0)
        return rf_fail(
            err, RF_EINVAL,
            "unknown value '%s'; the nearest is '%s', and --help lists them",
            text, rf_word_nearest(row->choices, text));
    *(unsigned *)field = (unsigned)index; /* an enum's compatible type */
    return RF_OK;
}

static rf_status as_svd(void *field, const option *row, const char *text,
                        rf_error *err)
{
    static const char prefix[] = "randomized:";
    rf_keep fraction = 0;
    if (strcmp(text, "exact") != 0 &&
        (strncmp(text, prefix, strlen(prefix)) != 0 ||
         rf_keep_parse(&fraction, text + strlen(prefix), err) != RF_OK))
        return rf_fail(err, RF_EINVAL,
                       "'%s' is neither exact nor randomized:F, with F from "
                       "0.001 to 1 in thousandths",
                       text);
    *(double *)field = rf_keep_ratio(fraction);
    return RF_OK;
}

static rf_status as_fleet(void *field, const option *row, const char *text,
                          rf_error *err)
{
    return rf_fleet_parse(field, text, err);
}

static rf_status as_partition(void *field, const option *row, const char *text,
                              rf_error *err)
{
    return rf_partition_scheme_parse(field, text, err);
}

static rf_status as_scaling(void *field, const option *row, const char *text,
                            rf_error *err)
{
    return rf_scaling_parse(field, text, err);
}

static rf_status as_extent(void *field, const option *row, const char *text,
                           rf_error *err)
{
    *(rf_extent *)field = (rf_extent){0};
    return is_auto(row, text) ? RF_OK : rf_extent_parse(field, text, err);
}

#define AT(field) offsetof(options, field)
#define SELECTING (SIMULATE | EVAL | EXPORT | SPECTRUM | SHARD)
#define DEALING (SIMULATE | SHARD)
#define FOLDING (SIMULATE | MERGE)
#define ALL (SELECTING | MERGE | DOCTOR)

/* clang-format off */
const option option_table[] = {
    {"data", "PATH", NULL, SIMULATE, IS_PATH | REQUIRED | MAY_CHANGE,
     "the training data: IDX files or a folder of class folders",
     as_text, AT(data)},
    {"data", "PATH", NULL, EVAL, IS_PATH,
     "the examples to score; of a folder with both sets, the test set",
     as_text, AT(data)},
    {"test", "PATH", NULL, SIMULATE | EVAL, IS_PATH | MAY_CHANGE,
     "the test set, if it is not found beside the data",
     as_text, AT(test)},
    {"input", "CxHxW", "auto", SIMULATE | EVAL, 0,
     "the shape of an example; images are stretched to it",
     as_extent, AT(input)},
    {"scaling", "HOW", "standard", SIMULATE | EVAL, 0,
     "standard (measured on the training data), none, or MEANS:DEVIATIONS",
     as_scaling, AT(scaling)},
    {"validation", "SHARE", "0", SIMULATE, 0,
     "the share of the training data to set aside and score",
     as_real, AT(validation), 0, 0.9},

    {"model", "NAME", NULL, SIMULATE, 0,
     "mlp, cnn, resnet18 or an architecture file; by default the one that "
     "--init records, else cnn",
     as_text, AT(model)},
    {"model", "NAME", NULL, EVAL, 0,
     "the architecture, for a checkpoint that records none",
     as_text, AT(model)},
    {"width", "FACTOR", "1", SIMULATE | EVAL, 0,
     "multiplies the width of the model's hidden layers",
     as_real, AT(width), 0.001, 1000},
    {"init", "FILE", NULL, SIMULATE, IS_PATH,
     "a safetensors checkpoint, or a run's folder, to start from",
     as_text, AT(init)},

    {"clients", "N", "100", SIMULATE, 0,
     "the number of clients",
     as_count, AT(settings.clients), 1, 1e7},
    {"clients", "N", "10", SHARD, 0,
     "the number of shards to write",
     as_count, AT(settings.clients), 1, 10000},
    {"per-round", "N", "auto", SIMULATE, 0,
     "how many clients are picked for each round; auto is 10, or all of fewer",
     as_count, AT(settings.per_round), 1, 1e7},
    {"partition", "HOW", "dirichlet:0.1", SIMULATE, 0,
     "iid, or dirichlet:A with A the concentration of each class",
     as_partition, AT(partition)},
    {"keep", "RATIO", "0.1", DEALING, IS_LIST,
     "the share of each layer's terms that a client holds, or a fleet such as "
     "0.1:60,0.4:40; 1 sends whole layers",
     as_fleet, AT(fleet)},
    {"keep", "RATIO", "1", EVAL, FLAG_ONLY,
     "score the model cut to this share of its largest terms",
     as_fleet, AT(fleet)},
    {"keep", "RATIO", "1", EXPORT, IS_LIST,
     "cut the model to this share of its largest terms; of a fleet, the least",
     as_fleet, AT(fleet)},

    {"factorize", "GLOB", NULL, SELECTING, IS_LIST,
     "factorise the tensors whose names match, in place of the default choice",
     as_text, AT(factorize)},
    {"dense", "GLOB", NULL, SELECTING, IS_LIST,
     "keep the tensors whose names match whole; wins over --factorize",
     as_text, AT(dense)},
    {"dense-layers", "K", NULL, SELECTING, 0,
     "keep the first K layers whole, and the last; by default 1, or the choice "
     "that the checkpoint records",
     as_count, AT(dense_layers), 0, 1e6},

    {"strategy", NULL, "collective", DEALING, 0,
     "how likely each term is to be held, and with what multiplier",
     as_choice, AT(settings.strategy), .choices = rf_strategy_names},
    {"sampler", NULL, "conditional-poisson", DEALING, 0,
     "how those probabilities become a set of terms",
     as_choice, AT(settings.sampler), .choices = rf_sampler_names},
    {"svd", "HOW", "exact", DEALING, 0,
     "exact, or randomized:F for the leading share F of each spectrum",
     as_svd, AT(settings.svd_fraction)},
    {"aggregate", NULL, "fedhm", FOLDING, 0,
     "how trained shards become the next model",
     as_choice, AT(settings.rule), .choices = rf_rule_names},
    {"capacity-weight", "P", "0", FOLDING, 0,
     "weigh each update by its examples times its keep ratio to this power",
     as_real, AT(settings.capacity_weight), 0, 100},

    {"rounds", "N", "100", SIMULATE, MAY_CHANGE,
     "the number of rounds; with --resume, a larger one extends the run",
     as_count, AT(settings.rounds), 1, 1e9},
    {"epochs", "N", "1", SIMULATE, 0,
     "passes over a client's examples in each round",
     as_count, AT(settings.recipe.epochs), 1, 1e6},
    {"batch", "N", "32", SIMULATE, 0,
     "examples in each step",
     as_count, AT(settings.recipe.batch), 1, 1e9},
    {"micro-batch", "N", "auto", SIMULATE, 0,
     "examples in memory at once; it changes only the order of sums",
     as_count, AT(settings.recipe.micro_batch), 1, RF_MAX_MICRO_BATCH},
    {"lr", "RATE", "auto", SIMULATE, 0,
     "the learning rate; auto is 0.03 for fedhm or whole layers, else 0.1",
     as_real, AT(settings.recipe.rate), 1e-12, 1e12},
    {"schedule", NULL, "cosine", SIMULATE, 0,
     "how the learning rate changes over the rounds",
     as_choice, AT(settings.schedule), .choices = rf_schedule_names},
    {"momentum", "M", "0.9", SIMULATE, 0,
     "SGD's momentum, which starts from zero in each round",
     as_real, AT(settings.recipe.momentum), 0, 0.999},
    {"decay", "D", "0.0001", SIMULATE, 0,
     "Frobenius decay of the factorised layers",
     as_real, AT(settings.recipe.decay), 0, 1000},
    {"clip-lr", "OMEGA", "10", SIMULATE, 0,
     "scale down the gradients of terms with a larger multiplier; 0 for never",
     as_real, AT(settings.recipe.clip_lr), 0, 1e12},
    {"clip-norm", "NORM", "1", SIMULATE, 0,
     "cut each step's gradient to this norm; 0 for never",
     as_real, AT(settings.recipe.clip_norm), 0, 1e12},
    {"augment", NULL, "none", SIMULATE, 0,
     "flip-crop mirrors and shifts the training images at random",
     as_choice, AT(settings.recipe.augment), .choices = rf_augment_names},
    {"seed", "N", "1", DEALING, 0,
     "decides every random choice",
     as_seed, AT(settings.seed)},
    {"round", "N", "1", SHARD, 0,
     "the round to draw for; another one gives other terms",
     as_count, AT(round), 1, 1e9},
    {"eval-every", "N", "10", SIMULATE, MAY_CHANGE,
     "score the model every N rounds, and after the last; 0 for only then",
     as_count, AT(eval_every), 0, 1e9},

    {"sent", "FOLDER", NULL, MERGE, IS_PATH | REQUIRED,
     "the shards as `refract shard` wrote them",
     as_text, AT(sent)},
    {"trained", "FOLDER", NULL, MERGE, IS_PATH | REQUIRED,
     "the trained shards, under the same file names",
     as_text, AT(trained)},
    {"out", "FOLDER", NULL, SIMULATE, NOT_STORED,
     "the run's folder; by default a new one under runs/",
     as_text, AT(out)},
    {"out", "FOLDER", NULL, SHARD, REQUIRED | FLAG_ONLY,
     "where to put the shards",
     as_text, AT(out)},
    {"out", "FILE", NULL, MERGE | EXPORT, REQUIRED | FLAG_ONLY,
     "the safetensors file to write",
     as_text, AT(out)},
    {"resume", NULL, "false", SIMULATE, NOT_STORED,
     "continue the run in --out with its own options, or start it if there is "
     "none",
     as_switch, AT(resume)},

    {"threads", "N", "auto", ALL, MAY_CHANGE,
     "the threads to use, which never changes a result; auto is one for each "
     "processor",
     as_count, AT(threads), 1, RF_MAX_THREADS},
    {"json", NULL, "false", ALL, NOT_STORED,
     "print the result as one JSON object",
     as_switch, AT(json)},
    {"quiet", NULL, "false", SIMULATE, NOT_STORED,
     "show no progress",
     as_switch, AT(quiet)},
    {0},
};
/* clang-format on */

_Static_assert(sizeof option_table / sizeof *option_table <= MAX_OPTIONS,
               "every row has a place in `options`");
