"""What Refract and its rivals are all asked to do."""

DATA = "/usr/share/datasets/fashion-mnist"
CLIENTS, PER_ROUND, ROUNDS = 100, 10, 30
BATCH, RATE, MOMENTUM = 32, 0.02, 0.9

SERVED_ROUNDS = 4  # the first is not timed

# Without these glibc gives PyTorch's buffers back after every step, and it
# spends much of the next in page faults. They are read only at start-up.
TUNED = {
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
    "MALLOC_MMAP_THRESHOLD_": "4000000000",
    "OMP_NUM_THREADS": "1",
}
