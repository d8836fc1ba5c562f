/* The files of nn/models, embedded by the assembler. */
#include "core/embed.h"
#include "nn/architecture.h"

#define EMBED(model) \
    RF_EMBED(rf_model_text_##model, "nn/models/" #model ".yaml")

EMBED(mlp);
EMBED(cnn);
EMBED(resnet18);
EMBED(cnn1d);
EMBED(char_transformer);

const char *const rf_builtin_names[] = {
    "mlp", "cnn", "resnet18", "cnn1d", "char-transformer", NULL};

const char *rf_builtin_text(const char *name)
{
    const char *texts[] = {rf_model_text_mlp, rf_model_text_cnn,
                           rf_model_text_resnet18, rf_model_text_cnn1d,
                           rf_model_text_char_transformer};
    int index = rf_word_index(rf_builtin_names, name);
    return index < 0 ? NULL : texts[index];
}
