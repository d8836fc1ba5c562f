#include "client/link.h"

#include <math.h>
#include <stdarg.h>

#include "core/clock.h"
#include "core/text.h"

#define FIRST_PAUSE_S 0.1
#define LONGEST_PAUSE_S 30.0
#define CANCEL_CHECK_S 0.1
#define LEAST_CONNECT_MS 2000
#define BUSY_TRIES 5 /* a server that is busy for no more is not news */

void rf_link_log(const rf_link *link, rf_log_level level, const char *format,
                 ...)
{
    if (!link->options->log)
        return;
    va_list args;
    va_start(args, format);
    rf_line line = rf_line_of(format, args);
    va_end(args);
    link->options->log(level, line.text, link->options->context);
}

void rf_link_report(const rf_link *link, rf_stage stage, uint64_t done,
                    uint64_t total)
{
    rf_progress progress = {stage, link->round, link->rounds, done, total};
    if (link->options->progress)
        link->options->progress(&progress, link->options->context);
}

double rf_link_backoff_s(rf_link *link, unsigned n)
{
    double most = fmin(FIRST_PAUSE_S * exp2(fmin(n - 1, 32)), LONGEST_PAUSE_S);
    return most * (1 + rf_random_uniform(&link->jitter)) / 2;
}

rf_status rf_link_sleep(const rf_link *link, double seconds, rf_error *err)
{
    for (double end = rf_clock_seconds() + seconds; !*link->cancel;) {
        double nap = fmin(end - rf_clock_seconds(), CANCEL_CHECK_S);
        if (nap <= 0)
            return RF_OK;
        nanosleep(&(struct timespec){.tv_nsec = (long)(nap * 1e9)}, NULL);
    }
    return rf_fail(err, RF_ECANCELLED, "interrupted");
}

rf_status rf_link_try(rf_http_answer *out, const rf_link *link,
                      rf_http_call call, rf_error *err)
{
    uint64_t patience = link->options->give_up_ms;
    if (patience)
        call.connect_ms =
            patience < LEAST_CONNECT_MS ? LEAST_CONNECT_MS : patience;
    if (!call.token)
        call.token = link->credential;
    return rf_http_client_call(out, link->http, &call, err);
}

bool rf_link_is_transient(int status)
{
    return status == RF_HTTP_NO_ANSWER || status == 408 || status == 429 ||
           status >= 500;
}

rf_status rf_link_back_off(rf_link *link, const rf_http_answer *failure,
                           rf_error *err)
{
    const char *url = rf_http_client_url(link->http),
               *reason = failure->reason.message;
    double now = rf_clock_seconds();
    if (link->failures++ == 0)
        link->failing_since_s = now;
    double pause = rf_link_backoff_s(link, link->failures);
    if (link->options->give_up_ms) {
        double patience = (double)link->options->give_up_ms / 1000,
               left = link->failing_since_s + patience - now;
        if (left <= 0)
            return rf_fail(err, RF_ENETWORK, "gave up on %s after %g s: %s",
                           url, patience, reason);
        pause = fmin(pause, left);
    }

    bool silent = failure->status == RF_HTTP_NO_ANSWER;
    if (!link->warned && (silent || link->failures > BUSY_TRIES)) {
        rf_link_log(link, RF_LOG_WARNING, "%s %s, and still trying: %s",
                    silent ? "no contact with" : "no progress with", url,
                    reason);
        link->warned = true;
    }
    return rf_link_sleep(link, pause, err);
}

void rf_link_advance(rf_link *link)
{
    if (link->warned)
        rf_link_log(link, RF_LOG_INFO, "in contact again after %.1f s",
                    rf_clock_seconds() - link->failing_since_s);
    link->failures = 0;
    link->warned = false;
}

void rf_link_touch(rf_link *link)
{
    link->failing_since_s = rf_clock_seconds();
}

rf_status rf_link_call(rf_http_answer *out, rf_link *link, rf_http_call call,
                       rf_error *err)
{
    for (;;) {
        RF_TRY(rf_link_try(out, link, call, err));
        if (!rf_link_is_transient(out->status))
            return RF_OK;
        RF_TRY(rf_link_back_off(link, out, err));
    }
}
