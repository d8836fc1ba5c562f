/* Takes part without the whole process ever passing a budget of memory. Its
 * examples are noise, in whatever shape the model takes. */
#include <refract.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 64 };
static uint8_t *images;
static uint32_t labels[COUNT];

static rf_status give_data(rf_arrays *out, const rf_schema *model,
                           void *context, rf_error *err)
{
    size_t values = COUNT * model->channels * model->height * model->width;
    if (values == 0) /* the model is not known yet */
        return RF_EDECLINED;
    free(images);
    images = malloc(values);
    if (!images)
        return RF_ENOMEM;
    for (size_t i = 0; i < values; i++)
        images[i] = (uint8_t)rand();
    for (size_t i = 0; i < COUNT; i++)
        labels[i] = (uint32_t)(i % model->class_count);
    *out = (rf_arrays){*model, COUNT, .bytes = images, .labels = labels};
    return RF_OK;
}

static void print_line(rf_log_level level, const char *line, void *context)
{
    fprintf(stderr, "%s%s\n", level == RF_LOG_WARNING ? "warning: " : "", line);
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        fprintf(stderr, "usage: %s BYTES INVITE_FILE NAME\n", argv[0]);
        return 2;
    }
    rf_client_options options = RF_CLIENT_OPTIONS_INIT;
    options.budget_bytes = strtoull(argv[1], NULL, 10);
    options.budget_is_process = true;
    options.invite_file = argv[2];
    options.name = argv[3];
    options.data = give_data;
    options.log = print_line;

    rf_client *client = NULL;
    rf_error err;
    rf_status st = rf_client_create(&client, &options, &err);
    if (st == RF_OK)
        st = rf_client_run(client, &err);
    if (st != RF_OK)
        fprintf(stderr, "%s: %s\n", argv[0], err.message);
    rf_client_destroy(client);
    free(images);
    return st != RF_OK;
}
