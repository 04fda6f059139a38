"""What `improve` adds to a finished policy, and how that learns."""
