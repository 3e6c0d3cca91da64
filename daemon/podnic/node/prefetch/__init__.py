"""Work for a pod between its binding and its ADD."""
