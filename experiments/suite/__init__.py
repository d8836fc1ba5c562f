"""Twelve ordinary jobs that test the default method; docs/suite.md is the manual."""
