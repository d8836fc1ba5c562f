#include "formats/roster.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "core/memory.h"

static uint32_t *find_slot(const rf_roster *roster, const char *name)
{
    for (size_t at = (size_t)XXH3_64bits(name, strlen(name));; at++) {
        uint32_t *slot = &roster->slots[at & (roster->slot_count - 1)];
        if (!*slot || strcmp(roster->names.items[*slot - 1], name) == 0)
            return slot;
    }
}

static rf_status widen(rf_roster *roster, rf_error *err)
{
    size_t count = rf_max(64, 2 * roster->slot_count);
    uint32_t *slots = rf_calloc(count, sizeof *slots);
    if (!slots)
        return rf_fail_nomem(err);
    free(roster->slots);
    roster->slots = slots;
    roster->slot_count = count;
    for (size_t i = 0; i < roster->names.count; i++)
        *find_slot(roster, roster->names.items[i]) = (uint32_t)i + 1;
    return RF_OK;
}

rf_status rf_roster_enter(uint32_t *place, rf_roster *roster, const char *name,
                          rf_error *err)
{
    if (2 * roster->names.count >= roster->slot_count)
        RF_TRY(widen(roster, err));
    uint32_t *slot = find_slot(roster, name);
    if (!*slot) {
        RF_TRY(rf_strings_add(&roster->names, name, err));
        *slot = (uint32_t)roster->names.count;
    }
    *place = *slot - 1;
    return RF_OK;
}

bool rf_roster_name_of(rf_decimal *out, double value)
{
    if (!(fabs(value) <= 0x1p53) || value != floor(value))
        return false;
    snprintf(out->text, sizeof out->text, "%lld", (long long)value);
    return true;
}

typedef struct {
    double value;
    char *name;
    uint32_t place;
} member;

static int by_value_then_bytes(const void *first, const void *second)
{
    const member *a = first, *b = second;
    return a->value != b->value ? (a->value > b->value) - (a->value < b->value)
                                : strcmp(a->name, b->name);
}

rf_status rf_roster_sort(rf_strings *sorted, uint32_t **moved,
                         rf_roster *roster, rf_error *err)
{
    size_t count = roster->names.count;
    member *members = rf_malloc(count, sizeof *members);
    uint32_t *places = rf_malloc(count, sizeof *places);
    if (!members || !places) {
        free(members);
        free(places);
        return rf_fail_nomem(err);
    }
    bool numeric = true;
    for (size_t i = 0; i < count; i++) {
        members[i] = (member){0, roster->names.items[i], (uint32_t)i};
        numeric = numeric && rf_parse_real(&members[i].value, members[i].name);
    }
    for (size_t i = 0; !numeric && i < count; i++)
        members[i].value = 0;
    qsort(members, count, sizeof *members, by_value_then_bytes);
    for (size_t i = 0; i < count; i++) {
        roster->names.items[i] = members[i].name;
        places[members[i].place] = (uint32_t)i;
    }
    free(members);
    *sorted = roster->names;
    *moved = places;
    roster->names = (rf_strings){0};
    rf_roster_release(roster);
    return RF_OK;
}

rf_status rf_roster_settle(rf_strings *sorted, uint32_t *places, size_t count,
                           rf_roster *roster, rf_error *err)
{
    uint32_t *moved;
    RF_TRY(rf_roster_sort(sorted, &moved, roster, err));
    for (size_t i = 0; i < count; i++)
        places[i] = moved[places[i]];
    free(moved);
    return RF_OK;
}

rf_status rf_roster_settle_classes(rf_dataset *data, rf_roster *roster,
                                   rf_error *err)
{
    if (roster->names.count > RF_MAX_CLASSES)
        return rf_fail(
            err, RF_EINVAL,
            "there are %zu different labels, past the limit of %d classes",
            roster->names.count, RF_MAX_CLASSES);
    return rf_roster_settle(&data->classes, data->labels, data->count, roster,
                            err);
}

void rf_roster_release(rf_roster *roster)
{
    rf_strings_clear(&roster->names);
    free(roster->slots);
    *roster = (rf_roster){0};
}
