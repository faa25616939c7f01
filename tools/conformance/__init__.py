"""Runs the formats' own conformance suites: one module for each."""
