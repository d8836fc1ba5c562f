#include "core/keep.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

rf_status rf_keep_parse(rf_keep *out, const char *text, rf_error *err)
{
    char digits[32];
    size_t length = (size_t)snprintf(digits, sizeof digits, "%s", text);
    bool fits = length < sizeof digits;
    bool percent = fits && rf_text_ends_with(digits, "%");
    if (percent)
        digits[length - 1] = '\0';

    double value = 0;
    if (!fits || !rf_parse_real(&value, digits))
        return rf_fail(err, RF_EINVAL, "'%s' is not a ratio such as 0.1", text);
    double thousandths = value * (percent ? 10 : 1000),
           whole = round(thousandths);
    if (whole < 1 || whole > RF_KEEP_ALL || fabs(thousandths - whole) > 1e-6)
        return rf_fail(err, RF_EINVAL,
                       "%s is not a ratio from 0.001 to 1 in steps of 0.001",
                       text);
    *out = (rf_keep)whole;
    return RF_OK;
}
