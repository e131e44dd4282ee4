"""Arrays and metadata on any filesystem that Spark can write."""
