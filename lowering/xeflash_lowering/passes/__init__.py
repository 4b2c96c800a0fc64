"""The passes of the pipeline that are the same for every target."""
