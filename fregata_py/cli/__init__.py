"""The `fregata` command, and the train, predict and evaluate code that other commands share. Internal.

A command is an `arguments.Program` given to `runner.run`; `main` is the example. Nothing here imports Spark before
the arguments and paths have been checked.
"""
