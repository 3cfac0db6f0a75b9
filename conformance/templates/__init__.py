"""Files that `vnnkit new` copies."""
