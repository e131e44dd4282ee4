"""From what a task used to joules: meters, RAPL counters, and what each task is charged."""
