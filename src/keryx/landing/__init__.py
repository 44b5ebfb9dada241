"""Delivering a result: applying it to a folder, or landing it on a branch. Either way, a tree that was judged."""
