"""Multi-grained scanning: sliding windows, and the tasks that grow and apply their forests."""
