"""A claim's life: holds, waiting and retention."""
