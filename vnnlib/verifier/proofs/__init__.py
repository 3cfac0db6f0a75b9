"""Writing certificates: from what the searches recorded to hints that the checker accepts. Nothing here is trusted."""
