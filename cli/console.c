#include "cli/console.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/file.h"
#include "core/memory.h"

#define GREEN "32"
#define YELLOW "33"
#define RED "31"

static int bar_columns; /* that the bar takes up now */
static _Thread_local rf_log_fn *diversion;

void console_open(void)
{
    static char buffer[4 * PATH_MAX];
    setvbuf(stderr, buffer, _IOLBF, sizeof buffer);
}

void console_divert(rf_log_fn *log)
{
    diversion = log;
}

static bool on_terminal(void)
{
    const char *kind = getenv("TERM");
    return !diversion && isatty(STDERR_FILENO) &&
           !(kind && strcmp(kind, "dumb") == 0);
}

static void print_coloured(const char *colour, const char *text)
{
    const char *refused = getenv("NO_COLOR");
    if (on_terminal() && !(refused && refused[0]))
        fprintf(stderr, "\033[%sm%s\033[0m", colour, text);
    else
        fputs(text, stderr);
}

static void erase_bar(void)
{
    if (bar_columns)
        fprintf(stderr, "\r%*s\r", bar_columns + 2, ""); /* and a ^C after it */
    bar_columns = 0;
}

typedef struct {
    char text[2 * PATH_MAX];
} line;

RF_PRINTF(1, 0)
static line line_of(const char *format, va_list args)
{
    line made;
    vsnprintf(made.text, sizeof made.text, format, args);
    rf_text_defuse(made.text);
    return made;
}

static void begin_message(const char *colour, const char *kind)
{
    erase_bar();
    fputs("refract: ", stderr);
    print_coloured(colour, kind);
}

RF_PRINTF(2, 0)
static void tell(rf_log_level level, const char *format, va_list args)
{
    if (diversion) {
        diversion(level, line_of(format, args).text, NULL);
        return;
    }
    flockfile(stderr);
    if (level == RF_LOG_WARNING)
        begin_message(YELLOW, "warning: ");
    else
        erase_bar();
    fprintf(stderr, "%s\n", line_of(format, args).text);
    funlockfile(stderr);
}

void console_note(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    tell(RF_LOG_INFO, format, args);
    va_end(args);
}

void console_warn(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    tell(RF_LOG_WARNING, format, args);
    va_end(args);
}

void console_error(const rf_error *err)
{
    begin_message(RED, "error: ");
    fprintf(stderr, "%s\n", err->message);
}

void console_row(const char *label, const char *format, ...)
{
    if (label[0])
        printf("%-21s", label);
    va_list args;
    va_start(args, format);
    puts(line_of(format, args).text);
    va_end(args);
}

rf_status console_json(json_t *result, rf_error *err)
{
    char *text = rf_json_finish(result);
    if (!text)
        return rf_fail_nomem(err);
    puts(text);
    free(text);
    return RF_OK;
}

progress progress_start(uint64_t rounds_done, uint64_t rounds,
                        bool among_others)
{
    return (progress){rounds_done, rounds, rf_clock_seconds(),
                      .among_others = among_others};
}

static char *finish_with_time(rf_text *text, const progress *p, uint64_t done,
                              double now_s)
{
    double left_s = ceil((now_s - p->started_s) * (double)(p->last - done) /
                         (double)(done - p->first));
    if (left_s >= 3600)
        rf_text_append(text, "  %.0fh %02.0fm left", floor(left_s / 3600),
                       floor(fmod(left_s, 3600) / 60));
    else if (left_s >= 60)
        rf_text_append(text, "  %.0fm %02.0fs left", floor(left_s / 60),
                       fmod(left_s, 60));
    else if (left_s > 0)
        rf_text_append(text, "  %.0fs left", left_s);
    return rf_text_finish(text);
}

static char *describe(const progress *p, const rf_metrics *m, double now_s)
{
    rf_text text = {0};
    int digits = snprintf(NULL, 0, "%" PRIu64, p->last);
    rf_text_append(&text, "round %*" PRIu64 "/%" PRIu64, digits, m->round,
                   p->last);
    if (isfinite(m->train_loss))
        rf_text_append(&text, "  loss %.3f", m->train_loss);
    if (p->score.examples && isnan(p->score.accuracy))
        rf_text_append(&text, "  test loss %.3f", p->score.loss);
    else if (p->score.examples)
        rf_text_append(&text, "  accuracy %.1f%%", 100 * p->score.accuracy);

    return finish_with_time(&text, p, m->round, now_s);
}

/* Never wraps, or the next carriage return would leave a line behind. */
static void draw_bar(const char *status, double done)
{
    enum { STATUS = 56, LONGEST = 30, SHORTEST = 8 };
    struct winsize window = {0};
    int columns =
        (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 3
             ? window.ws_col
             : 80) -
        3;
    int length =
        columns - STATUS - 3 > LONGEST ? LONGEST : columns - STATUS - 3;

    fputc('\r', stderr);
    int used = 0;
    if (length >= SHORTEST) {
        char filled[LONGEST + 1] = {0};
        memset(filled, '#', (size_t)(done * length));
        fputc('[', stderr);
        print_coloured(GREEN, filled);
        fprintf(stderr, "%*s] ", length - (int)strlen(filled), "");
        used = length + 3;
    }
    fprintf(stderr, "%-*.*s", columns - used, columns - used, status);
    fflush(stderr);
    bar_columns = columns;
}

static bool has_bar(const progress *p)
{
    return on_terminal() && !p->among_others;
}

static bool is_due(const progress *p, uint64_t done, double now_s)
{
    return done == p->last || now_s - p->shown_s >= (has_bar(p)        ? 0.1
                                                     : p->among_others ? 1
                                                                       : 10);
}

/* Takes the text over. */
static void show(progress *p, char *status, uint64_t done, double now_s)
{
    p->shown_s = now_s;
    if (status && has_bar(p) && done < p->last)
        draw_bar(status, (double)done / (double)p->last);
    else if (status)
        console_note("%s", status);
    free(status);
}

void progress_show(progress *p, const rf_metrics *metrics)
{
    rf_evaluation score = metrics->test.examples         ? metrics->test
                          : metrics->validation.examples ? metrics->validation
                                                         : metrics->holdout;
    if (score.examples)
        p->score = score;
    double now_s = rf_clock_seconds();
    if (p->among_others && metrics->round == p->first + 1)
        p->started_s = now_s - metrics->seconds; /* less the wait for devices */
    if (score.examples || is_due(p, metrics->round, now_s))
        show(p, describe(p, metrics, now_s), metrics->round, now_s);
}

void progress_count(progress *p, uint64_t done, const char *format, ...)
{
    double now_s = rf_clock_seconds();
    if (!is_due(p, done, now_s))
        return;
    rf_text text = {0};
    va_list args;
    va_start(args, format);
    rf_text_append(&text, "%" PRIu64 "/%" PRIu64 "%s", done, p->last,
                   line_of(format, args).text);
    va_end(args);
    show(p, finish_with_time(&text, p, done, now_s), done, now_s);
}
