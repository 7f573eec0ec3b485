"""Controls as code: each judges a window of time from the records alone."""
