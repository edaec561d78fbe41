"""Where a sweep's jobs run. Each executor yields every job's name, with its error if any, as the job ends."""
