#include "formats/vnnlib.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "core/memory.h"
#include "formats/text_decode.h"

#define SPACES " \t\n\r\f\v"

/* An atom of the outputs, or with `of_input` a bound of one input. */
typedef struct {
    rf_atom atom;
    bool of_input;
} comparison;

typedef struct {
    comparison *items;
    size_t count;
} conjunction;

/* An `or` of those. */
typedef struct {
    conjunction *terms;
    size_t count, comparisons;
} formula;

typedef struct {
    rf_property *property;
    const char *next;
    size_t line;
    char word[128];         /* the one in hand; "" at the end */
    size_t inputs, outputs; /* that have been declared */
    double *box; /* (2, inputs): the bounds that are asserted outright */
    formula rest;
} reader;

static void formula_clear(formula *f)
{
    for (size_t i = 0; i < f->count; i++)
        free(f->terms[i].items);
    free(f->terms);
    *f = (formula){0};
}

/* ---- Multiplying out ----------------------------------------------------- */

static rf_status check_size(size_t clauses, size_t comparisons, rf_error *err)
{
    return clauses <= RF_VNNLIB_MAX_CLAUSES &&
                   comparisons <= RF_VNNLIB_MAX_COMPARISONS
               ? RF_OK
               : rf_fail(err, RF_EINVAL,
                         "multiplied out, it is past the limit of %zu clauses "
                         "or %zu comparisons",
                         RF_VNNLIB_MAX_CLAUSES, RF_VNNLIB_MAX_COMPARISONS);
}

static rf_status extend(formula *f, conjunction *term, const conjunction *more,
                        rf_error *err)
{
    for (size_t i = 0; i < more->count; i++) {
        comparison *items = rf_grow(term->items, term->count, sizeof *items);
        if (!items)
            return rf_fail_nomem(err);
        items[term->count++] = more->items[i];
        term->items = items;
    }
    f->comparisons += more->count;
    return RF_OK;
}

static rf_status add_term(formula *f, const conjunction *term, rf_error *err)
{
    RF_TRY(check_size(f->count + 1, f->comparisons + term->count, err));
    conjunction *terms = rf_grow(f->terms, f->count, sizeof *terms);
    if (!terms)
        return rf_fail_nomem(err);
    f->terms = terms;
    return extend(f, &terms[f->count++], term, err);
}

static rf_status disjoin(formula *f, const formula *other, rf_error *err)
{
    for (size_t i = 0; i < other->count; i++)
        RF_TRY(add_term(f, &other->terms[i], err));
    return RF_OK;
}

/* Each term is copied for each of the other's but the first, and extended. */
static rf_status conjoin(formula *f, const formula *other, rf_error *err)
{
    size_t count = f->count;
    RF_TRY(check_size(
        count * other->count,
        f->comparisons * other->count + other->comparisons * count, err));
    for (size_t i = count; i < count * other->count; i++) {
        conjunction original = f->terms[i % count];
        RF_TRY(add_term(f, &original, err));
    }
    for (size_t i = 0; i < count * other->count; i++)
        RF_TRY(extend(f, &f->terms[i], &other->terms[i / count], err));
    return RF_OK;
}

/* ---- Words --------------------------------------------------------------- */

static void advance(reader *r)
{
    for (; *r->next && strchr(SPACES ";", *r->next); r->next++) {
        r->line += *r->next == '\n';
        if (*r->next == ';')
            r->next += strcspn(r->next, "\n") - 1;
    }
    size_t length =
        *r->next == '(' || *r->next == ')' ? 1 : strcspn(r->next, SPACES "();");
    size_t kept = rf_min(length, sizeof r->word - 1);
    memcpy(r->word, r->next, kept);
    r->word[kept] = 0;
    if (kept < length) /* it must not pass for its beginning */
        r->word[kept - 1] = '?';
    r->next += length;
}

static bool take(reader *r, const char *word)
{
    bool found = strcmp(r->word, word) == 0;
    if (found)
        advance(r);
    return found;
}

static rf_status refuse_word(const reader *r, const char *wanted, rf_error *err)
{
    return r->word[0] ? rf_fail(err, RF_EINVAL, "expected %s, and found '%s'",
                                wanted, r->word)
                      : rf_fail(err, RF_EINVAL,
                                "expected %s, and the file ends", wanted);
}

static rf_status expect(reader *r, const char *word, rf_error *err)
{
    char quoted[16];
    snprintf(quoted, sizeof quoted, "'%s'", word);
    return take(r, word) ? RF_OK : refuse_word(r, quoted, err);
}

/* ---- Formulas ------------------------------------------------------------ */

typedef struct {
    char kind; /* 'X', 'Y', or 0 for a number */
    size_t index;
    double number;
} operand;

