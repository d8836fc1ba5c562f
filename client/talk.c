/* Polling, with news of the last task. */
#include <stdlib.h>

#include "client/client.h"
#include "core/clock.h"
#include "transport/sums.h"

#define MAX_TASK_BYTES ((size_t)65536) /* room for what later servers add */
#define GOODBYE_MS 3000
#define LEAVING_MS 2000

rf_http_call rf_client_post(const char *path, rf_packed body, size_t limit)
{
    return (rf_http_call){"POST",
                          path,
                          .headers = {"Content-Type: " RF_TYPE_PROTOBUF},
                          .body = body.bytes,
                          .size = body.size,
                          .limit = limit};
}

rf_status rf_client_fail_refused(const rf_client *client,
                                 const rf_http_answer *answer, const char *what,
                                 rf_error *err)
{
    return rf_fail(err, answer->status >= 400 ? RF_EREFUSED : RF_ENETWORK,
                   "%s refused %s: %s", client->identity.url, what,
                   answer->reason.message);
}

rf_status rf_client_refused(rf_client *client, const rf_http_answer *answer,
                            const char *what, rf_error *err)
{
    if (answer->status != 401)
        return rf_client_fail_refused(client, answer, what, err);
    client->joined = false;
    return RF_OK;
}

static rf_status pack_poll(rf_packed *out, Rf__Pb__Poll poll,
                           const rf_client *c, rf_error *err)
{
    const rf_news *news = &c->news;
    Rf__Pb__Poll__Decline decline = RF__PB__POLL__DECLINE__INIT;
    decline.task = news->task;
    decline.code = (Rf__Pb__Poll__Decline__Code)news->code;

    Rf__Pb__Poll__Score score = RF__PB__POLL__SCORE__INIT;
    score.round = news->round;
    score.examples = news->score.examples;
    score.loss = news->score.loss;
    score.accuracy = news->score.accuracy;

    poll.decline = news->kind == RF_NEWS_DECLINE ? &decline : NULL;
    poll.score = news->kind == RF_NEWS_SCORE ? &score : NULL;
    return poll.score ? rf_poll_pack_with_sums(out, poll, &c->sums, err)
                      : rf_message_pack(out, &poll.base, err);
}

static rf_status send_poll(rf_http_answer *answer, rf_client *c, rf_error *err)
{
    rf_packed poll;
    RF_TRY(pack_poll(&poll, (Rf__Pb__Poll)RF__PB__POLL__INIT, c, err));
    rf_status st =
        rf_link_call(answer, &c->link,
                     rf_client_post("/v1/task", poll, MAX_TASK_BYTES), err);
    free(poll.bytes);
    return st;
}

rf_status rf_client_poll(rf_order *out, rf_client *client, rf_error *err)
{
    rf_link_report(&client->link, RF_STAGE_WAITING, 0, 0);
    rf_http_answer answer;
    RF_TRY(send_poll(&answer, client, err));
    if ((answer.status == 400 || answer.status == 413) &&
        (client->sums.counts.classes || client->sums.named.count)) {
        rf_link_log(&client->link, RF_LOG_WARNING,
                    "only the loss and the accuracy are sent: %s",
                    answer.reason.message);
        rf_score_sums_clear(&client->sums);
        RF_TRY(send_poll(&answer, client, err));
    }
    if (answer.status == 400 && client->news.kind == RF_NEWS_SCORE) {
        rf_link_log(&client->link, RF_LOG_WARNING, "the score was refused: %s",
                    answer.reason.message);
        client->news.score = (rf_report){0};
        RF_TRY(send_poll(&answer, client, err));
    }
    if (answer.status != 200)
        return rf_client_refused(client, &answer, "a poll", err);

    rf_link_advance(&client->link);
    client->news.kind = RF_NEWS_NONE;
    rf_score_sums_clear(&client->sums);
    RF_TRY(rf_order_read(out, answer.body, answer.size, err));
    client->link.round = out->round;
    client->link.rounds = out->rounds;
    return RF_OK;
}

/* Tries for `patience_ms` in all. */
static void send_last_poll(rf_client *c, Rf__Pb__Poll message,
                           uint64_t patience_ms)
{
    rf_link *link = &c->link;
    rf_error ignored;
    rf_packed poll;
    if (pack_poll(&poll, message, c, &ignored) != RF_OK)
        return;
    rf_http_call call = rf_client_post("/v1/task", poll, MAX_TASK_BYTES);
    uint64_t now_ms = rf_clock_ms(), end_ms = now_ms + patience_ms;
    for (unsigned tries = 1; now_ms < end_ms; tries++, now_ms = rf_clock_ms()) {
        rf_http_answer answer;
        double pause_s = rf_link_backoff_s(link, tries);
        call.timeout_ms = end_ms - now_ms;
        if (rf_link_try(&answer, link, call, &ignored) != RF_OK ||
            !rf_link_is_transient(answer.status) ||
            rf_clock_ms() + (uint64_t)(1000 * pause_s) > end_ms ||
            rf_link_sleep(link, pause_s, &ignored) != RF_OK)
            break;
    }
    free(poll.bytes);
}

void rf_client_say_goodbye(rf_client *client)
{
    Rf__Pb__Poll poll = RF__PB__POLL__INIT;
    poll.goodbye = true;
    send_last_poll(client, poll, GOODBYE_MS);
}

void rf_client_say_leaving(rf_client *client)
{
    Rf__Pb__Poll poll = RF__PB__POLL__INIT;
    poll.leaving = true;
    send_last_poll(client, poll, LEAVING_MS);
}
