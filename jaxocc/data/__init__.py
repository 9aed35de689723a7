"""Tables in, checked arrays out. Nothing here knows about a model."""
