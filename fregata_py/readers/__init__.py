"""Files to DataFrames. Internal: `fregata_py.io` and the commands are the ways in.

`files` is the commands' entry. Every reader checks its input in one eager scan, so that a mistake is raised on
the driver as one line, and then returns a lazy frame that parses the data again on the executors.
"""
