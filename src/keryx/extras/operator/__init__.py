"""The tools that read and change a Hermes install and its workspaces."""
