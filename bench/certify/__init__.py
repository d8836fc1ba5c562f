"""What docs/certify.md measures."""
