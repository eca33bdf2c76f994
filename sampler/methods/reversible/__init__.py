"""Reversible ReCom, a variant of ReCom that draws from the spanning-tree distribution."""
