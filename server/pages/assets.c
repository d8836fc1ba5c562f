#include "server/pages/assets.h"

#include <string.h>

#include "core/embed.h"
#include "core/memory.h"

RF_EMBED(rf_chart_js, RF_CHART_JS);
RF_EMBED(rf_page_css, "server/pages/page.css");
RF_EMBED(rf_page_js, "server/pages/page.js");
RF_EMBED(rf_plots_js, "server/pages/plots.js");
RF_EMBED(rf_scores_js, "server/pages/scores.js");
RF_EMBED(rf_live_html, "server/pages/live.html");
RF_EMBED(rf_live_js, "server/pages/live.js");
RF_EMBED(rf_report_html, "server/pages/report.html");
RF_EMBED(rf_report_js, "server/pages/report.js");

#define TEXT(kind) "text/" kind "; charset=utf-8"

static const rf_asset assets[] = {
    {"chart.js", TEXT("javascript"), rf_chart_js},
    {"page.css", TEXT("css"), rf_page_css},
    {"page.js", TEXT("javascript"), rf_page_js},
    {"plots.js", TEXT("javascript"), rf_plots_js},
    {"scores.js", TEXT("javascript"), rf_scores_js},
    {"live.html", TEXT("html"), rf_live_html},
    {"live.js", TEXT("javascript"), rf_live_js},
    {"report.html", TEXT("html"), rf_report_html},
    {"report.js", TEXT("javascript"), rf_report_js},
};

const rf_asset *rf_asset_named(const char *name, size_t length)
{
    for (const rf_asset *a = assets; a < assets + RF_COUNT(assets); a++)
        if (strlen(a->name) == length && memcmp(a->name, name, length) == 0)
            return a;
    return NULL;
}
