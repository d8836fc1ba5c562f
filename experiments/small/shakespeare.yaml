# Three methods, untuned, on Shakespeare by speaker.
partition: natural
test-owners: 0.1
eval-every: 0
guard: 0
sweep:
  seed: [1]
  method:
    truncated, muon: {aggregate: truncated}
    collective, fedhm: {strategy: collective}
    top-n, fedhm: {strategy: top-n}
