"""The programs that only the Helm chart runs."""
