"""What all the other parts share: errors, context, types and raw arrays."""
