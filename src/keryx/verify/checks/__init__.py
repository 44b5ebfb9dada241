"""The kinds of check, one in each file. `base` says what a kind provides, and `registry` lists them.

The CLI loads all of these, so a kind imports slow modules inside its methods.
"""
