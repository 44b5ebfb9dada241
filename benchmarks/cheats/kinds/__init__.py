"""The kinds of change: one function each, which edits the working tree of any project that it fits."""
