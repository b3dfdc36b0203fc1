"""The two programs that run in sandboxes. They import only the standard library and each other."""
