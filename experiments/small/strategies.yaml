# Every published strategy under both published rules.
rounds: 60
eval-every: 0
record: cut
guard: 0
sweep:
  seed: [1, 2]
  fleet:
    keep 0.1: {keep: 0.1, eval-every: 15, record: "cut,spectrum,alignment"}
    keep 0.2: {keep: 0.2}
    mixed: {keep: "0.2:60,0.4:40"}
  strategy: [top-n, prism, unbiased, collective, top-n+scaled, prism+scaled, prism+wallenius]
  rule:
    factors: {aggregate: factors, lr: 0.1}
    fedhm: {aggregate: fedhm, lr: 0.03}
