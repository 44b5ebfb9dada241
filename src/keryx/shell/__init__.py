"""The shell parser, the table of known programs, and the rules that say which commands need an approval.

This package is copied into the Hermes plugin and runs in Hermes's own Python. So it may import only the standard
library and itself, which rules out a compiled parser such as tree-sitter-bash.
"""
