"""The run folder, the training loop, the cache and executors. Nothing here knows a task."""
