#include "cli/commands.h"

#define FASHION "/usr/share/datasets/fashion-mnist"

const command command_table[] = {
    {"simulate",
     SIMULATE,
     run_simulate,
     "[RUN.yaml]",
     "train a federation of simulated clients on this machine",
     "Each round decomposes the model, gives every chosen client a shard, "
     "trains the shards side by side, and folds them back. The run's folder "
     "gets model.safetensors, metrics.jsonl and run.yaml. Ctrl-C stops safely.",
     {"--data " FASHION " --out runs/a",
      "--data photos --model resnet18 --keep 0.1:60,0.4:40",
      "--resume --out runs/a --rounds 500"}},
    {"eval",
     EVAL,
     run_eval,
     "MODEL [RUN.yaml]",
     "score a model on labelled examples",
     "MODEL is a checkpoint, an export, a shard or a run's folder. Its "
     "metadata give the architecture, the classes and the scaling; --input, "
     "--scaling and --width count only with --model.",
     {"runs/a --data " FASHION, "runs/a --data photos --keep 0.1 --json"}},
    {"export",
     EXPORT,
     run_export,
     "MODEL [RUN.yaml]",
     "write the model that a device deploys",
     "Each factorised tensor is cut to its largest terms and stored as "
     "factors, in the layout of a shard. With --keep 1 the model is written "
     "whole.",
     {"runs/a --keep 0.1 --out small.safetensors"}},
    {"spectrum",
     SPECTRUM,
     run_spectrum,
     "MODEL [RUN.yaml]",
     "show the singular values of a model's layers",
     "It works on any safetensors checkpoint. The table sums up each layer, "
     "and --json gives every value.",
     {"runs/a", "model.safetensors --factorize 'layer*' --json"}},
    {"shard",
     SHARD,
     run_shard,
     "MODEL [RUN.yaml]",
     "write one round's shards as files",
     "It works on any safetensors checkpoint, and writes "
     "shard-0000.safetensors and so on. A factorised tensor NAME becomes "
     "NAME.u, NAME.v, NAME.omega and NAME.index, and equals u diag(omega) v. "
     "Train u, v and the other tensors, and bring them back with `refract "
     "merge`.",
     {"model.safetensors --keep 0.1 --clients 10 --out sent"}},
    {"merge",
     MERGE,
     run_merge,
     "MODEL [RUN.yaml]",
     "fold trained shards into the next model",
     "Files are paired by name, and a missing one is a client that dropped "
     "out. Only trained values are taken from them: indices and multipliers "
     "are the ones that were sent. A file's weight is its metadata's "
     "`examples`, else 1.",
     {"model.safetensors --sent sent --trained trained --out "
      "next.safetensors"}},
    {"doctor",
     DOCTOR,
     run_doctor,
     "[RUN.yaml]",
     "show what this build and this machine offer",
     "Put its output in a bug report.",
     {"--json"}},
    {0},
};
