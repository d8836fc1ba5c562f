/* Takes part with its own training code, which works with any model: it
 * descends on half the mean square of the values. Put your framework here. */
#include <refract.h>
#include <stdio.h>
#include <string.h>

/* Returns the loss, and takes a step of `rate`. */
static double descend(const rf_task *task, double rate)
{
    double squares = 0, count = 0;
    rf_tensor_view t = RF_TENSOR_VIEW_INIT;
    for (size_t i = 0; rf_task_tensor(&t, task, i); i++) {
        if (!t.trains || strcmp(t.dtype, "F32") != 0)
            continue;
        float *values = t.values; /* the whole tensor, or its u and v */
        for (size_t j = 0; j < t.count; j++) {
            squares += (double)values[j] * values[j];
            values[j] -= (float)rate * values[j];
        }
        count += (double)t.count;
    }
    return count > 0 ? squares / count / 2 : 0;
}

static rf_status train(rf_report *out, const rf_task *task, void *context,
                       rf_error *err)
{
    const rf_task_info *info = rf_task_describe(task);
    for (size_t epoch = 0; epoch < info->epochs; epoch++) {
        if (rf_task_cancelled(task))
            return RF_ECANCELLED;
        out->loss = descend(task, info->rate / 10);
    }
    out->examples = 1; /* this update's weight among the others */
    return RF_OK;
}

static rf_status evaluate(rf_report *out, const rf_task *task, void *context,
                          rf_error *err)
{
    *out = (rf_report){.examples = 1, .loss = descend(task, 0)};
    return RF_OK;
}

static void print_line(rf_log_level level, const char *line, void *context)
{
    fprintf(stderr, "%s%s\n", level == RF_LOG_WARNING ? "warning: " : "", line);
}

int main(int argc, char **argv)
{
    if (argc < 3 || argc > 4) {
        fprintf(stderr, "usage: %s INVITE_FILE NAME [STATE_FOLDER]\n", argv[0]);
        return 2;
    }
    rf_client_options options = RF_CLIENT_OPTIONS_INIT;
    options.invite_file = argv[1];
    options.name = argv[2];
    options.state_folder = argv[3];
    options.train = train;
    options.evaluate = evaluate; /* optional */
    options.log = print_line;

    rf_client *client = NULL;
    rf_error err;
    rf_status st = rf_client_create(&client, &options, &err);
    if (st == RF_OK)
        st = rf_client_run(client, &err);
    if (st != RF_OK)
        fprintf(stderr, "%s: %s\n", argv[0], err.message);
    rf_client_destroy(client);
    return st != RF_OK;
}
