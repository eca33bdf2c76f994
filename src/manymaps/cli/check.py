"""`manymaps check`."""
