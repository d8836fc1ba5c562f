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
    {"sweep",
     SWEEP,
     run_sweep,
     "[RUN.yaml]",
     "simulate a grid of options over seeds, and tabulate it",
     "It takes every flag of `simulate` too. One with several values, by "
     "commas "
     "or by repeating it, is an axis of the grid, as is each entry of the run "
     "file's `sweep`. Runs of one seed share their partition. The table gives "
     "the mean and standard deviation over the seeds.",
     {"my-run.yaml --strategy top-n,collective --seed 1,2,3 --out runs/d",
      "my-run.yaml --keep 0.1,0.2 --keep 0.1:60,0.4:40 --out runs/e --resume"}},
    {"report",
     REPORT,
     run_report,
     "RUN...",
     "compare runs and sweeps in plots",
     "A RUN is the folder of a run, or one with runs below it, such as a "
     "sweep's. The "
     "page plots them by round, bytes and time, with runs that differ only in "
     "their "
     "seed as one curve. It is one file, and needs no network.",
     {"runs/a runs/b --out compare.html", "runs/d"}},
    {"launch",
     LAUNCH,
     run_launch,
     "[RUN.yaml]",
     "run a server and several client processes on this machine",
     "It is a real federation over HTTP, with the data split as `simulate` "
     "splits it, and it gives the same tensors. The clients' logs are merged "
     "with the server's, and none of them outlives it.",
     {"--data " FASHION " --clients 4 --rounds 5"}},
    {"serve",
     SERVE,
     run_serve,
     "[RUN.yaml]",
     "run a federation's server",
     "Devices join with the folder's join.token or with an invitation. The "
     "server needs no data: --input, --classes and --scaling describe them, "
     "and with --init alone it serves a model that only its devices know how "
     "to train. It can be killed at any moment and resumed.",
     {"--test " FASHION " --clients 4 --out runs/c",
      "--input 3x32x32 --classes cat,dog --scaling 0.5:0.25 --keep 0.1,0.4 "
      "--listen :8470",
      "--resume --out runs/c"}},
    {"client",
     CLIENT,
     run_client,
     "[RUN.yaml]",
     "join a served run as a device",
     "It trains on its data whenever it is asked to, reading them afresh if "
     "they have changed, until the run is over. It waits out failures of the "
     "network and "
     "the server, and started again it goes on where it was.",
     {"--invite kitchen.invite --data photos --name kitchen --keep 0.2",
      "--server http://localhost:8470 --token-file runs/c/join.token --data "
      "photos"}},
    {"status",
     STATUS,
     run_status,
     "RUN",
     "show what a served run is doing",
     "RUN is the run's folder. It asks the server, and if that is not running "
     "reports what the folder holds.",
     {"runs/c"}},
    {"invite",
     INVITE,
     run_invite,
     "RUN",
     "write an invitation for one device",
     "The file holds the server's URL, the pin of its certificate, and a token "
     "that admits one device once.",
     {"runs/c --out kitchen.invite"}},
    {"devices",
     DEVICES,
     run_devices,
     "RUN",
     "list a served run's devices, or revoke one",
     "Each is shown with its class, its state and its latest score on its own "
     "held-out examples.",
     {"runs/c", "runs/c --revoke kitchen"}},
    {"plan",
     PLAN,
     run_plan,
     "[RUN.yaml]",
     "work out what a device with so much memory can train",
     "It chooses the largest keep ratio that fits, and then the largest "
     "micro-batch, as `client --memory` does. It shows where the memory goes, "
     "and "
     "the bytes that a round moves. If nothing fits, it names the smallest "
     "budget that would.",
     {"--model resnet18 --input 3x32x32 --classes 10 --memory 64M",
      "my-run.yaml --keep 0.1,0.2,0.4 --memory 48M --json"}},
    {"data",
     DATA,
     run_data,
     "PATH [RUN.yaml]",
     "show what Refract understands of some data",
     "It reads them as a run would, and shows their format, shape, classes and "
     "owners. With --partition or --clients it also shows the clients' sizes, "
     "and how far their mixes of classes are from the whole's.",
     {FASHION " --partition dirichlet:0.1",
      "recordings --window 128 --partition natural --json"}},
    {"eval",
     EVAL,
     run_eval,
     "MODEL [RUN.yaml]",
     "score a model on labelled examples",
     "MODEL is a checkpoint, an export, a shard or a run's folder. Its "
     "metadata give the architecture, the classes and the scaling; --input, "
     "--scaling and --width count only with --model.",
     {"runs/a --data " FASHION, "runs/a --data photos --keep 0.1 --json"}},
    {"predict",
     PREDICT,
     run_predict,
     "MODEL INPUT... [RUN.yaml]",
     "show the likeliest classes of new examples",
     "An INPUT is an image, a folder of images, or data in any other format, "
     "which need no labels; of two sets, the test set is taken. A model of "
     "text gives the character that follows the text in each file.",
     {"runs/a shoe.png photos", "runs/a walk.csv --top 1 --keep 0.1 --json"}},
    {"export",
     EXPORT,
     run_export,
     "MODEL [RUN.yaml]",
     "write the model that a device deploys",
     "Each factorised tensor is cut to its largest terms and stored as "
     "factors: in the layout of a shard, or in ONNX as two thin layers. In a "
     "Hugging Face folder they are multiplied out. With --keep 1 the model is "
     "written whole.",
     {"runs/a --keep 0.1 --out small.safetensors",
      "runs/a --keep 0.1 --out small.onnx"}},
    {"certify",
     CERTIFY,
     run_certify,
     "MODEL [RUN.yaml]",
     "prove that small changes to an input cannot change the answer",
     "Each example comes back proved (unsat), broken by an input that the real "
     "forward pass confirms (sat), or unknown. With --vnnlib it settles that "
     "property instead. Under mpirun the ranks share the work, and each reads "
     "the files.",
     {"runs/a --data " FASHION " --eps 2/255 --examples 100",
      "runs/a --data photos --eps 0.01 --keep 0.1 --method bab --out proofs",
      "--onnx net.onnx --vnnlib property.vnnlib --timeout 60s --json"}},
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
