"""The formats of results, and the judge of witnesses. Nothing here is shared with the verifier's lowering."""
