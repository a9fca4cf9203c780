"""The execution layer: JIT compilation, threads, communication, progress, random numbers and sorting."""
