"""The system's description: how each control is met as the install is configured, and who must do what."""
