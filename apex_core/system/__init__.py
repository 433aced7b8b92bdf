"""The machine and the process: memory, CPUs, files, threads and signals."""
