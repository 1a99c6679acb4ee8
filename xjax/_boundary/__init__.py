"""Where labelled objects become arrays and labels, and are built again."""
