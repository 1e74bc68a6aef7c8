"""The references, which run in a child process."""
