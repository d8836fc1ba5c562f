/* GET /, its files, and GET /v1/history. The files are the same for every run,
 * so anyone may have them; all that they show takes the operator's token. */
#include <string.h>

#include "server/http/hub.h"
#include "server/pages/assets.h"

#define POLICY                                                              \
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src " \
    "'self'; "                                                              \
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors "  \
    "'none'"

void rf_route_page(const rf_call *call)
{
    const char *path = rf_request_path(call->request);
    bool is_root = strcmp(path, "/") == 0;
    const char *name = is_root ? "live.html" : path + strlen("/page/");
    const rf_asset *asset = rf_asset_named(name, strlen(name));
    if (!asset || (!is_root && rf_text_ends_with(name, ".html")))
        rf_request_refuse(call->request, 404, "the page has no such file");
    else
        rf_request_answer_constant(
            call->request,
            (rf_answer){
                200, asset->type, {{"Content-Security-Policy", POLICY}}},
            asset->text);
}

void rf_route_history(const rf_call *call)
{
    rf_scores_publish(call->hub);
    rf_answer_json(call->request, rf_history_json(call->hub->history));
}

void rf_route_scores(const rf_call *call)
{
    rf_scores_publish(call->hub);
    rf_answer_json(call->request, rf_history_scores(call->hub->history, true));
}
