"""From characters to a tree of operations, in which custom and generic forms look alike."""
