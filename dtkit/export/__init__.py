"""A policy for use outside dtkit: one file a format."""
