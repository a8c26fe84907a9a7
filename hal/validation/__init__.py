"""The conformance kit: checks of any device against the reference."""
