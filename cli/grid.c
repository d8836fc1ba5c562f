#include "cli/grid.h"

#include <string.h>

#include "core/memory.h"

/* ---- Axes ---------------------------------------------------------------- */

static axis *find_axis(const grid *g, const char *name)
{
    for (size_t i = 0; i < g->axis_count; i++)
        if (strcmp(g->axes[i].name, name) == 0)
            return (axis *)&g->axes[i];
    return NULL;
}

/* A flag's values replace those that the file gave the same option. */
static rf_status open_axis(axis **out, grid *g, const char *name, origin from,
                           rf_error *err)
{
    axis *a = find_axis(g, name);
    if (!a && g->axis_count >= GRID_MAX_AXES && strcmp(name, "seed") != 0)
        return rf_fail(err, RF_EINVAL, "a sweep has at most %d axes",
                       GRID_MAX_AXES);
    if (!a)
        a = &g->axes[g->axis_count++];
    if (a->from != from) {
        rf_strings_clear(&a->values);
        *a = (axis){name, .row = option_find(name, SIMULATE), .from = from};
    }
    *out = a;
    return RF_OK;
}

static rf_status add_value(axis *a, const char *value, rf_error *err)
{
    if (a->values.count == GRID_MAX_CELLS)
        return rf_fail(err, RF_EINVAL, "a sweep has at most %d runs",
                       GRID_MAX_CELLS);
    for (size_t i = 0; i < a->values.count; i++)
        if (strcmp(a->values.items[i], value) == 0)
            return rf_fail(err, RF_EINVAL, "%s has the value '%s' twice",
                           a->name, value);
    return rf_strings_add(&a->values, value, err);
}

static bool is_fleet(const option *row)
{
    return strcmp(row->name, "keep") == 0 || strcmp(row->name, "memory") == 0;
}

/* Commas part values, unless they are within one: a path, a list, a fleet. */
static bool commas_part(const option *row, const char *text)
{
    if (is_fleet(row) || strcmp(row->name, "scaling") == 0)
        return !strchr(text, ':');
    return !(row->traits & (IS_PATH | IS_LIST));
}

static rf_status add_values(axis *a, const char *text, rf_error *err)
{
    if (!commas_part(a->row, text))
        return add_value(a, text, err);
    rf_strings parts = {0};
    rf_status st = rf_strings_split(&parts, text, ',', err);
    for (size_t i = 0; st == RF_OK && i < parts.count; i++)
        st = add_value(a, parts.items[i], err);
    rf_strings_clear(&parts);
    return st;
}

static rf_status read_arms(axis *a, const rf_yaml *entry, rf_error *err)
{
    if (a->row)
        return rf_fail(err, RF_EINVAL,
                       "'%s' is an option, so it takes a list of values; give "
                       "arms another name",
                       a->name);
    a->arms = entry;
    for (const rf_yaml *arm = entry->items; arm < entry->items + entry->count;
         arm++) {
        if (arm->kind != RF_YAML_MAP && arm->kind != RF_YAML_NULL)
            return rf_fail(err, RF_EINVAL,
                           "the arm '%s' is not a map of options, such as "
                           "{keep: 1, width: 0.35}",
                           arm->key);
        if (arm->kind == RF_YAML_MAP && rf_yaml_get(arm, "seed"))
            return rf_fail(err, RF_EINVAL,
                           "the arm '%s' sets the seed, which is an axis",
                           arm->key);
        RF_TRY(add_value(a, arm->key, err));
    }
    return RF_OK;
}

static rf_status read_axis(grid *g, const rf_yaml *entry, rf_error *err)
{
    axis *a;
    RF_TRY(open_axis(&a, g, entry->key, FROM_FILE, err));
    if (entry->kind != RF_YAML_SCALAR && entry->count == 0)
        return rf_fail(err, RF_EINVAL, "'%s' has no values", a->name);
    if (entry->kind == RF_YAML_MAP)
        return read_arms(a, entry, err);
    if (!a->row || option_find(a->name, SWEEP))
        return rf_fail(err, RF_EINVAL,
                       "'%s' is no option that a sweep can vary; did you mean "
                       "'%s'?",
                       a->name, option_nearest(a->name, SIMULATE));
    if (entry->kind == RF_YAML_SCALAR)
        return add_values(a, entry->text, err);
    rf_status st = RF_OK;
    for (size_t i = 0; st == RF_OK && i < entry->count; i++) {
        char *text = NULL;
        st = run_file_spell(&text, a->row, &entry->items[i], err);
        if (st == RF_OK)
            st = add_value(a, text, err);
        free(text);
    }
    return st;
}

static rf_status read_file(grid *g, const char *path, rf_error *err)
{
    if (rf_path_is_folder(path)) /* a run's, whose run.yaml has no grid */
        return RF_OK;
    RF_TRY(rf_yaml_read(&g->file, path, err));
    const rf_yaml *map = g->file.kind == RF_YAML_MAP
                             ? rf_yaml_get(&g->file, RUN_FILE_GRID)
                             : NULL;
    if (!map || map->kind == RF_YAML_NULL)
        return RF_OK;
    if (map->kind != RF_YAML_MAP)
        return rf_fail(err, RF_EINVAL,
                       "%s: line %zu: '" RUN_FILE_GRID
                       "' has lines such as 'seed: [1, 2, 3]'",
                       path, map->line);
    for (size_t i = 0; i < map->count; i++) {
        rf_status st = read_axis(g, &map->items[i], err);
        if (st != RF_OK)
            return rf_fail_in(err, st, "%s: line %zu", path,
                              map->items[i].line);
    }
    return RF_OK;
}

