"""Snapshots of workspaces in a git store of Keryx's own, and copies made from them."""
