"""Code that is copied into containers. It imports only the standard library and its own modules."""
