"""Grades an agent's report against the evidence. Start at `audit`, which joins the three steps.

1. Reading the report gives `Assertion`s: `typed_list`, `model_reader`, and for English `report` and `prose`.
2. Reading the tool log gives an `Activity`, its edits and runs: `activity` and `roles`.
3. Grading holds each assertion against that and Keryx's own `facts`: `outcomes`, `details` and `denials`.
"""
