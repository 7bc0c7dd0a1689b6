"""Turning a list of changes into what a person reads: ordered, folded, and with patches that git applies."""
