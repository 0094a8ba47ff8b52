"""Running many replicates: cells, jobs, workers, progress and limits."""
