"""The local page. `design`, `claim` and `session` hold its state, and the other modules draw it."""
