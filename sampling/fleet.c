#include "sampling/fleet.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "core/memory.h"

rf_status rf_fleet_take_share(double *shares, size_t count, char *text,
                              bool with_share, rf_error *err)
{
    char *colon = strchr(text, ':');
    if ((colon != NULL) != with_share)
        return rf_fail(
            err, RF_EINVAL,
            "give every class a share, as in 0.1:60,0.4:40, or none");
    if (count == RF_MAX_FLEET_CLASSES)
        return rf_fail(err, RF_EINVAL, "a fleet has at most %d classes",
                       RF_MAX_FLEET_CLASSES);

    double share = 1;
    if (colon) {
        char *end = colon++;
        while (end > text && end[-1] == ' ')
            end--;
        *end = '\0';
        colon += strspn(colon, " ");
        if (rf_text_ends_with(colon, "%"))
            colon[strlen(colon) - 1] = '\0';
        if (!rf_parse_real(&share, colon) || share <= 0 || share > 1e12)
            return rf_fail(err, RF_EINVAL,
                           "the share '%s' is not a positive number", colon);
    }
    shares[count] = share;
    return RF_OK;
}

static rf_status add_class(rf_fleet *fleet, char *text, bool with_share,
                           rf_error *err)
{
    RF_TRY(rf_fleet_take_share(fleet->shares, fleet->count, text, with_share,
                               err));
    rf_keep keep;
    RF_TRY(rf_keep_parse(&keep, text, err));
    for (size_t i = 0; i < fleet->count; i++)
        if (fleet->keeps[i] == keep)
            return rf_fail(err, RF_EINVAL, "the class %s is given twice", text);
    fleet->keeps[fleet->count++] = keep;
    return RF_OK;
}

rf_status rf_fleet_parse(rf_fleet *out, const char *text, rf_error *err)
{
    if (strncmp(text, "0,", 2) == 0)
        return rf_fail(
            err, RF_EINVAL,
            "'%s' has a decimal comma; write ratios with a point, as in 0.1",
            text);
    rf_fleet fleet = {0};
    rf_strings classes = {0};
    rf_status st = rf_strings_split(&classes, text, ',', err);
    for (size_t i = 0; st == RF_OK && i < classes.count; i++)
        st =
            add_class(&fleet, classes.items[i], strchr(text, ':') != NULL, err);
    rf_strings_clear(&classes);
    if (st == RF_OK)
        *out = fleet;
    return st;
}

rf_keep rf_fleet_least(const rf_fleet *fleet)
{
    size_t least = RF_KEEP_ALL;
    for (size_t i = 0; i < fleet->count; i++)
        least = rf_min(least, fleet->keeps[i]);
    return (rf_keep)least;
}

rf_keep rf_fleet_most(const rf_fleet *fleet)
{
    size_t most = 0;
    for (size_t i = 0; i < fleet->count; i++)
        most = rf_max(most, fleet->keeps[i]);
    return (rf_keep)most;
}

static void apportion(size_t *sizes, const rf_fleet *fleet, size_t clients)
{
    double total = 0, remainder[RF_MAX_FLEET_CLASSES] = {0};
    for (size_t i = 0; i < fleet->count; i++)
        total += fleet->shares[i];
    size_t placed = 0;
    for (size_t i = 0; i < fleet->count; i++) {
        double exact = fleet->shares[i] * (double)clients / total;
        sizes[i] = (size_t)exact;
        remainder[i] = exact - floor(exact);
        placed += sizes[i];
    }
    for (; placed < clients; placed++) {
        size_t largest = 0;
        for (size_t i = 1; i < fleet->count; i++)
            if (remainder[i] > remainder[largest] + 1e-9) /* ties: the first */
                largest = i;
        sizes[largest]++;
        remainder[largest] = -1;
    }
}

rf_status rf_fleet_enlist(rf_member **out, const rf_fleet *fleet,
                          size_t clients, rf_error *err)
{
    return rf_fleet_enlist_from(out, fleet, 0, clients, err);
}

rf_status rf_fleet_enlist_from(rf_member **out, const rf_fleet *fleet,
                               size_t first, size_t clients, rf_error *err)
{
    enum { NAME_BYTES = 32 };
    rf_member *members = rf_malloc(clients, sizeof *members + NAME_BYTES);
    if (!members)
        return rf_fail_nomem(err);
    size_t sizes[RF_MAX_FLEET_CLASSES] = {0}, at = 0;
    apportion(sizes, fleet, clients);
    for (size_t c = 0; c < clients; c++) {
        while (sizes[at] == 0)
            at++;
        sizes[at]--;
        char *name = (char *)(members + clients) + c * NAME_BYTES;
        snprintf(name, NAME_BYTES, "client-%zu", first + c);
        members[c] = (rf_member){name, fleet->keeps[at]};
    }
    *out = members;
    return RF_OK;
}
