"""What every long-running process needs: deadlines, logs and background loops."""
