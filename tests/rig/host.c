/* A program that embeds the SDK, and gives Jansson allocators of its own. Each
 * of their calls fails in turn while it opens the model that it is given. It
 * must get an error or the whole model, and prints how many calls there are. */
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "include/refract.h"

static long countdown, live;

static void *allocate(size_t size)
{
    if (--countdown == 0)
        return NULL;
    live++;
    return malloc(size);
}

static void release(void *block)
{
    live -= block != NULL;
    free(block);
}

static bool same_classes(const rf_schema *a, const rf_schema *b)
{
    bool same = a->class_count == b->class_count;
    for (size_t i = 0; same && i < a->class_count; i++)
        same = strcmp(a->classes[i], b->classes[i]) == 0;
    return same;
}

int main(int argc, char **argv)
{
    rf_predictor *whole;
    rf_error err;
    json_set_alloc_funcs(allocate, release);
    if (argc != 2 || rf_predictor_create(&whole, argv[1], &err) != RF_OK)
        return 2;
    long calls = -countdown;
    bool sound = true;
    for (long nth = 1; sound && nth <= calls; nth++) {
        rf_predictor *again = NULL;
        countdown = nth;
        sound = rf_predictor_create(&again, argv[1], &err) != RF_OK ||
                same_classes(rf_predictor_schema(again),
                             rf_predictor_schema(whole));
        rf_predictor_destroy(again);
    }
    rf_predictor_destroy(whole);

    json_malloc_t current;
    json_get_alloc_funcs(&current, NULL);
    printf("%ld\n", calls);
    return sound && live == 0 && current == allocate ? 0 : 1;
}