static rf_status read_variable(operand *out, reader *r, rf_error *err)
{
    uint64_t index;
    char kind = r->word[0];
    if ((kind != 'X' && kind != 'Y') || r->word[1] != '_' ||
        !rf_parse_count(&index, r->word + 2))
        return refuse_word(r, "X_i, Y_i or a number", err);
    size_t count = kind == 'X' ? r->property->inputs : r->property->outputs;
    if (index >= count)
        return rf_fail(err, RF_EINVAL, "it has %s, but the network has %zu %s",
                       r->word, count, kind == 'X' ? "inputs" : "outputs");
    *out = (operand){kind, (size_t)index};
    advance(r);
    return RF_OK;
}

/* SMT-LIB writes a negative number as (- 1). */
static rf_status read_operand(operand *out, reader *r, rf_error *err)
{
    bool negated = take(r, "(");
    *out = (operand){.index = RF_NO_VALUE};
    if (negated && !take(r, "-"))
        return refuse_word(r, "a variable or a number, with no arithmetic",
                           err);
    if (!rf_parse_real(&out->number, r->word))
        return negated ? refuse_word(r, "a number", err)
                       : read_variable(out, r, err);
    advance(r);
    out->number *= negated ? -1 : 1;
    return negated ? expect(r, ")", err) : RF_OK;
}

static rf_status read_comparison(formula *out, reader *r, rf_error *err)
{
    static const char *const signs[] = {"<=", ">=", "<", ">", NULL};
    int sign = rf_word_index(signs, r->word);
    if (sign < 0)
        return refuse_word(r, "and, or, <=, >=, < or >", err);
    advance(r);
    operand less, more;
    RF_TRY(read_operand(sign % 2 ? &more : &less, r, err));
    RF_TRY(read_operand(sign % 2 ? &less : &more, r, err));
    comparison c = {
        {less.index, more.index, less.number - more.number, sign >= 2},
        less.kind == 'X' || more.kind == 'X'};
    if (c.of_input && less.kind && more.kind)
        return rf_fail(err, RF_EINVAL,
                       "an input can be compared only with a number");
    return add_term(out, &(conjunction){&c, 1}, err);
}

static rf_status read_formula(formula *out, reader *r, size_t depth,
                              rf_error *err)
{
    if (depth > RF_VNNLIB_MAX_DEPTH)
        return rf_fail(err, RF_EINVAL, "it is nested past the limit of %d",
                       RF_VNNLIB_MAX_DEPTH);
    RF_TRY(expect(r, "(", err));
    bool all = take(r, "and"), any = !all && take(r, "or");
    RF_TRY(all || any ? read_formula(out, r, depth + 1, err)
                      : read_comparison(out, r, err));
    while ((all || any) && strcmp(r->word, ")") != 0) {
        formula part = {0};
        rf_status st = read_formula(&part, r, depth + 1, err);
        if (st == RF_OK)
            st = (all ? conjoin : disjoin)(out, &part, err);
        formula_clear(&part);
        RF_TRY(st);
    }
    return expect(r, ")", err);
}

/* Moves a term's bounds of the inputs into the box. */
static void take_bounds(double *box, size_t inputs, formula *f,
                        conjunction *term)
{
    size_t left = 0;
    for (const comparison *c = term->items; c < term->items + term->count; c++)
        if (!c->of_input)
            term->items[left++] = *c;
        else if (c->atom.plus == RF_NO_VALUE)
            box[c->atom.minus] = fmax(box[c->atom.minus], c->atom.offset);
        else
            box[inputs + c->atom.plus] =
                fmin(box[inputs + c->atom.plus], -c->atom.offset);
    f->comparisons -= term->count - left;
    term->count = left;
}

static rf_status read_assertion(reader *r, rf_error *err)
{
    formula f = {0};
    rf_status st = read_formula(&f, r, 0, err);
    if (st == RF_OK && f.count == 1)
        take_bounds(r->box, r->property->inputs, &f, f.terms);
    if (st == RF_OK && f.comparisons)
        st = conjoin(&r->rest, &f, err);
    formula_clear(&f);
    return st;
}

static rf_status read_command(reader *r, rf_error *err)
{
    RF_TRY(expect(r, "(", err));
    if (take(r, "assert")) {
        RF_TRY(read_assertion(r, err));
    } else if (take(r, "declare-const")) {
        operand variable;
        RF_TRY(read_variable(&variable, r, err));
        RF_TRY(expect(r, "Real", err));
        *(variable.kind == 'X' ? &r->inputs : &r->outputs) += 1;
    } else if (!take(r, "check-sat") && !take(r, "get-model")) {
        return refuse_word(r, "declare-const or assert", err);
    }
    return expect(r, ")", err);
}

/* ---- Boxes --------------------------------------------------------------- */

