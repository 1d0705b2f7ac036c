"""Helpers that know nothing about clients or agents."""
