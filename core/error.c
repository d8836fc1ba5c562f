#include "core/error.h"

#include <stdarg.h>
#include <stdio.h>

#include "core/text.h"

void rf_error_set(rf_error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
    rf_text_defuse(err->message);
}

void rf_error_prefix(rf_error *err, const char *format, ...)
{
    rf_error cause = *err;
    char context[sizeof err->message / 2]; /* leaves room for the cause */

    va_list args;
    va_start(args, format);
    vsnprintf(context, sizeof context, format, args);
    va_end(args);
    rf_error_set(err, "%s: %s", context, cause.message);
}
