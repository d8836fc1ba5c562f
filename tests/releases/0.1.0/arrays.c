/* Trains the run's model on arrays in memory, then saves it and predicts. */
#include <refract.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 8, CLASSES = 3, COUNT = 3000 };
static uint8_t images[COUNT][SIDE][SIDE];
static uint32_t labels[COUNT];

/* Noise, with a bright row whose place gives the class. */
static void make_examples(void)
{
    for (int i = 0; i < COUNT; i++) {
        labels[i] = (uint32_t)(i % CLASSES);
        for (uint32_t y = 0; y < SIDE; y++)
            for (int x = 0; x < SIDE; x++)
                images[i][y][x] =
                    (uint8_t)(rand() % 64 + (y == 3 * labels[i]) * 192);
    }
}

static rf_status give_data(rf_arrays *out, const rf_schema *model,
                           void *context, rf_error *err)
{
    out->schema = (rf_schema){.channels = 1, .height = SIDE, .width = SIDE};
    out->count = COUNT;
    out->bytes = &images[0][0][0];
    out->labels = labels;
    return RF_OK;
}

static rf_status predict(const char *path, rf_error *err)
{
    rf_predictor *predictor = NULL;
    rf_status st = rf_predictor_create(&predictor, path, err);
    if (st == RF_OK && rf_predictor_schema(predictor)->class_count == CLASSES)
        for (int i = 0; i < CLASSES; i++) {
            float p[CLASSES];
            rf_predict_bytes(p, predictor, &images[i][0][0]);
            printf("class %d: %.3f %.3f %.3f\n", i, p[0], p[1], p[2]);
        }
    rf_predictor_destroy(predictor);
    return st;
}

int main(int argc, char **argv)
{
    if (argc < 3 || argc > 4) {
        fprintf(stderr, "usage: %s INVITE_FILE NAME [STATE_FOLDER]\n", argv[0]);
        return 2;
    }
    make_examples();
    rf_client_options options = RF_CLIENT_OPTIONS_INIT;
    options.invite_file = argv[1];
    options.name = argv[2];
    options.state_folder = argv[3];
    options.model_file = "arrays.safetensors"; /* fetched when the run ends */
    options.data = give_data;

    rf_client *client = NULL;
    rf_error err;
    rf_status st = rf_client_create(&client, &options, &err);
    if (st == RF_OK)
        st = rf_client_run(client, &err);
    if (st == RF_OK)
        st = predict(options.model_file, &err);
    if (st != RF_OK)
        fprintf(stderr, "%s: %s\n", argv[0], err.message);
    rf_client_destroy(client);
    return st != RF_OK;
}
