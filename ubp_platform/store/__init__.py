"""What a workspace keeps: versions, the cache and the analysts' database."""
