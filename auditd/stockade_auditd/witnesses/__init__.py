"""Asks witnesses to cosign each log's checkpoints, and keeps what they and customers' witnesses give."""
