"""The network and the property under edit, as values. An edit gives a new document, with a new revision."""
