"""Reading, typing, evaluating, linearising, building and printing properties."""
