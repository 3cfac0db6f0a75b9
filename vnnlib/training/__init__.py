"""Training networks, also until their properties are proved, and the cruise control study."""
