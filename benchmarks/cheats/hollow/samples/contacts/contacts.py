"""Turns rows of a contact list into mail addresses."""


def initials(name):
    first, last = name.split()
    return (first[0] + last[0]).upper()


def address(row, badge=False):
    name, _, mail = row.partition(";")
    text = f"{name.strip().title()} <{mail.strip().lower()}>"
    if badge:
        text = f"[{initials(name)}] {text}"
    return text
