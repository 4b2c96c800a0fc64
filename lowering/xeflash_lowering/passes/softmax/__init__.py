"""Finding softmaxes by their data flow, and computing them in one pass."""
