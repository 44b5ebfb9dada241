"""Reading and changing a Hermes install and its workspaces: tools over a guarded path, a command and a change."""
