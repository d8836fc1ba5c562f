# Whether the order changes with time.
rounds: 400
eval-every: 50
record: cut,spectrum
guard: 0
sweep:
  seed: [1]
  method:
    top-n, factors: {strategy: top-n, aggregate: factors}
    collective, factors: {strategy: collective, aggregate: factors}
    collective, fedhm: {strategy: collective, aggregate: fedhm}
    truncated, muon: {aggregate: truncated}
