"""Actions: side effects that are proposed, ruled on, approved, claimed and carried out at most once."""
