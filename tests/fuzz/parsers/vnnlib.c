/* A property of a network with two inputs and three outputs. */
#include "formats/vnnlib.h"

#include <stdlib.h>

#include "tests/fuzz/scratch.h"

enum { INPUTS = 2, OUTPUTS = 3 };

static void check_hazard(const rf_hazard *h)
{
    for (size_t i = 0; i < INPUTS; i++)
        if (!(h->lower[i] <= h->upper[i]) || h->count == 0)
            abort();
    const double y[OUTPUTS] = {0};
    volatile double value; /* the sanitiser sees any index out of range */
    for (size_t i = 0; i < h->count; i++)
        value = rf_clause_value(&h->clauses[i], y);
    (void)value;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    rf_property p = {INPUTS, OUTPUTS};
    rf_error err;
    if (rf_vnnlib_read(&p, scratch_file("p.vnnlib", bytes, size), &err) ==
        RF_OK)
        for (size_t i = 0; i < p.count; i++)
            check_hazard(&p.hazards[i]);
    rf_property_clear(&p);
    return 0;
}
