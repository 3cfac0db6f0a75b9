"""What a browser tab shows. A view keeps nothing: it reads the document, and hands edits to its tab."""
