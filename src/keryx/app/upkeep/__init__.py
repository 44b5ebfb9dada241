"""Keeping a home going: backups, retention and updates. All of it runs in the command's process, beside any hub."""
