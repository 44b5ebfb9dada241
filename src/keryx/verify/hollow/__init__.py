"""Finding hollow work, such as placeholders and hard-coded answers, in the syntax trees of what a change touched."""
