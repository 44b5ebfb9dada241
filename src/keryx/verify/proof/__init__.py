"""Proof: something that Keryx ran fails without the work and passes with it."""
