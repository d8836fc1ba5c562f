# Three methods, untuned, on FEMNIST by writer.
partition: natural
eval-every: 0
guard: 0
sweep:
  seed: [1, 2, 3]
  method:
    truncated, muon: {aggregate: truncated}
    collective, fedhm: {strategy: collective}
    top-n, fedhm: {strategy: top-n}
