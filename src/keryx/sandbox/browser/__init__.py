"""Chromium under Playwright, in a sandboxed child process."""
