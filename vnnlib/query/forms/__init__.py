"""A query in affine, normal and linear form."""
