def seeds():
    names = ("X_0", "X_1", "Y_0", "Y_1", "Y_2")
    head = "; a note\n" + "".join(f"(declare-const {x} Real)\n" for x in names)
    box = "(assert (and (>= X_0 (- 1)) (<= X_0 1) (>= X_1 0) (<= X_1 2e0)))\n"
    for unsafe in ("(<= Y_0 Y_2)", "(or (and (<= X_0 0.5) (> Y_1 3)) (< Y_0 Y_1))"):
        yield f"{head}{box}(assert {unsafe})\n(check-sat)".encode()
