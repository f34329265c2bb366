"""Starts dtrain's programs, and reads what they wrote. It needs only Python 3.10's standard library."""
