"""Random decision trees: shapes that ignore the labels, and the tasks that count their leaves."""
