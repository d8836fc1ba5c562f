/* Whatever the importer takes is a graph with all of its parameters. */
#include <stdlib.h>

#include "certify/onnx/import.h"
#include "tests/fuzz/scratch.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    rf_network network = {0};
    rf_model *model = NULL;
    rf_error err;
    if (rf_onnx_import(&model, &network, scratch_file("n.onnx", bytes, size),
                       &err) == RF_OK &&
        rf_network_adopt(model, &network.graph, &err) != RF_OK)
        abort();
    rf_model_destroy(model);
    rf_network_clear(&network);
    return 0;
}
