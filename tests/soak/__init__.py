"""A long run of mixed calls under faults. See CONTRIBUTING.md."""