/* `*out` is NULL if the box is empty. */
static rf_status find_hazard(rf_hazard **out, rf_property *p, const double *box,
                             rf_error *err)
{
    size_t bytes = 2 * p->inputs * sizeof *box;
    *out = NULL;
    for (size_t i = 0; i < p->inputs; i++)
        if (fmax(fabs(box[i]), fabs(box[p->inputs + i])) > 1e38)
            return rf_fail(
                err, RF_EINVAL,
                "X_%zu needs a lower and an upper bound, within 1e38", i);
    for (size_t i = 0; i < p->inputs; i++)
        if (box[i] > box[p->inputs + i])
            return RF_OK;
    if (p->count && memcmp(p->hazards[p->count - 1].lower, box, bytes) == 0) {
        *out = &p->hazards[p->count - 1];
        return RF_OK;
    }
    RF_TRY(check_size(0, p->count * p->inputs, err));
    rf_hazard *hazards = rf_grow(p->hazards, p->count, sizeof *hazards);
    p->hazards = hazards ? hazards : p->hazards;
    double *copy = hazards ? rf_malloc(bytes, 1) : NULL;
    if (!copy)
        return rf_fail_nomem(err);
    *out = &hazards[p->count++];
    **out = (rf_hazard){memcpy(copy, box, bytes), copy + p->inputs};
    return RF_OK;
}

static rf_status add_clause(rf_hazard *h, const conjunction *term,
                            rf_error *err)
{
    if (term->count == 0)
        return rf_fail(
            err, RF_EINVAL,
            "it says nothing of the outputs, so every input would be unsafe");
    rf_clause *clauses = rf_grow(h->clauses, h->count, sizeof *clauses);
    h->clauses = clauses ? clauses : h->clauses;
    rf_atom *atoms = clauses ? rf_malloc(term->count, sizeof *atoms) : NULL;
    if (!atoms)
        return rf_fail_nomem(err);
    for (size_t i = 0; i < term->count; i++)
        atoms[i] = term->items[i].atom;
    clauses[h->count++] = (rf_clause){atoms, term->count};
    return RF_OK;
}

/* By their bounds of the inputs, and then as they stand. */
typedef struct {
    uint64_t hash;
    size_t term;
} filing;

static int by_box(const void *left, const void *right)
{
    const filing *a = left, *b = right;
    return a->hash != b->hash ? (a->hash > b->hash ? 1 : -1)
                              : (a->term > b->term) - (a->term < b->term);
}

static rf_status file_terms(reader *r, filing *order, rf_error *err)
{
    rf_property *p = r->property;
    for (size_t i = 0; i < r->rest.count; i++) {
        const conjunction *term = &r->rest.terms[i];
        order[i] = (filing){0, i};
        for (const comparison *c = term->items; c < term->items + term->count;
             c++) {
            uint64_t bits;
            memcpy(&bits, &c->atom.offset, sizeof bits);
            order[i].hash +=
                c->of_input ? bits * (2 * (c->atom.plus - c->atom.minus) + 1)
                            : 0;
        }
    }
    qsort(order, r->rest.count, sizeof *order, by_box);
    double *box = r->box + 2 * p->inputs;
    for (size_t i = 0; i < r->rest.count; i++) {
        conjunction *term = &r->rest.terms[order[i].term];
        rf_hazard *h;
        take_bounds(memcpy(box, r->box, 2 * p->inputs * sizeof *box), p->inputs,
                    &r->rest, term);
        RF_TRY(find_hazard(&h, p, box, err));
        if (h)
            RF_TRY(add_clause(h, term, err));
    }
    return p->count ? RF_OK
                    : rf_fail(err, RF_EINVAL, "no input is within its bounds");
}

static rf_status read_all(reader *r, rf_error *err)
{
    const rf_property *p = r->property;
    for (size_t i = 0; i < 2 * p->inputs; i++)
        r->box[i] = i < p->inputs ? -INFINITY : INFINITY;
    RF_TRY(add_term(&r->rest, &(conjunction){0}, err));
    for (advance(r); r->word[0];) {
        rf_status st = read_command(r, err);
        if (st != RF_OK)
            return rf_fail_in(err, st, "line %zu", r->line);
    }
    if (r->inputs != p->inputs || r->outputs != p->outputs)
        return rf_fail(err, RF_EINVAL,
                       "it declares %zu inputs and %zu outputs, but the "
                       "network has %zu and %zu",
                       r->inputs, r->outputs, p->inputs, p->outputs);
    filing *order = rf_malloc(r->rest.count, sizeof *order);
    rf_status st = order ? file_terms(r, order, err) : rf_fail_nomem(err);
    free(order);
    return st;
}

rf_status rf_vnnlib_read(rf_property *property, const char *path, rf_error *err)
{
    char *text;
    RF_TRY(rf_text_load(&text, path, true, err));
    reader r = {property, text, 1,
                .box = rf_malloc(4 * property->inputs, sizeof(double))};
    rf_status st = r.box ? read_all(&r, err) : rf_fail_nomem(err);
    formula_clear(&r.rest);
    free(r.box);
    free(text);
    return st == RF_OK ? st : rf_fail_in(err, st, "%s", path);
}

void rf_property_clear(rf_property *property)
{
    for (size_t i = 0; i < property->count; i++) {
        rf_hazard *h = &property->hazards[i];
        for (size_t c = 0; c < h->count; c++)
            free(h->clauses[c].atoms);
        free(h->clauses);
        free(h->lower);
    }
    free(property->hazards);
    *property = (rf_property){0};
}
