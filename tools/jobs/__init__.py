"""Times whole jobs in new processes, with changing shapes and waits for the compiler."""
