# What `make run` trains. The rate was chosen on a validation split.
data: /usr/share/datasets/fashion-mnist
model: cnn

clients: 100
per-round: 10
partition: dirichlet:0.1   # most clients see only two or three classes
keep: 0.1                  # and hold a tenth of each factorised layer

strategy: collective
aggregate: fedhm
rounds: 200
lr: 0.06
eval-every: 20
