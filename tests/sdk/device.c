/* A device for the tests, built on the public header alone. Its arguments are
 * KEY=VALUE: an option, or a way to behave. It prints what the library tells
 * it, and exits with 0, or else 100 plus the status. SIGTERM cancels. */
#include <inttypes.h>
#include <math.h>
#include <refract.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COUNT = 90, VALUES = 4 };

static char **arguments;
static rf_client *client;

static const char *text(const char *key)
{
    size_t length = strlen(key);
    for (char **a = arguments; *a; a++)
        if (strncmp(*a, key, length) == 0 && (*a)[length] == '=')
            return *a + length + 1;
    return NULL;
}

static double number(const char *key, double fallback)
{
    const char *value = text(key);
    return value ? strtod(value, NULL) : fallback;
}

static bool has_fault(const char *name)
{
    const char *fault = text("fault");
    return fault && strcmp(fault, name) == 0;
}

static rf_status give_data(rf_arrays *out, const rf_schema *model,
                           void *context, rf_error *err)
{
    static float values[COUNT][VALUES];
    static uint32_t labels[COUNT];
    static const char *names[] = {"c", "a", "b"};
    for (uint32_t i = 0; i < COUNT; i++) {
        labels[i] = i % 3;
        values[i][labels[i]] = 1;
        values[i][3] = (float)i / COUNT;
    }
    static int calls;
    bool flawed = ++calls > number("sound_calls", 0);
    values[7][0] = flawed && has_fault("nan") ? NAN : 0;
    labels[8] = flawed && has_fault("label") ? 3 : 2;
    names[0] = flawed && has_fault("class") ? "z" : "c";
    size_t channels = flawed && has_fault("shape") ? 2 : VALUES;
    *out = (rf_arrays){{channels, 1, 1, 3, names},
                       has_fault("empty") ? 0 : COUNT,
                       .floats = &values[0][0],
                       .labels = labels};
    printf("data for %zu classes\n", model->class_count);
    return RF_OK;
}

/* A view as an older header would have it, and what lies after that. */
static bool respects_short_views(const rf_task *task)
{
    rf_tensor_view view = {offsetof(rf_tensor_view, terms), .terms = 12345};
    return rf_task_tensor(&view, task, 0) && view.name && view.terms == 12345;
}

static rf_status train(rf_report *out, const rf_task *task, void *context,
                       rf_error *err)
{
    float step = has_fault("nan") ? NAN : (float)number("step", 1);
    rf_tensor_view t = RF_TENSOR_VIEW_INIT;
    for (size_t i = 0; rf_task_tensor(&t, task, i); i++) {
        printf("tensor %s %s %zux%zu terms %zu\n", t.name, t.dtype, t.rows,
               t.cols, t.terms);
        for (size_t j = 0; t.trains && j < t.count; j++)
            ((float *)t.values)[j] += step;
    }
    printf("trained with holdout %g\n", rf_task_describe(task)->holdout);
    *out = (rf_report){5, number("loss", 0.5)};
    snprintf(err->message, sizeof err->message, "the battery\nis low");
    return respects_short_views(task) ? (rf_status)number("status", RF_OK)
                                      : RF_EINVAL;
}

static rf_status evaluate(rf_report *out, const rf_task *task, void *context,
                          rf_error *err)
{
    *out = (rf_report){7, 0.25, number("accuracy", 0.75)};
    return RF_OK;
}

static void print_line(rf_log_level level, const char *line, void *context)
{
    printf("%s: %s\n", level == RF_LOG_INFO ? "info" : "warning", line);
}

static void print_progress(const rf_progress *p, void *context)
{
    if (p->total && p->done == p->total)
        printf("stage %d of round %" PRIu64 " done: %" PRIu64 "\n", p->stage,
               p->round, p->total);
}

static void on_signal(int number)
{
    rf_client_cancel(client); /* NOLINT(bugprone-signal-handler): it is safe */
}

/* Names of one letter each. */
static const char *const *features(void)
{
    static char names[VALUES][2];
    static const char *list[VALUES + 1];
    const char *letters = text("features");
    for (size_t i = 0; letters && letters[i] && i < VALUES; i++) {
        names[i][0] = letters[i];
        list[i] = names[i];
    }
    return letters ? list : NULL;
}

static rf_status create(rf_error *err)
{
    const char *kind = text("kind");
    struct {
        rf_client_options known;
        size_t later;
    } o = {
        {
            .invite_file = text("invite_file"),
            .server = text("server"),
            .token = text("token"),
            .pin = text("pin"),
            .ca_file = text("ca_file"),
            .proxy = text("proxy"),
            .insecure = text("insecure") != NULL,
            .name = text("name"),
            .keep = number("keep", 0),
            .holdout = number("holdout", 0),
            .scaling = text("scaling"),
            .state_folder = text("state_folder"),
            .model_file = text("model_file"),
            .give_up_ms = (uint64_t)number("give_up_ms", 0),
            .max_bytes = (uint64_t)number("max_bytes", 0),
            .data = strstr(kind, "data") ? give_data : NULL,
            .train = strstr(kind, "train") ? train : NULL,
            .evaluate = strstr(kind, "evaluate") ? evaluate : NULL,
            .log = print_line,
            .progress = print_progress,
            .features = features(),
        },
        (size_t)number("later", 0),
    };
    o.known.size = (size_t)((double)sizeof o.known + number("grow", 0));
    return rf_client_create(&client, &o.known, err);
}

static rf_status predict(const char *path, rf_error *err)
{
    rf_predictor *predictor = NULL;
    rf_status st = rf_predictor_create(&predictor, path, err);
    if (st == RF_OK) {
        float p[3], q[3];
        rf_predict_floats(p, predictor, (float[VALUES]){1, 0, 0.2F, 0});
        rf_predict_bytes(q, predictor, (uint8_t[VALUES]){255, 0, 51, 0});
        printf("predicted %s %g %g %g %g %g %g\n",
               rf_predictor_schema(predictor)->classes[2], p[0], p[1], p[2],
               q[0], q[1], q[2]);
    }
    rf_predictor_destroy(predictor);
    return st;
}

static rf_status act(rf_error *err)
{
    if (text("idle"))
        return RF_OK;
    if (text("fetch"))
        return rf_client_fetch_model(client, text("fetch"), err);
    if (text("cancel_first")) {
        rf_client_cancel(client);
        printf("first call: %d\n", rf_client_run(client, err));
    }
    return rf_client_run(client, err);
}

int main(int argc, char **argv)
{
    arguments = argv + 1;
    setvbuf(stdout, NULL, _IOLBF, 0);
    rf_error err;
    rf_status st = create(&err);
    if (st == RF_OK) {
        signal(SIGTERM, on_signal);
        st = act(&err);
    }
    if (st == RF_OK && text("predict"))
        st = predict(text("predict"), &err);
    if (st != RF_OK)
        printf("error: %s\n", err.message);
    signal(SIGTERM, SIG_IGN);
    rf_client_destroy(client);
    return st == RF_OK ? 0 : 100 + (int)st;
}
