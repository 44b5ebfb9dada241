"""What Claude Code, Codex, OpenCode and ACP agents share: one session, which a driver adapts to each protocol."""
