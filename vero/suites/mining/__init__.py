"""Makes repository tasks from a git history."""
