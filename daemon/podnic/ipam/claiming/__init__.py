"""Creating, taking, releasing and deleting claims."""
