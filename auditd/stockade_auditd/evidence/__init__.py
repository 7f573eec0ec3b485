"""What is drawn from the log for a reviewer: assessments and signed packs."""
