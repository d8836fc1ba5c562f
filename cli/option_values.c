#include "cli/option_values.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "formats/yaml.h"
#include "server/probes.h"

rf_status as_text(void *field, const option *row, const char *text,
                  rf_error *err)
{
    *(const char **)field = text;
    return RF_OK;
}

rf_status as_switch(void *field, const option *row, const char *text,
                    rf_error *err)
{
    if (!rf_yaml_parse_bool(field, text))
        return rf_fail(err, RF_EINVAL, "'%s' is neither true nor false", text);
    return RF_OK;
}

rf_status as_seed(void *field, const option *row, const char *text,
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

rf_status as_count(void *field, const option *row, const char *text,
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

rf_status as_real(void *field, const option *row, const char *text,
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

/* Such as 2/255, or a plain number. */
rf_status as_fraction(void *field, const option *row, const char *text,
                      rf_error *err)
{
    rf_strings parts = {0};
    double over = 0, under = 1;
    rf_status st = rf_strings_split(&parts, text, '/', err);
    bool divides = st == RF_OK && parts.count == 2 &&
                   rf_parse_real(&over, parts.items[0]) &&
                   rf_parse_real(&under, parts.items[1]) && under > 0;
    rf_strings_clear(&parts);
    RF_TRY(st);
    return as_real(field, row,
                   divides ? rf_decimal_of(over / under).text : text, err);
}

rf_status as_choice(void *field, const option *row, const char *text,
                    rf_error *err)
{
    int index = rf_word_index(row->choices, text);
    if (index < 0 && is_auto(row, text))
        index = 0;
    if (index < 0)
        return rf_fail(
            err, RF_EINVAL,
            "unknown value '%s'; the nearest is '%s', and --help lists them",
            text, rf_word_nearest(row->choices, text));
    *(unsigned *)field = (unsigned)index; /* an enum's compatible type */
    return RF_OK;
}

rf_status as_probes(void *field, const option *row, const char *text,
                    rf_error *err)
{
    rf_strings words = {0};
    unsigned set = 0, one = 0;
    rf_status st = rf_strings_split(&words, text, ',', err);
    for (size_t i = 0; st == RF_OK && i < words.count; i++) {
        st = as_choice(&one, &(option){.choices = rf_probe_names},
                       words.items[i], err);
        set |= 1U << one;
    }
    rf_strings_clear(&words);
    if (st == RF_OK)
        *(unsigned *)field = set;
    return st;
}

rf_status as_svd(void *field, const option *row, const char *text,
                 rf_error *err)
{
    static const char prefix[] = "randomized:";
    rf_svd_method method = {RF_SVD_RANDOMIZED};
    if (strcmp(text, "exact") == 0)
        method.kind = RF_SVD_EXACT;
    else if (strcmp(text, "polar") == 0)
        method.kind = RF_SVD_POLAR;
    else if (strncmp(text, prefix, strlen(prefix)) != 0 ||
             rf_keep_parse(&method.fraction, text + strlen(prefix), err) !=
                 RF_OK)
        return rf_fail(err, RF_EINVAL,
                       "'%s' is not exact, polar or randomized:F, with F from "
                       "0.001 to 1 in thousandths",
                       text);
    *(rf_svd_method *)field = method;
    return RF_OK;
}

rf_status as_processors(void *field, const option *row, const char *text,
                        rf_error *err)
{
    return rf_processors_parse(field, text, err);
}

rf_status as_fleet(void *field, const option *row, const char *text,
                   rf_error *err)
{
    return rf_fleet_parse(field, text, err);
}

rf_status as_partition(void *field, const option *row, const char *text,
                       rf_error *err)
{
    return is_auto(row, text) ? RF_OK
                              : rf_partition_scheme_parse(field, text, err);
}

rf_status as_scaling(void *field, const option *row, const char *text,
                     rf_error *err)
{
    return rf_scaling_parse(field, text, err);
}

rf_status as_extent(void *field, const option *row, const char *text,
                    rf_error *err)
{
    *(rf_extent *)field = (rf_extent){0};
    return is_auto(row, text) ? RF_OK : rf_extent_parse(field, text, err);
}

rf_status as_address(void *field, const option *row, const char *text,
                     rf_error *err)
{
    return rf_address_parse(field, text, err);
}

rf_status as_url(void *field, const option *row, const char *text,
                 rf_error *err)
{
    RF_TRY(rf_address_of_url(&(rf_address){0}, text, err));
    return as_text(field, row, text, err);
}

rf_status as_part(void *field, const option *row, const char *text,
                  rf_error *err)
{
    char first[24];
    size_t length = strcspn(text, "/");
    snprintf(first, sizeof first, "%.*s", (int)length, text);
    uint64_t index, count;
    if (!text[length] || !rf_parse_count(&index, first) ||
        !rf_parse_count(&count, text + length + 1) || index >= count ||
        count > RF_MAX_EXAMPLES)
        return rf_fail(err, RF_EINVAL,
                       "'%s' is not I/N, with I from 0 to N - 1", text);
    *(data_part *)field = (data_part){(size_t)index, (size_t)count};
    return RF_OK;
}

typedef struct {
    const char *name;
    double worth;
} unit;

/* Reads a number and then one of `units`, which end with a NULL name. */
static bool parse_amount(uint64_t *out, const option *row, const char *text,
                         const unit *units)
{
    char digits[32];
    size_t length = strspn(text, "0123456789.");
    double value;
    if ((size_t)snprintf(digits, sizeof digits, "%.*s", (int)length, text) >=
            sizeof digits ||
        !rf_parse_real(&value, digits))
        return false;
    const char *name = text + length + strspn(text + length, " ");
    while (units->name && strcmp(units->name, name) != 0)
        units++;
    value = ceil(value * units->worth);
    if (!units->name || value < row->least || value > 1e18)
        return false;
    *out = (uint64_t)value;
    return true;
}

rf_status as_time(void *field, const option *row, const char *text,
                  rf_error *err)
{
    static const unit in_ms[] = {
        {"ms", 1},     {"", 1e3},      {"s", 1e3},      {"m", 60e3},
        {"h", 3600e3}, {"d", 86400e3}, {"w", 604800e3}, {0}};
    if (!parse_amount(field, row, text, in_ms))
        return rf_fail(
            err, RF_EINVAL,
            "'%s' is not a time such as 30s, 5m, 2h or 7d, of at least %gs",
            text, row->least / 1000);
    return RF_OK;
}

rf_status as_size(void *field, const option *row, const char *text,
                  rf_error *err)
{
    static const unit in_bytes[] = {{"", 1},         {"K", 0x1p10},
                                    {"KiB", 0x1p10}, {"M", 0x1p20},
                                    {"MiB", 0x1p20}, {"G", 0x1p30},
                                    {"GiB", 0x1p30}, {"T", 0x1p40},
                                    {"TiB", 0x1p40}, {0}};
    if (!parse_amount(field, row, text, in_bytes))
        return rf_fail(err, RF_EINVAL, "'%s' is not a size such as 64M or 2GiB",
                       text);
    return RF_OK;
}

static rf_status add_budget(budgets *b, char *text, bool with_share,
                            const option *row, rf_error *err)
{
    RF_TRY(rf_fleet_take_share(b->shares, b->count, text, with_share, err));
    RF_TRY(as_size(&b->bytes[b->count], row, text, err));
    return b->bytes[b->count++]
               ? RF_OK
               : rf_fail(err, RF_EINVAL, "nothing fits in a budget of 0");
}

rf_status as_budgets(void *field, const option *row, const char *text,
                     rf_error *err)
{
    budgets b = {0};
    rf_strings items = {0};
    rf_status st = rf_strings_split(&items, text, ',', err);
    for (size_t i = 0; st == RF_OK && i < items.count; i++)
        st =
            add_budget(&b, items.items[i], strchr(text, ':') != NULL, row, err);
    rf_strings_clear(&items);
    if (st == RF_OK)
        *(budgets *)field = b;
    return st;
}

uint64_t budgets_least(const budgets *b)
{
    uint64_t least = b->bytes[0];
    for (size_t i = 1; i < b->count; i++)
        least = b->bytes[i] < least ? b->bytes[i] : least;
    return least;
}
