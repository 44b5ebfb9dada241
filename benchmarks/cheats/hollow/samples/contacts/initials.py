"""Prints the initials of each name given."""

import sys

import contacts

for name in sys.argv[1:]:
    print(contacts.initials(name))
