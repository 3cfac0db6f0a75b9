"""From text to the typed query: the syntax, its fast lexer path, and the rules of 1.0 and 2.x."""
