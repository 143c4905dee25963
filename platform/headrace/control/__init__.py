"""The control plane: stored configuration, secrets, and each action as one function."""
