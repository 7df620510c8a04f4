"""A fleet of pretend agents that spends real request sizes through the public SDK."""
