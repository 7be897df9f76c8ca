"""What Docker and E2B share: a supervisor inside each sandbox, which serves vero over one pair of streams."""
