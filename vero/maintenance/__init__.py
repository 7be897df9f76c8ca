"""Deletes results, frees disk space, and follows a project folder that was moved."""
