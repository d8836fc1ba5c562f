#include "formats/reader.h"

#include <stdarg.h>

void rf_reading_note(const rf_reading *how, const char *format, ...)
{
    if (!how || !how->note)
        return;
    va_list args;
    va_start(args, format);
    rf_line line = rf_line_of(format, args);
    va_end(args);
    how->note(line.text, how->context);
}