/* Repeating a flag that takes a list, other than --keep, only adds to it. */
static bool makes_axis(const grid *g, size_t flag)
{
    const rf_strings *varied = &g->sweep->varied;
    const char *name = varied->items[flag], *text = varied->items[flag + 1];
    const option *row = option_find(name, SIMULATE);
    size_t times = 0;
    for (size_t i = 0; i < varied->count; i += 2)
        times += strcmp(varied->items[i], name) == 0;
    bool adds_up = row->traits & IS_LIST && !is_fleet(row);
    return find_axis(g, name) || (times > 1 && !adds_up) ||
           (commas_part(row, text) && strchr(text, ','));
}

static rf_status put_seed_last(grid *g, rf_error *err)
{
    axis *seed = find_axis(g, "seed");
    if (!seed) {
        options base = {0};
        rf_status st = grid_options(&base, g, 0, err);
        if (st == RF_OK)
            st = open_axis(&seed, g, "seed", FROM_FLAG, err);
        if (st == RF_OK)
            st = add_value(seed, base.texts[seed->row - option_table], err);
        options_clear(&base);
        return st;
    }
    axis moved = *seed, *last = &g->axes[g->axis_count - 1];
    memmove(seed, seed + 1, (size_t)(last - seed) * sizeof *seed);
    *last = moved;
    return RF_OK;
}

rf_status grid_read(grid *g, const options *sweep, rf_error *err)
{
    g->sweep = sweep;
    if (sweep->run_file)
        RF_TRY(read_file(g, sweep->run_file, err));
    for (size_t i = 0; i < sweep->varied.count; i += 2) {
        axis *a;
        if (!makes_axis(g, i))
            continue;
        RF_TRY(open_axis(&a, g, sweep->varied.items[i], FROM_FLAG, err));
        RF_TRY(add_values(a, sweep->varied.items[i + 1], err));
    }
    RF_TRY(put_seed_last(g, err));
    g->cells = 1;
    for (size_t i = 0; i < g->axis_count; i++)
        g->cells = rf_mul(g->cells, g->axes[i].values.count);
    if (g->cells > GRID_MAX_CELLS)
        return rf_fail(err, RF_EINVAL, "a sweep has at most %d runs",
                       GRID_MAX_CELLS);
    return RF_OK;
}

void grid_clear(grid *g)
{
    for (size_t i = 0; i < g->axis_count; i++)
        rf_strings_clear(&g->axes[i].values);
    rf_yaml_clear(&g->file);
}

/* ---- Cells --------------------------------------------------------------- */

static size_t position(const grid *g, size_t cell, size_t which_axis)
{
    for (size_t i = g->axis_count - 1; i > which_axis; i--)
        cell /= g->axes[i].values.count;
    return cell % g->axes[which_axis].values.count;
}

const char *grid_value(const grid *g, size_t cell, size_t which_axis)
{
    return g->axes[which_axis].values.items[position(g, cell, which_axis)];
}

static void append_escaped(rf_text *out, const char *text)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyz"
                                "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.,+-_";
    for (; *text; text++)
        if (strchr(plain, *text))
            rf_text_append(out, "%c", *text);
        else
            rf_text_append(out, "%%%02X", (unsigned char)*text);
}

/* The axes are sorted, so that the order of the flags does not matter. */
rf_status grid_place(rf_path *out, const grid *g, size_t cell, rf_error *err)
{
    size_t seed = g->axis_count - 1, order[GRID_MAX_AXES + 1] = {0};
    for (size_t i = 0; i < seed; i++) {
        size_t before = 0;
        for (size_t j = 0; j < seed; j++)
            before += strcmp(g->axes[j].name, g->axes[i].name) < 0;
        order[before] = i;
    }
    order[seed] = seed;
    rf_text text = {0};
    for (size_t i = 0; i <= seed; i++) {
        append_escaped(&text, g->axes[order[i]].name);
        rf_text_append(&text, "=");
        append_escaped(&text, grid_value(g, cell, order[i]));
        rf_text_append(&text, "%s", i < seed ? "/" : "");
    }
    char *place = rf_text_finish(&text);
    rf_status st =
        place ? rf_path_format(out, err, "%s", place) : rf_fail_nomem(err);
    free(place);
    return st;
}

static rf_status offer(options *o, const option *row, const char *text,
                       origin from, rf_error *err)
{
    rf_status st = options_offer(o, row, text, from, err);
    return st == RF_OK ? st : rf_fail_in(err, st, "--%s", row->name);
}

static rf_status offer_arm(options *o, const grid *g, const rf_yaml *arm,
                           rf_error *err)
{
    for (size_t i = 0; i < arm->count; i++) {
        rf_status st = run_file_offer(o, &arm->items[i], FROM_FILE, err);
        if (st != RF_OK)
            return rf_fail_in(err, st, "%s: line %zu", g->sweep->run_file,
                              arm->items[i].line);
    }
    return RF_OK;
}

rf_status grid_options(options *o, const grid *g, size_t cell, rf_error *err)
{
    const options *sweep = g->sweep;
    RF_TRY(options_read(o, SIMULATE, 0, NULL, err));
    if (sweep->run_file)
        RF_TRY(run_file_read(o, sweep->run_file, FROM_FILE, err));
    for (size_t i = 0; i < g->axis_count; i++) {
        const axis *a = &g->axes[i];
        size_t at = position(g, cell, i);
        RF_TRY(a->arms ? offer_arm(o, g, &a->arms->items[at], err)
                       : offer(o, a->row, a->values.items[at], a->from, err));
    }
    for (size_t i = 0; i < sweep->varied.count; i += 2) {
        const char *name = sweep->varied.items[i];
        if (!find_axis(g, name))
            RF_TRY(offer(o, option_find(name, SIMULATE),
                         sweep->varied.items[i + 1], FROM_FLAG, err));
    }
    return RF_OK;
}
