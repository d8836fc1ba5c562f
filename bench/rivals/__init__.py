"""Other federated trainers, each a program that does one job for `make bench`."""
