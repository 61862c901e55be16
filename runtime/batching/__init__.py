"""Many rows: `splitting` cuts them into batches, and `executors` and `cluster` run those."""
